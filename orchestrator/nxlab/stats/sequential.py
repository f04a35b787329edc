"""Tells whether B is worse than A, by tests that may be looked at after every batch.

docs/concepts/statistics.md has the method.

Latency, where a sample is one timing launch:

    while count := next_batch(a, b, budget, spent_s):
        launch pair_order(count, rng, budget.block), appending each sample to `a` or `b`
    judge(a, b, budget.min_effect, budget.block)

`block` is 1, or RUNNER_BLOCK when A and B need different runners. A launch that is redone keeps its place.

Cycles, where a sample is one capture launch's `Cycles["total"]` (never one dispatch: those of a launch
are not independent), follow the same loop with `next_captures` and `judge_cycles`.
"""

import bisect
import math
import random
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nxlab.errors import InputError
from nxlab.limits import MAX_LAUNCHES
from nxlab.readings import Metric
from nxlab.stats.distributions import student_beyond

Verdict = Literal["regressed", "improved", "same", "inconclusive"]
Side = Literal["a", "b"]

ALPHA = 0.01  # the chance that an interval ever misses the true ratio, over all looks
DEFAULT_MIN_EFFECT = 0.02
DEFAULT_MAX_PAIRS = 60
DEFAULT_MAX_TIME_S = 1800.0
RUNNER_BLOCK = 3
MIN_CAPTURES = 3
MAX_CAPTURES = 9

# Of the prior on mean / standard deviation. This one is quickest for effects near 1.5 deviations.
_PRIOR_PRECISION = 0.5
_FIRST_BATCH_PAIRS = 6
_FARTHEST_PAIRS = 10**6  # nothing is foretold beyond it
_REACH_DEVIATIONS = 2.33  # a verdict is out of reach once its chance is under 1 %
_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "inconclusive", "improved", "same")
_MAX_LOG = 700.0  # exp() overflows beyond it


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ratio: float | None  # B/A; None with no samples
    low: float | None  # None while the interval is unbounded
    high: float | None


NO_DATA = Judgement("inconclusive", None, None, None)


@dataclass(frozen=True)
class Budget:
    """A budget says what a comparison must tell apart, and how many pairs it may spend on that."""

    min_effect: float = DEFAULT_MIN_EFFECT
    block: int = 1
    max_time_s: float | None = DEFAULT_MAX_TIME_S  # None: `max_pairs` is a fixed budget
    min_pairs: int = 0
    max_pairs: int = MAX_LAUNCHES
    overtime: bool = True  # the time is only a default, and is doubled while the estimate is a change


def judge(
    a: Sequence[float],
    b: Sequence[float],
    min_effect: float = DEFAULT_MIN_EFFECT,
    block: int = 1,
    alpha: float = ALPHA,
) -> Judgement:
    """Judge the pairs (a[i], b[i]). Launches of an unfinished pair or block are left out.

    Launches of one block share an install and a stretch of time, so two blocks count as one pair.
    """
    pairs = differences(a, b, block)
    if not len(pairs):
        return NO_DATA
    width = half_width(len(pairs), alpha)
    radius = float(pairs.std()) * width if width < math.inf else None
    return from_interval(float(pairs.mean()), radius, min_effect)


def differences(a: Sequence[float], b: Sequence[float], block: int = 1) -> NDArray[np.float64]:
    """Gives the log ratio of each whole pair of blocks."""
    count = min(len(a), len(b)) // block
    used = count * block
    ratios: NDArray[np.float64] = (logs(b[:used]) - logs(a[:used])).reshape(count, block).mean(axis=1)
    return ratios


def half_width(pairs: int, alpha: float = ALPHA) -> float:
    """Finds where the Gaussian-mixture t-martingale reaches 1 / alpha, in standard deviations of a pair."""
    share = _PRIOR_PRECISION / (pairs + _PRIOR_PRECISION)
    bound = (alpha**2 * share) ** (1 / pairs)
    return math.sqrt((1 - bound) / (bound - share)) if bound > share else math.inf


