"""A shift in a series: where it lies, whether it is a step or drift, and whether it counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from nxlab.stats.baseline import Point

Floats = NDArray[np.float64]
Kind = Literal["step", "drift"]

LEVEL_POINTS = 5  # the fewest that make a level or a slope
# A line must leave this share of a single step's squared error, or less, for the change to be called drift.
_DRIFT_FIT = 0.85

_MAX_LOG = 700.0  # exp() overflows beyond it


@dataclass(frozen=True)
class Suspect:
    """Plain data: store it with `dataclasses.asdict`. Points are named by id."""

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
    """Chance exceeds it at this `rate` in each direction."""
    return -float(stdtrit(freedom, rate)) * math.sqrt(variance)


def despiked(values: Floats) -> Floats:
    """Each inner value as the median of itself and its neighbours, which keeps steps and slopes."""
    inner = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    return np.concatenate([values[:1], inner, values[-1:]])


def best_split(values: Floats, margin: int = 1) -> int:
    """Where one step fits best, with `margin` values or more on each side: the index of the first after it."""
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
