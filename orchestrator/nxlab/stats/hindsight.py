"""The changes in a whole series. It leans to no, because no rerun checks it. docs/statistics.md has the method."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import numpy as np
from scipy.special import stdtrit

from nxlab.stats.baseline import Point
from nxlab.stats.sequential import DEFAULT_MIN_EFFECT
from nxlab.stats.shifts import Floats, Suspect, as_suspect, best_split, despiked, is_drift, stands_out

_FALSE_CHANGE_RATE = 0.05  # for all points of all series together
_SIDE_POINTS = 12
_MIN_SHIFT_DEVIATIONS = 3.0
_LASTING_POINTS = 5


def changes(
    points: Sequence[Point], series_count: int = 1, min_effect: float = DEFAULT_MIN_EFFECT
) -> list[Suspect]:
    """Every change that lasted five points or more, oldest first. Marks are ignored."""
    if len(points) < 2 * _LASTING_POINTS:
        return []
    values = _without_phone_offsets(points)
    rate = _FALSE_CHANGE_RATE / (len(points) * max(series_count, 1))
    steps = _steps(values, rate, min_effect)
    found = {
        at: as_suspect("step", shift, points[at - 1], points[at], points[at]) for at, shift in steps.items()
    }
    for start, end in pairwise([0, *sorted(steps), len(points)]):
        if end - start < 2 * _SIDE_POINTS:
            continue
        side = max(_SIDE_POINTS, (end - start) // 4)
        shift, _ = _contrast(values[start : start + side], values[end - side : end], rate, min_effect)
        if not shift:
            continue
        # The longer stretches also show a step too small for the scan.
        smooth = despiked(values[start:end])
        split = best_split(smooth)
        drift = is_drift(smooth, split)
        at = start + (side if drift else split)
        found[at] = as_suspect(
            "drift" if drift else "step", shift, points[at - 1], points[at], points[end - 1]
        )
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
        best = start + best_split(values[start:end].clip(levels[0], levels[1]))
        steps[best] = shift
        for at in range(max(0, best - _SIDE_POINTS), min(len(values), best + _SIDE_POINTS)):
            contrasts[at] = scan(at)


def _contrast(before: Floats, after: Floats, rate: float, min_effect: float) -> tuple[float, float]:
    """Yuen's test of trimmed means: the shift and its t value, or zeros unless it is beyond doubt."""
    if min(len(before), len(after)) < _LASTING_POINTS:
        return 0.0, 0.0
    (old, old_squares, old_count), (new, new_squares, new_count) = _trimmed(before), _trimmed(after)
    shift, freedom = new - old, old_count + new_count - 2
    variance = (old_squares + new_squares) / freedom
    # Neighbouring nights are not independent, so significance alone would report every slow wobble.
    if shift**2 < _MIN_SHIFT_DEVIATIONS**2 * variance:
        return 0.0, 0.0
    error = math.sqrt(variance * (1 / old_count + 1 / new_count))
    if not stands_out(shift, -float(stdtrit(freedom, rate / 2)) * error, min_effect):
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