def judge_cycles(a: Sequence[float], b: Sequence[float], min_effect: float = DEFAULT_MIN_EFFECT) -> Judgement:
    """Judge cycle totals, one per capture launch, unpaired. Each side needs MIN_CAPTURES.

    If each side repeats itself exactly, the interval is the ratio itself.
    """
    count = min(len(a), len(b))
    if not count:
        return NO_DATA
    logs_a, logs_b = logs(a[:count]), logs(b[:count])
    shift = float(logs_b.mean() - logs_a.mean())
    if count < MIN_CAPTURES:
        return from_interval(shift, None, min_effect)
    if len(set(a[:count])) == len(set(b[:count])) == 1:
        return from_interval(shift, 0.0, min_effect)
    var_a, var_b = float(logs_a.var(ddof=1)), float(logs_b.var(ddof=1))
    freedom = (count - 1) * (var_a + var_b) ** 2 / (var_a**2 + var_b**2) if var_a + var_b else 1.0
    # Over all counts these add up to ALPHA.
    alpha = ALPHA * (MIN_CAPTURES - 1) / (count * (count - 1))
    radius = student_beyond(freedom, alpha / 2) * math.sqrt((var_a + var_b) / count)
    return from_interval(shift, radius, min_effect)


def judge_metric(
    metric: Metric, a: Sequence[float], b: Sequence[float], min_effect: float, block: int = 1
) -> Judgement:
    """Judges any cost on the samples that two finished sides have. Only a timed one is taken to be noisy."""
    if not all(map(metric.can_scale, [*a, *b])):
        return Judgement("same", 1.0, 1.0, 1.0) if list(a) == list(b) else NO_DATA
    old, new = statistics.median(a), statistics.median(b)
    least = metric.min_effect(min_effect, old, new)
    if metric.timed:
        found = judge([*map(metric.oriented, a)], [*map(metric.oriented, b)], least, block)
        if metric.higher_is_worse:
            return found
        return Judgement(found.verdict, *(one and 1 / one for one in (found.ratio, found.high, found.low)))
    shift = metric.scaled(new) - metric.scaled(old)
    moved: Verdict = "regressed" if shift > 0 else "improved"
    ratio = new / old if old else None if new else 1.0
    return Judgement(moved if reaches(abs(shift), math.log1p(least)) else "same", ratio, ratio, ratio)


def reaches(shift: float, bar: float) -> bool:
    """Both are rounded, so that 102 against 100 is exactly a least effect of 2 %."""
    return round(shift, 10) >= max(round(bar, 10), 1e-10)


def from_interval(shift: float, radius: float | None, min_effect: float) -> Judgement:
    """Gives the verdict for a log ratio known to within `radius`."""
    if not 0 <= min_effect < math.inf:
        raise InputError(f"The least effect must be a number, zero or more, not {min_effect}.")
    ratio = _ratio(shift)
    if radius is None or abs(shift) + radius > _MAX_LOG:
        return Judgement("inconclusive", ratio, None, None)
    low, high = _ratio(shift - radius), _ratio(shift + radius)
    floor, ceiling = round(1 - min_effect, 12), round(1 + min_effect, 12)
    verdict: Verdict = "inconclusive"
    if low > 1 and ratio >= ceiling:
        verdict = "regressed"
    elif high < 1 and ratio <= floor:
        verdict = "improved"
    elif floor <= low and high <= ceiling:
        verdict = "same"
    return Judgement(verdict, ratio, low, high)


def next_batch(a: Sequence[float], b: Sequence[float], budget: Budget, spent_s: float) -> int:
    """Counts the launches per side that a comparison makes next. It is 0 once there is a verdict, or can be none."""
    done, most = len(a), budget.max_pairs
    found = judge(a, b, budget.min_effect, budget.block)
    if done >= budget.min_pairs and found.verdict != "inconclusive":
        return 0
    if budget.max_time_s is not None:
        is_showing = done >= DEFAULT_MAX_PAIRS and abs((found.ratio or 1) - 1) >= budget.min_effect
        time_s = budget.max_time_s * (2 if budget.overtime and is_showing else 1)
        worthwhile = sized(a, b, budget.min_effect, budget.block, spent_s, time_s)
        most = min(max(worthwhile, budget.min_pairs), most)
    return next_pairs(done, most, budget.block)


