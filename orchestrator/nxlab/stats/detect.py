"""Decides whether a series' newest point deserves reruns. docs/concepts/statistics.md has the method.

It leans to yes, because reruns settle it (nxlab.stats.judging). Points come oldest first, and a missing night
is simply absent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nxlab.readings import METRICS, Metric
from nxlab.stats.baseline import LEVEL_STARTS, PHONE_STARTS, Baseline, Mark, Point, Provenance, fit
from nxlab.stats.distributions import student_beyond
from nxlab.stats.sequential import DEFAULT_MIN_EFFECT, reaches

Floats = NDArray[np.float64]
Kind = Literal["step", "drift"]

LEVEL_POINTS = 5  # the fewest that make a level or a slope
# A line must leave this share of a single step's squared error, or less, for the change to be called drift.
_DRIFT_FIT = 0.85

_MAX_LOG = 700.0  # exp() overflows beyond it

# The chances that a point of a flat series is a suspect: each way, and as slower where something is new.
_FALSE_SUSPECT_RATE = 0.003
_FALSE_SUSPECT_RATE_IF_NEW = 0.15
STRETCH_POINTS = 20  # a long time, for a series
# However noisy a series is, new artifacts that are slower by this many least effects are tested 97 times in 100.
PLAIN_EFFECTS = 2.5
_PLAIN_DEVIATIONS = 1.88

_UNTESTED: tuple[Mark | None, ...] = (None, "unconfirmed")


@dataclass(frozen=True)
class Suspect:
    """A suspect is a change that reruns must confirm. It is stored as plain data, and names its points by id."""

    kind: Kind
    direction: Literal["regressed", "improved"]
    ratio: float  # exp(shift): for a time or a count, the new level over the old
    last_good: str
    first_bad: str
    point: str  # where it was seen, on the phone that is tested
    routine: bool = False  # nothing stood out: new artifacts are tested for being new
    newer: str | None = None  # a later point, whose artifacts are tested in place of `point`'s
    early: str | None = None  # an earlier point, whose artifacts are rerun in place of `last_good`'s
    same: str | None = None  # the last point whose artifacts proved the same as the last good ones
    tried: str | None = None  # the last night on which it was rerun
    # By phone and night: how far the last good artifacts were from their history.
    checks: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def shift(self) -> float:
        return math.log(self.ratio)

    @property
    def sign(self) -> int:
        return 1 if self.direction == "regressed" else -1


def as_suspect(kind: Kind, shift: float, last_good: Point, first_bad: Point, point: Point) -> Suspect:
    direction: Literal["regressed", "improved"] = "regressed" if shift > 0 else "improved"
    return Suspect(kind, direction, ratio_of(shift), last_good.id, first_bad.id, point.id)


def ratio_of(shift: float) -> float:
    return math.exp(max(-_MAX_LOG, min(shift, _MAX_LOG)))


def radius(variance: float, freedom: float, rate: float) -> float:
    """Gives the distance that chance exceeds at this `rate` in each direction."""
    return student_beyond(freedom, rate) * math.sqrt(variance)


def despiked(values: Floats) -> Floats:
    """Replaces each inner value with the median of itself and its neighbours, which keeps steps and slopes."""
    inner = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    return np.concatenate([values[:1], inner, values[-1:]])


def best_split(values: Floats, margin: int = 1) -> int:
    """Finds the first index after the step that fits best, with `margin` values or more on each side."""
    counts = np.arange(1, len(values))
    sums = np.cumsum(values - values.mean())[:-1]
    gains = sums**2 / (counts * counts[::-1])
    return int(np.argmax(gains[margin - 1 : len(values) - margin])) + margin


def is_drift(values: Floats, splits: Sequence[int]) -> bool:
    """Does a slope, from the start or from some later point, fit better than steps at `splits`?"""
    step_error = sum(level.var() * len(level) for level in np.split(values, splits))
    centred, index = values - values.mean(), np.arange(len(values))
    explained = 0.0
    for start in range(0, len(values) - LEVEL_POINTS, max(1, len(values) // 20)):
        ramp = np.maximum(index - start, 0)
        explained = max(explained, float(centred @ ramp) ** 2 / float(ramp.var() * len(ramp)))
    return bool(centred @ centred - explained < step_error * (_DRIFT_FIT if len(splits) == 1 else 1))


__all__ = ["Mark", "Point", "Provenance", "Rules", "Suspect", "suspect"]


@dataclass(frozen=True)
class Rules:
    """The rules say how one metric of one series is judged."""

    metric: Metric = METRICS["latency"]
    min_effect: float = DEFAULT_MIN_EFFECT
    interleave: bool = False  # test all new artifacts side by side, whatever their point shows
    long_launches: bool = False  # each takes minutes or hours, so noise buys no more of them

    @property
    def least(self) -> float:
        """Gives the least effect on the metric's scale."""
        return self.metric.least_effect if self.metric.is_score else math.log1p(self.min_effect)


