"""Steps and slow drift in a series. docs/statistics.md has the method.

`suspect` asks whether the newest point deserves reruns, and leans to yes because reruns settle it
(nxlab.nightly.judging). `changes` reads a whole series in hindsight, and leans to no because nothing does.
Points come oldest first, and a missing night is simply absent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from nxlab.results.detect_baseline import (
    LEVEL_STARTS,
    Baseline,
    Mark,
    Metric,
    PeerNoise,
    Point,
    Provenance,
    fit,
)
from nxlab.results.sequential import DEFAULT_MIN_EFFECT, from_interval

__all__ = ["Mark", "Metric", "Point", "Provenance", "Suspect", "changes", "suspect"]

Floats = NDArray[np.float64]

_BUDGET_SERIES = 100  # a larger lab gets no more false suspects a night than one of this size
# The chances, in each direction, that a point of a flat series is a suspect.
_FALSE_JUMP_RATE = 0.001
_FALSE_SHIFT_RATE = 0.0005  # one chance excursion stays in the recent points for several nights
_FALSE_SLOWDOWN_RATE = 0.04  # for a slowdown of _CLEAR_EFFECTS least effects or more
_FALSE_RATE_AFTER_UPDATE = 0.1  # a rare update is the likeliest time for a change
_CLEAR_EFFECTS = 1.5
_RARE_UPDATE_POINTS = 20
_NEW_PHONE_DEVIATION = 0.03
_RECENT_POINTS = 5
_ANCHOR_POINTS = 20
_MIN_ANCHOR_POINTS = 3
# A line must leave this share of a step's squared error, or less, for the change to be called drift.
_DRIFT_FIT = 0.85

_FALSE_CHANGE_RATE = 0.05  # for all points of all series together
_SIDE_POINTS = 12
_MIN_SHIFT_DEVIATIONS = 3.0


@dataclass(frozen=True)
class Suspect:
    """Plain data: store it with `dataclasses.asdict`. Points are named by id."""

    kind: Literal["step", "drift"]
    direction: Literal["regressed", "improved"]
    ratio: float  # new level / old level
    last_good: str
    first_bad: str
    point: str  # where it was seen; this point's artifacts and phone are the ones to test


def suspect(
    points: Sequence[Point],
    metric: Metric = "latency",
    series_count: int = 1,
    min_effect: float = DEFAULT_MIN_EFFECT,
    peers: PeerNoise | None = None,
) -> Suspect | None:
    """Has the series left its level, as of its last point? `series_count` is how many the lab watches."""
    if len(points) < 2:
        return None
    starts = [point for point in points if point.mark in LEVEL_STARTS]
    if starts and starts[-1].mark == "dismissed":
        # Nobody knows whether that was a new level or a spike, so neither level is news.
        undismissed = [replace(point, mark=None) if point.mark == "dismissed" else point for point in points]
        if not _suspect(undismissed, metric, series_count, min_effect, peers):
            return None
    return _suspect(points, metric, series_count, min_effect, peers)


def _suspect(
    points: Sequence[Point], metric: Metric, series_count: int, min_effect: float, peers: PeerNoise | None
) -> Suspect | None:
    baseline, newest = fit(points[:-1], metric, peers), points[-1]
    # A phone with no history is held to the last phone's. If it merely differs, the reruns clear it.
    level = [*(point for point in baseline.level if point.phone in baseline.expected), newest]
    expected = baseline.expected.get(newest.phone) or baseline.expected[level[-2].phone]
    residuals = [point.reading - baseline.expected.get(point.phone, expected).reading for point in level]
    budget = _BUDGET_SERIES / max(series_count, _BUDGET_SERIES)
    variance = baseline.variance * (1 + expected.uncertainty)
    if newest.phone not in baseline.expected and newest.provenance == level[-2].provenance:
        variance += _NEW_PHONE_DEVIATION**2  # the phone is all that changed

    kind: Literal["step", "drift"] = "step"
    shift, old, first_bad = residuals[-1], 0.0, len(residuals) - 1
    jumped = _jumped(shift, variance, budget, min_effect, updated=_updated(points))
    lasting = _lasting_shift(residuals, baseline, budget * _FALSE_SHIFT_RATE, min_effect)
    if lasting:
        anchor, old, shift = lasting
        smooth = _despiked(np.array(residuals))
        first_bad = _best_split(smooth)
        if _is_drift(smooth, first_bad):
            kind, first_bad = "drift", min(anchor, len(residuals) // 3)
    elif not jumped:
        return None
    # A last good point that is already bad would put the blame on the phone; one too early costs little.
    while first_bad > 1 and (residuals[first_bad - 1] - old) / shift > 0.25:
        first_bad -= 1
    # Other phones' good nights do not interrupt this phone's run of bad ones.
    for at in reversed(range(1, first_bad)):
        if level[at].phone == newest.phone:
            if level[at].mark != "unconfirmed" or (residuals[at] - old) / shift <= 0:
                break
            first_bad = at
    return _found(kind, shift, level[first_bad - 1], level[first_bad], newest)


def _jumped(shift: float, variance: float, budget: float, min_effect: float, *, updated: bool) -> bool:
    """Most reruns go to slowdowns: a speed-up can wait until it has lasted."""
    radius = _radius(variance, _FALSE_RATE_AFTER_UPDATE if updated else budget * _FALSE_JUMP_RATE)
    if shift >= math.log1p(_CLEAR_EFFECTS * min_effect):
        radius = min(radius, _radius(variance, budget * _FALSE_SLOWDOWN_RATE))
    return _stands_out(shift, radius, min_effect)


def _updated(points: Sequence[Point]) -> bool:
    """Is the last point its phone's first with new firmware, or the first with anything new in a long time?"""
    newest = points[-1]
    own = [point for point in points if point.phone == newest.phone][-2:]
    if own[0].provenance.firmware != newest.provenance.firmware:
        return True
    before = {replace(point.provenance, firmware=None) for point in points[-1 - _RARE_UPDATE_POINTS : -1]}
    steady = len(points) > _RARE_UPDATE_POINTS and len(before) == 1
    return steady and replace(newest.provenance, firmware=None) not in before