def next_pairs(done: int, budget: int, block: int = 1) -> int:
    """Counts the next batch's launches per side, in whole blocks. It is 0 once the budget is spent.

    Batches grow by about a third, which bounds both their number and the launches wasted in the last.
    """
    blocks = done // block
    wanted = _FIRST_BATCH_PAIRS - blocks if blocks < _FIRST_BATCH_PAIRS else max(2, blocks // 3)
    return max(0, min(wanted, (budget - done) // block)) * block


def next_captures(done: int, budget: int = MAX_CAPTURES) -> int:
    """Counts the next batch's capture launches per side. It is 0 once the budget is spent."""
    return max(0, min(MIN_CAPTURES - done % MIN_CAPTURES, min(budget, MAX_CAPTURES) - done))


def pair_order(count: int, rng: random.Random, block: int = 1) -> list[Side]:
    """Orders `count` launches of each side. A coin is tossed for every pair, or pair of blocks.

    The tosses are what turns drift and order effects into symmetric noise, so do not balance them.
    """
    order: list[Side] = []
    for start in range(0, count, block):
        sides: tuple[Side, Side] = ("a", "b") if rng.random() < 0.5 else ("b", "a")
        for side in sides:
            order += [side] * min(block, count - start)
    return order


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Picks the worst verdict. That is `same` only if all say so, and `inconclusive` if there is none."""
    return min(verdicts, key=_WORST_FIRST.index, default="inconclusive")


def logs(samples: Sequence[float]) -> NDArray[np.float64]:
    """Takes the samples' logarithms. It raises InputError for one that no ratio can be taken of."""
    values = np.asarray(samples, dtype=np.float64)
    if len(bad := values[~((values > 0) & (values < math.inf))]):
        raise InputError(
            f"Cannot compare a sample of {bad[0]:g}: times and cycles must be above zero. "
            "Check that the workload dispatches some work.",
            "bad-sample",
        )
    return np.log(values)


def _ratio(shift: float) -> float:
    # Rounded, so that 102 against 100 is exactly a least effect of 2 %.
    return float(f"{math.exp(shift):.12g}")


def sized(
    a: Sequence[float], b: Sequence[float], min_effect: float, block: int, spent_s: float, max_time_s: float
) -> int:
    """Counts the launches per side that are worth making in all, given those so far and the time that they took.

    That is enough for an interval of half the least effect each way, which settles all but a change close to
    the least effect. It stays at the usual budget if no verdict at all could come within the time.
    """
    done = min(len(a), len(b))
    affordable = min(int(done * max_time_s / spent_s), MAX_LAUNCHES) if spent_s else MAX_LAUNCHES
    usual = min(DEFAULT_MAX_PAIRS, affordable)
    if done < DEFAULT_MAX_PAIRS:
        return max(usual, next_pairs(0, MAX_LAUNCHES, block))
    pairs = differences(a, b, block)
    deviation, least = float(pairs.std()), math.log1p(min_effect)
    # The launches still to come can move the estimate this far, and a change needs only to exclude no change.
    leeway = _REACH_DEVIATIONS * deviation * math.sqrt(max(0, 1 / len(pairs) - block / max(affordable, 1)))
    if block * _pairs_for(max(least, abs(float(pairs.mean())) + leeway), deviation) > affordable:
        return usual
    return min(max(block * _pairs_for(least / 2, deviation), usual), affordable)


def launches_to_answer(a: Sequence[float], b: Sequence[float], min_effect: float, block: int) -> int | None:
    """Foretells the launches per side that an answer takes, if the estimate and the noise stay as they are."""
    pairs = differences(a, b, block)
    if not len(pairs) or half_width(len(pairs)) == math.inf:
        return None
    shift = float(pairs.mean())
    room = min(math.log1p(min_effect) - shift, shift - math.log1p(-min_effect))
    needed = _pairs_for(room if room > 0 else abs(shift), float(pairs.std()))
    return block * max(needed, len(pairs) + 1) if needed < _FARTHEST_PAIRS else None


def _pairs_for(radius: float, deviation: float) -> int:
    counts = range(1, _FARTHEST_PAIRS)
    return 1 + bisect.bisect_left(counts, True, key=lambda n: half_width(n) * deviation <= radius)