def suspect(points: Sequence[Point], rules: Rules) -> Suspect | None:
    """Has the series left its level, as of its last point?"""
    if len(points) < 2:
        return None
    baseline = fit(points[:-1], timed=rules.metric.timed)
    if points[-1].mark in PHONE_STARTS:  # its phone's level has changed since it last ran there
        return _routine(points, baseline, rules)
    starts = [point for point in points if point.mark in LEVEL_STARTS]
    if starts and starts[-1].mark == "dismissed":
        # Nobody knows whether that was a new level or a spike, so neither level is news.
        undismissed = [replace(point, mark=None) if point.mark == "dismissed" else point for point in points]
        if not _suspect(undismissed, fit(undismissed[:-1], timed=rules.metric.timed), rules):
            return _routine(points, baseline, rules)
    return _suspect(points, baseline, rules) or _routine(points, baseline, rules)


def lenient_bar(variance: float, freedom: int, rules: Rules) -> float:
    """Gives the slowdown from which a point with something new is a suspect."""
    lenient = radius(variance, freedom, _FALSE_SUSPECT_RATE_IF_NEW)
    return max(lenient, rules.least - lenient)


def routine_bar(variance: float, rules: Rules) -> float:
    """Gives the slowdown from which new artifacts are tested though nothing stands out. Noise lowers it."""
    if rules.interleave:
        return -math.inf
    if rules.long_launches or not rules.metric.is_speed:
        return math.inf
    bar = PLAIN_EFFECTS * rules.least - _PLAIN_DEVIATIONS * math.sqrt(variance)
    return bar if bar > 0 else -math.inf


def has_history(before: Sequence[Point], baseline: Baseline, point: Point, sign: int) -> bool:
    """Can a move of `point`'s phone be held against the points `before` it?

    Never against one night, which may have been the odd one. Odd nights are mostly slow, so a speed-up needs more.
    """
    own = [one for one in before if one.phone == point.phone]
    if not own or point.phone not in baseline.expected:
        return False
    level = [one for one in baseline.level if one.phone == point.phone]
    if all(one.shared.in_spell for one in level or baseline.level):
        return False
    if sign > 0:
        return len(own) > 1 or bool(point.provenance.updates(own[-1].provenance))
    # A level that was confirmed without new artifacts has lasted several nights, whatever its points.
    lasted = any(
        one.mark in ("new-level", "new-phone-level") and not one.provenance.new_artifacts(last.provenance)
        for last, one in pairwise(before)
        if one is baseline.level[0] or one in level[:1]
    )
    return sum(not one.shared.in_spell for one in level) >= LEVEL_POINTS or lasted