def _lasting_shift(
    residuals: list[float], baseline: Baseline, rate: float, min_effect: float
) -> tuple[int, float, float] | None:
    """Recent points against the level's first ones, which drift cannot drag along.

    Gives how many first ones, their level and the shift.
    """
    anchor = min(_ANCHOR_POINTS, len(residuals) - _RECENT_POINTS)
    if anchor < _MIN_ANCHOR_POINTS:
        return None
    old = median(residuals[:anchor])
    shift = median(residuals[-_RECENT_POINTS:]) - old
    variance = baseline.variance * math.pi / 2 * (1 / anchor + 1 / _RECENT_POINTS)
    if _stands_out(shift, _radius(variance, rate), min_effect) and (residuals[-1] - old) / shift > 0.5:
        return anchor, old, shift
    return None


def changes(
    points: Sequence[Point], series_count: int = 1, min_effect: float = DEFAULT_MIN_EFFECT
) -> list[Suspect]:
    """Every change that lasted five points or more, oldest first. Marks are ignored."""
    if len(points) < 2 * _RECENT_POINTS:
        return []
    values = _without_phone_offsets(points)
    rate = _FALSE_CHANGE_RATE / (len(points) * max(series_count, 1))
    steps = _steps(values, rate, min_effect)
    found = {at: _found("step", shift, points[at - 1], points[at], points[at]) for at, shift in steps.items()}
    for start, end in pairwise([0, *sorted(steps), len(points)]):
        if end - start < 2 * _SIDE_POINTS:
            continue
        side = max(_SIDE_POINTS, (end - start) // 4)
        shift, _ = _contrast(values[start : start + side], values[end - side : end], rate, min_effect)
        if not shift:
            continue
        # The longer stretches also show a step too small for the scan.
        smooth = _despiked(values[start:end])
        split = _best_split(smooth)
        drift = _is_drift(smooth, split)
        at = start + (side if drift else split)
        found[at] = _found("drift" if drift else "step", shift, points[at - 1], points[at], points[end - 1])
    return [found[at] for at in sorted(found)]


def _steps(values: Floats, rate: float, min_effect: float) -> dict[int, float]:
    """The shift at each step. The clearest is taken first, and no later window reaches across it."""
    steps: dict[int, float] = {}

    def window(at: int) -> tuple[int, int]:
        start = max([0, at - _SIDE_POINTS, *(step for step in steps if step <= at)])
        return start, min([len(values), at + _SIDE_POINTS, *(step for step in steps if step > at)])

    def scan(at: int) -> tuple[float, float]:
        start, end = window(at)
        return _contrast(values[start:at], values[at:end], rate, min_effect)

    contrasts = [scan(at) for at in range(len(values))]
    while True:
        best = max(range(len(values)), key=lambda at: contrasts[at][1])
        shift = contrasts[best][0]
        if not shift:
            return steps
        # Trimming hides one point on the wrong side, so the scan can be off by one.
        start, end = window(best)
        levels = sorted([np.median(values[start:best]), np.median(values[best:end])])
        best = start + _best_split(values[start:end].clip(levels[0], levels[1]))
        steps[best] = shift
        for at in range(max(0, best - _SIDE_POINTS), min(len(values), best + _SIDE_POINTS)):
            contrasts[at] = scan(at)


def _contrast(before: Floats, after: Floats, rate: float, min_effect: float) -> tuple[float, float]:
    """Yuen's test of trimmed means: the shift and its t value, or zeros unless it is beyond doubt."""
    if min(len(before), len(after)) < _RECENT_POINTS:
        return 0.0, 0.0
    (old, old_squares, old_count), (new, new_squares, new_count) = _trimmed(before), _trimmed(after)
    shift, freedom = new - old, old_count + new_count - 2
    variance = (old_squares + new_squares) / freedom
    # Neighbouring nights are not independent, so significance alone would report every slow wobble.
    if shift**2 < _MIN_SHIFT_DEVIATIONS**2 * variance:
        return 0.0, 0.0
    error = math.sqrt(variance * (1 / old_count + 1 / new_count))
    if not _stands_out(shift, -float(stdtrit(freedom, rate / 2)) * error, min_effect):
        return 0.0, 0.0
    return shift, abs(shift) / (error + 1e-12)


def _trimmed(values: Floats) -> tuple[float, float, int]:
    """The mean without the outer tenths, the winsorised sum of squares, and how many values were kept."""
    cut = max(1, len(values) // 10)
    kept = np.sort(values)[cut:-cut]
    return float(kept.mean()), float(values.clip(kept[0], kept[-1]).var()) * len(values), len(kept)


def _without_phone_offsets(points: Sequence[Point]) -> Floats:
    """Readings as if from one phone. Offsets come from neighbouring points, which mostly share a level."""
    values: Floats = np.array([point.reading for point in points])
    gaps: dict[tuple[str, str], list[float]] = {}
    for before, after in pairwise(points):
        if before.phone != after.phone:
            gaps.setdefault((before.phone, after.phone), []).append(after.reading - before.reading)
            gaps.setdefault((after.phone, before.phone), []).append(before.reading - after.reading)
    offsets = {points[0].phone: 0.0}
    while links := [link for link in gaps if link[0] in offsets and link[1] not in offsets]:
        known, other = max(links, key=lambda link: len(gaps[link]))
        offsets[other] = offsets[known] + median(gaps[known, other])
    values -= [offsets[point.phone] for point in points]
    return values


def _radius(variance: float, rate: float) -> float:
    """Chance exceeds it at this `rate` in each direction."""
    return -float(ndtri(rate)) * math.sqrt(variance)


def _stands_out(shift: float, radius: float, min_effect: float) -> bool:
    return from_interval(shift, radius, min_effect).verdict in ("regressed", "improved")


def _found(
    kind: Literal["step", "drift"], shift: float, last_good: Point, first_bad: Point, point: Point
) -> Suspect:
    direction: Literal["regressed", "improved"] = "regressed" if shift > 0 else "improved"
    return Suspect(kind, direction, math.exp(shift), last_good.id, first_bad.id, point.id)


def _despiked(values: Floats) -> Floats:
    """Each inner value as the median of itself and its neighbours, which keeps steps and slopes."""
    inner = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    return np.concatenate([values[:1], inner, values[-1:]])


def _best_split(values: Floats) -> int:
    """Where one step fits best: the index of the first value after it."""
    counts = np.arange(1, len(values))
    sums = np.cumsum(values - values.mean())[:-1]
    return int(np.argmax(sums**2 / (counts * counts[::-1]))) + 1


def _is_drift(values: Floats, split: int) -> bool:
    """Does a slope, from the start or from some later point, fit clearly better than a step at `split`?"""
    step_error = values[:split].var() * split + values[split:].var() * (len(values) - split)
    centred, index = values - values.mean(), np.arange(len(values))
    explained = 0.0
    for start in range(0, len(values) - _RECENT_POINTS, max(1, len(values) // 20)):
        ramp = np.maximum(index - start, 0)
        explained = max(explained, float(centred @ ramp) ** 2 / float(ramp.var() * len(ramp)))
    return bool(centred @ centred - explained < _DRIFT_FIT * step_error)
