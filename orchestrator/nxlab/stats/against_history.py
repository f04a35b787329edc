"""The second confirming test: a phone's reruns of the last good artifacts, against the series' history.

Its interval is for the phone's level during the reruns. Nothing is interleaved here, so to count as a change
that level must also be more than one night's luck.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from nxlab.stats import sequential
from nxlab.stats.baseline import Baseline, Point
from nxlab.stats.sequential import Judgement

Floats = NDArray[np.float64]

_SAME_ALPHA = 0.05  # on each side; a change that is cleared by mistake is a suspect again at its next point
_VARIANCE_MARGIN_ERRORS = 1.5
_MIN_LASTING_NIGHTS = 3
_FUTILE_VARIANCE_SHARE = 0.2
_ROOM_FOR_SAME = 0.4  # the share of the least effect that the history's own error may take up
_STRETCH_LAUNCHES = 5
_LIKELY_WANDER_ERRORS = 1.0
_SURE_WANDER_ERRORS = 3.0
_LAUNCHES_WORTH_A_NIGHT = 50  # at best, in averaging out wander
_WANDER_BUDGET_FACTOR = 4


@dataclass(frozen=True)
class HistoryTest:
    history: Baseline
    phone: str  # one of `history.expected`
    min_effect: float
    false_rate: float  # the chance that an unchanged phone is called changed in a given direction

    def judge(self, samples: Sequence[float], nights: Sequence[Point]) -> Judgement:
        """Tonight's level over the recorded one. `nights` are later points that speak for the same artifacts."""
        if not samples:
            return sequential.NO_DATA
        tonight = sequential.logs(samples)
        shift = float(tonight.mean()) - self.history.expected[self.phone].reading
        if len(samples) < sequential.MIN_CAPTURES:
            return sequential.from_interval(shift, None, self.min_effect)
        variance = self._launch_variance(tonight) / len(samples) + self._level_variance
        freedom = self.history.launch_freedom + len(samples) - 1
        judgement = sequential.from_interval(shift, _radius(variance, freedom, _SAME_ALPHA), self.min_effect)
        if judgement.verdict in ("same", "inconclusive"):
            return judgement
        if abs(shift) >= self._bar(variance + self._night_variance(tonight)) or self._lasted(shift, nights):
            return judgement
        return replace(judgement, verdict="inconclusive")

    def budget(self, samples: Sequence[float], usual: int) -> int:
        """How many launches are worth making in all, given those so far."""
        if len(samples) < sequential.MIN_CAPTURES:
            return usual
        tonight = sequential.logs(samples)
        if _wander(tonight, _LIKELY_WANDER_ERRORS):
            return _WANDER_BUDGET_FACTOR * usual
        variance = self._launch_variance(tonight) / len(samples)
        return len(samples) if variance < _FUTILE_VARIANCE_SHARE * self._level_variance else usual

    @property
    def can_say_same(self) -> bool:
        radius = _radius(self._level_variance, math.inf, _SAME_ALPHA)
        return radius <= _ROOM_FOR_SAME * self.min_effect

    @property
    def _level_variance(self) -> float:
        return self.history.variance * self.history.expected[self.phone].uncertainty

    def _launch_variance(self, tonight: Floats) -> float:
        own, known = float(tonight.var(ddof=1)), self.history.launch_freedom
        pooled = fmean([self.history.launch_variance, own], [known, len(tonight) - 1])
        return max(own, pooled)

    def _night_variance(self, tonight: Floats) -> float:
        """Nights differ partly because each catches a wandering phone at one moment. Reruns average that out."""
        whole = self.history.night_variance
        return max(
            whole - _wander(tonight, _SURE_WANDER_ERRORS),
            whole / (1 + len(tonight) / _LAUNCHES_WORTH_A_NIGHT),
        )

    def _lasted(self, shift: float, nights: Sequence[Point]) -> bool:
        expected = self.history.expected[self.phone]
        since = [point.reading - expected.reading for point in nights if point.phone == self.phone]
        if len(since) < _MIN_LASTING_NIGHTS:
            return False
        bar = self._bar(self.history.variance / len(since) + self._level_variance)
        return math.copysign(1, shift) * min(median(since), fmean(since), key=abs) >= bar

    def _bar(self, variance: float) -> float:
        """Between-night variance is estimated, so use an upper bound."""
        doubt = (self.history.variance + self._level_variance) * math.sqrt(2 / self.history.freedom)
        return _radius(variance + _VARIANCE_MARGIN_ERRORS * doubt, math.inf, self.false_rate)


def _wander(tonight: Floats, errors: float) -> float:
    """The variance between stretches of launches beyond chance and this many of its standard errors."""
    count = len(tonight) // _STRETCH_LAUNCHES
    if count < 3:
        return 0.0
    stretches = tonight[: count * _STRETCH_LAUNCHES].reshape(count, -1)
    chance = float(stretches.var(axis=1, ddof=1).mean()) / _STRETCH_LAUNCHES
    margin = 1 + errors * math.sqrt(2 / (count - 1))
    return max(0.0, float(stretches.mean(axis=1).var()) - chance * margin)


def _radius(variance: float, freedom: float, rate: float) -> float:
    return -float(stdtrit(freedom, rate)) * math.sqrt(variance)
