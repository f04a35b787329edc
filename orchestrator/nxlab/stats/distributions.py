"""The tails of Student's t and of the binomial. SciPy has them too, but would be a third of the install."""

import functools
import itertools
import math
from statistics import NormalDist

_NORMAL_FROM = 1e7  # degrees of freedom
_TINY = 1e-300


def at_least(successes: int, trials: int, chance: float) -> float:
    """Gives the chance of that many successes or more."""
    if successes <= 0 or not 0 < chance < 1:
        return float(successes <= 0 or chance >= 1)
    return math.exp(_log_beta_share(successes, trials - successes + 1, chance, 1 - chance))


@functools.lru_cache(maxsize=4096)
def student_beyond(freedom: float, rate: float) -> float:
    """Gives the value that Student's t exceeds at this rate, which is at most a half."""
    t = -NormalDist().inv_cdf(rate)
    if freedom >= _NORMAL_FROM or t <= 0:
        return t
    # The tail's logarithm is concave in that of t, so Newton's method cannot run away.
    for _ in range(100):
        whole = freedom + t * t
        log_tail = _log_beta_share(freedom / 2, 0.5, freedom / whole, t * t / whole) - math.log(2)
        log_density = -(freedom + 1) / 2 * math.log1p(t * t / freedom) - _log_beta(freedom / 2, 0.5)
        step = (log_tail - math.log(rate)) * math.exp(log_tail - log_density) * math.sqrt(freedom) / t
        t *= math.exp(step)
        if abs(step) < 1e-7:
            break
    return t


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _log_beta_share(a: float, b: float, x: float, rest: float) -> float:
    """Gives the logarithm of the regularised incomplete beta function. `rest` is 1 - x, with all its digits."""
    if x * (a + b + 2) > a + 1:  # The continued fraction converges fast on the other side.
        return math.log1p(-math.exp(_by_fraction(b, a, rest, x)))
    return _by_fraction(a, b, x, rest)


def _by_fraction(a: float, b: float, x: float, rest: float) -> float:
    fraction, upper, lower = 1.0, 1.0, 0.0
    for term in itertools.count(1):
        m = term // 2
        above = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        part = above * x / ((a + term - 1) * (a + term))
        upper, lower = (1 + part / upper) or _TINY, 1 / ((1 + part * lower) or _TINY)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-13:
            break
    return a * math.log(x) + b * math.log(rest) - _log_beta(a, b) - math.log(a * fraction)