def _suspect(points: Sequence[Point], baseline: Baseline, rules: Rules) -> Suspect | None:
    before, newest = points[:-1], points[-1]
    level = [*(point for point in baseline.level if point.phone in baseline.expected), newest]
    # A phone with no history is held to the last phone's, to see whether new artifacts are worth a test.
    expected = baseline.expected.get(newest.phone) or baseline.expected[level[-2].phone]
    residuals = [
        point.shared.beyond(point.reading - baseline.expected.get(point.phone, expected).reading)
        for point in level
    ]

    kind: Kind = "step"
    shift, old, first_bad = residuals[-1], 0.0, len(level) - 1
    variance = baseline.variance * (1 + expected.uncertainty)
    bar = max(radius(variance, baseline.freedom, _FALSE_SUSPECT_RATE), rules.least)
    if shift > 0 and _is_new(before, newest):
        bar = lenient_bar(variance, baseline.freedom, rules)
    jumped = reaches(abs(shift), bar)
    # Once cleared, a lasting shift waits for fresh points, unless there are reruns anyway.
    fresh = not any(point.mark for point in level[-LEVEL_POINTS:])
    lasting = _lasting_shift(residuals, baseline, rules) if jumped or fresh else None
    if not (jumped or lasting):
        return None
    if lasting:
        anchor, old, shift = lasting
        smooth = despiked(np.array(residuals))
        first_bad = best_split(smooth)
        if is_drift(smooth, [first_bad]):
            kind, first_bad = "drift", min(anchor, len(level) // 3)
    # A last good point that is already bad would put the blame on the phone; one too early costs little.
    while (
        first_bad > 1
        and (residuals[first_bad - 1] - old) / shift > 0.5
        and level[first_bad - 1].mark in _UNTESTED
    ):
        first_bad -= 1
    last_good = _last_good(level[:first_bad], newest)
    testable = newest.provenance.new_artifacts(last_good.provenance) or has_history(
        before, baseline, newest, 1 if shift > 0 else -1
    )
    return as_suspect(kind, shift, last_good, level[first_bad], newest) if testable else None


def _is_new(before: Sequence[Point], newest: Point) -> bool:
    own = next((point for point in reversed(before) if point.phone == newest.phone), newest)
    now = newest.provenance
    return bool(now.new_artifacts(before[-1].provenance) or now.updates(own.provenance))


def _last_good(earlier: Sequence[Point], newest: Point) -> Point:
    """Artifacts that are only a few points old and untested do not count as good: their step may have been missed."""
    for at in reversed(range(len(earlier))[-LEVEL_POINTS:]):
        if newest.provenance.new_artifacts(earlier[at].provenance):
            earlier = earlier[: at + 1]
            break
        if earlier[at].mark not in _UNTESTED:
            break
    return next(
        (point for point in reversed(earlier) if point.mark not in ("cleared", "unconfirmed")), earlier[-1]
    )


def _lasting_shift(
    residuals: list[float], baseline: Baseline, rules: Rules
) -> tuple[int, float, float] | None:
    """Holds recent points against the level's first ones, which drift cannot drag along.

    Gives how many first ones, their level and the shift.
    """
    anchor = min(STRETCH_POINTS, len(residuals) - LEVEL_POINTS)
    if anchor < LEVEL_POINTS:
        return None
    old = median(residuals[:anchor])
    shift = median(residuals[-LEVEL_POINTS:]) - old
    variance = baseline.variance * math.pi / 2 * (1 / anchor + 1 / LEVEL_POINTS)
    bar = max(radius(variance, baseline.freedom, _FALSE_SUSPECT_RATE), rules.least)
    return (anchor, old, shift) if reaches(abs(shift), bar) and (residuals[-1] - old) / shift > 0.5 else None


def _routine(points: Sequence[Point], baseline: Baseline, rules: Rules) -> Suspect | None:
    """New artifacts are tested anyway if their point could hide a slowdown, or if they are rare and so cost little."""
    last, newest = points[-2:]
    if not (rules.metric.timed and newest.provenance.new_artifacts(last.provenance)):
        return None
    rare = len(points) > STRETCH_POINTS and not any(
        last.provenance.new_artifacts(point.provenance) for point in points[-1 - STRETCH_POINTS : -1]
    )
    expected = baseline.expected.get(newest.phone) or baseline.expected[last.phone]
    shift = newest.shared.beyond(newest.reading - expected.reading)
    is_unsettled = newest.shared.in_spell or last.shared.in_spell or newest.mark in PHONE_STARTS
    if not (
        rare or is_unsettled or shift >= routine_bar(baseline.variance * (1 + expected.uncertainty), rules)
    ):
        return None
    return Suspect("step", "regressed", 1.0, last.id, newest.id, newest.id, routine=True)
