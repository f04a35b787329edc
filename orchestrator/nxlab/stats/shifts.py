"""A shift in a series: where it lies, whether it is a step or drift, and whether it counts."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nxlab.stats.baseline import Point
from nxlab.stats.sequential import from_interval

Floats = NDArray[np.float64]

_MIN_RAMP_POINTS = 5
# A line must leave this share of a step's squared error, or less, for the change to be called drift.
_DRIFT_FIT = 0.85


@dataclass(frozen=True)
class Suspect:
    """Plain data: store it with `dataclasses.asdict`. Points are named by id."""

    kind: Literal["step", "drift"]
    direction: Literal["regressed", "improved"]
    ratio: float  # new level / old level
    last_good: str
    first_bad: str
    point: str  # where it was seen; this point's artifacts and phone are the ones to test


def stands_out(shift: float, radius: float, min_effect: float) -> bool:
    return from_interval(shift, radius, min_effect).verdict in ("regressed", "improved")


def as_suspect(
    kind: Literal["step", "drift"], shift: float, last_good: Point, first_bad: Point, point: Point
) -> Suspect:
    direction: Literal["regressed", "improved"] = "regressed" if shift > 0 else "improved"
    return Suspect(kind, direction, math.exp(shift), last_good.id, first_bad.id, point.id)


def despiked(values: Floats) -> Floats:
    """Each inner value as the median of itself and its neighbours, which keeps steps and slopes."""
    inner = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    return np.concatenate([values[:1], inner, values[-1:]])


def best_split(values: Floats) -> int:
    """Where one step fits best: the index of the first value after it."""
    counts = np.arange(1, len(values))
    sums = np.cumsum(values - values.mean())[:-1]
    return int(np.argmax(sums**2 / (counts * counts[::-1]))) + 1


def is_drift(values: Floats, split: int) -> bool:
    """Does a slope, from the start or from some later point, fit clearly better than a step at `split`?"""
    step_error = values[:split].var() * split + values[split:].var() * (len(values) - split)
    centred, index = values - values.mean(), np.arange(len(values))
    explained = 0.0
    for start in range(0, len(values) - _MIN_RAMP_POINTS, max(1, len(values) // 20)):
        ramp = np.maximum(index - start, 0)
        explained = max(explained, float(centred @ ramp) ** 2 / float(ramp.var() * len(ramp)))
    return bool(centred @ centred - explained < _DRIFT_FIT * step_error)
