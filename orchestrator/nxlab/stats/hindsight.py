"""Finds the changes in a whole series. No rerun checks them. docs/concepts/statistics.md has the method."""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nxlab.stats.baseline import MAD_TO_DEVIATION, Point
from nxlab.stats.detect import (
    LEVEL_POINTS,
    Floats,
    Suspect,
    as_suspect,
    best_split,
    is_drift,
    radius,
)
from nxlab.stats.sequential import reaches

_FALSE_CHANGE_RATE = 0.005  # for all points of one series together
# Points on each side of a cut, and how many deviations a shift between them must be. The short view sees past
# wobble, and the long one through noise.
_VIEWS = {12: 3.3, 60: 1.4}
_SPIKE_DEVIATIONS = 3.0


def changes(points: Sequence[Point], least: float) -> list[Suspect]:
    """Lists every change that lasted about five points or more, oldest first. Marks are ignored."""
    if len(points) < 2 * LEVEL_POINTS:
        return []
    values = _without_spikes(_without_phone_offsets(points))
    cuts = _pruned(values, [0, *_candidates(values, 0, len(values)), len(values)], least)
    # Placed exactly, two cuts may turn out to hold only a long spike.
    if brief := {start for start, end in pairwise(cuts[1:-1]) if end - start < LEVEL_POINTS}:
        cuts = _pruned(values, [cut for cut in cuts if cut not in brief], least)
    found, at = [], 1
    while at < len(cuts):
        start = cuts[at - 1]
        last = _end_of_drift(values, cuts, at)
        end = cuts[last + 1] if last else cuts[at]
        if shift := _drift(values[start:end], least, known=bool(last)):
            first_bad = start + (end - start) // 4
            found.append(
                as_suspect("drift", shift, points[first_bad - 1], points[first_bad], points[end - 1])
            )
        at = last + 1 if last else at
        if end < len(values):
            before, after = _sides(values, cuts, at, max(_VIEWS))
            shift = float(after.mean() - before.mean())
            found.append(as_suspect("step", shift, points[end - 1], points[end], points[end]))
        at += 1
    return found


def _candidates(values: Floats, start: int, end: int) -> list[int]:
    """Proposes cuts by binary segmentation, down to the shortest level."""
    cuts, stretches = [], [(start, end)]
    while stretches:
        start, end = stretches.pop()
        if end - start >= 2 * LEVEL_POINTS and np.ptp(values[start:end]):
            cuts.append(cut := start + best_split(values[start:end], LEVEL_POINTS))
            stretches += [(start, cut), (cut, end)]
    return sorted(cuts)


def _pruned(values: Floats, cuts: list[int], least: float) -> list[int]:
    """Drops the weakest cut, and places its neighbours anew, until all that are left stand."""

    def strength(at: int) -> float:
        rate = _FALSE_CHANGE_RATE / len(values)
        return max(_strength(*_sides(values, cuts, at, side), rate, least, _VIEWS[side]) for side in _VIEWS)

    strengths = [math.inf, *map(strength, range(1, len(cuts) - 1)), math.inf]
    while min(strengths) < 1:
        weakest = strengths.index(min(strengths))
        del cuts[weakest], strengths[weakest]
        for at in range(max(1, weakest - 1), min(weakest + 1, len(cuts) - 1)):
            _place(values, cuts, at, LEVEL_POINTS)
        for at in range(max(1, weakest - 2), min(weakest + 2, len(cuts) - 1)):
            strengths[at] = strength(at)
    for at in range(1, len(cuts) - 1):
        _place(values, cuts, at, 1)
    return cuts


def _place(values: Floats, cuts: list[int], at: int, margin: int) -> None:
    before, after = _sides(values, cuts, at, max(_VIEWS))
    margin = min(margin, len(before), len(after))
    cuts[at] += best_split(np.concatenate([before, after]), margin) - len(before)


def _sides(values: Floats, cuts: list[int], at: int, side: int) -> tuple[Floats, Floats]:
    start, cut, end = cuts[at - 1 : at + 2]
    return values[max(start, cut - side) : cut], values[cut : min(end, cut + side)]


def _strength(before: Floats, after: Floats, rate: float, least: float, deviations: float) -> float:
    """Divides the shift by what it takes to count, so the result is 1 or more if it does."""
    if len(before) + len(after) <= LEVEL_POINTS:
        return 0.0
    shift = abs(float(after.mean() - before.mean()))
    residuals = np.concatenate([before - before.mean(), after - after.mean()])
    freedom, squares = len(residuals) - 2, float(residuals @ residuals)
    # Neighbouring nights are not independent, so significance alone would report every slow wobble.
    memory = min(max(float(residuals[1:] @ residuals[:-1]) / squares, 0), 0.99) if squares else 0
    variance = squares / freedom * (1 + memory) / (1 - memory)
    chance = radius(variance * (1 / len(before) + 1 / len(after)), freedom, rate / 2)
    bar = max(chance, deviations * math.sqrt(variance), least)
    return math.inf if reaches(shift, bar) else min(shift / (chance + 1e-12), 1) * shift / (bar + 1e-10)


def _end_of_drift(values: Floats, cuts: list[int], first: int) -> int | None:
    """Finds the last cut of the longest run from `first` that is one slope, if any is."""
    levels = [values[start:end] for start, end in pairwise(cuts)]
    rising = [after.mean() > before.mean() for before, after in pairwise(levels)]
    found = None
    for last in takewhile(lambda at: rising[at - 1] == rising[first - 1], range(first, len(cuts) - 1)):
        whole = values[cuts[first - 1] : cuts[last + 1]]
        if is_drift(whole, [cut - cuts[first - 1] for cut in cuts[first : last + 1]]):
            found = last
    return found


def _drift(values: Floats, least: float, *, known: bool) -> float:
    """Tells how far a line through the values rises, or 0 if that does not count. Steps have shown a `known` one."""
    side = len(values) // 4
    if side < (1 if known else LEVEL_POINTS):
        return 0.0
    index = np.linspace(0, 1, len(values))
    rise = float(np.polyfit(index, values, 1)[0])
    flat = values - rise * index
    ends = flat[:side], flat[-side:] + rise
    counts = known or _strength(*ends, _FALSE_CHANGE_RATE / len(values), least, max(_VIEWS.values())) >= 1
    return rise if counts and reaches(abs(rise), least) else 0.0


def _without_spikes(values: Floats) -> Floats:
    """A value far from the median of its neighbours is replaced by it. That keeps steps and slopes."""
    smooth = np.median(
        sliding_window_view(np.pad(values, LEVEL_POINTS // 2, "reflect"), LEVEL_POINTS), axis=1
    )
    deviation = MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(values)))) / math.sqrt(2)
    return np.where(np.abs(values - smooth) > _SPIKE_DEVIATIONS * deviation, smooth, values)


def _without_phone_offsets(points: Sequence[Point]) -> Floats:
    """Removes each phone's offset. Offsets come from neighbouring points, which mostly share a level."""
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
