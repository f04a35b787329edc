"""Whether a series' newest point deserves reruns. docs/statistics.md has the method.

It leans to yes, because reruns settle it (nxlab.stats.judging). Points come oldest first, and a missing night
is simply absent.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Literal

import numpy as np
from scipy.special import ndtri

from nxlab.stats.baseline import (
    LEVEL_STARTS,
    Baseline,
    Mark,
    Metric,
    PeerNoise,
    Point,
    Provenance,
    fit,
)
from nxlab.stats.sequential import DEFAULT_MIN_EFFECT
from nxlab.stats.shifts import Suspect, as_suspect, best_split, despiked, is_drift, stands_out

__all__ = ["Mark", "Metric", "Point", "Provenance", "Suspect", "suspect"]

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
        smooth = despiked(np.array(residuals))
        first_bad = best_split(smooth)
        if is_drift(smooth, first_bad):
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
    return as_suspect(kind, shift, level[first_bad - 1], level[first_bad], newest)


def _jumped(shift: float, variance: float, budget: float, min_effect: float, *, updated: bool) -> bool:
    """Most reruns go to slowdowns: a speed-up can wait until it has lasted."""
    radius = _radius(variance, _FALSE_RATE_AFTER_UPDATE if updated else budget * _FALSE_JUMP_RATE)
    if shift >= math.log1p(_CLEAR_EFFECTS * min_effect):
        radius = min(radius, _radius(variance, budget * _FALSE_SLOWDOWN_RATE))
    return stands_out(shift, radius, min_effect)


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
    if stands_out(shift, _radius(variance, rate), min_effect) and (residuals[-1] - old) / shift > 0.5:
        return anchor, old, shift
    return None


def _radius(variance: float, rate: float) -> float:
    """Chance exceeds it at this `rate` in each direction."""
    return -float(ndtri(rate)) * math.sqrt(variance)
