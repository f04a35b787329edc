"""Works out from a series' points what each phone should read now.

A reading is on its metric's scale, where up is worse and equal changes are equal steps: see `Metric.scaled`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist, fmean, median
from typing import Literal

from nxlab.readings import Metric

# What was decided about a point: it misled; it is in doubt; the series, its phone or both changed there;
# it was closed undecided.
Mark = Literal["cleared", "unconfirmed", "new-level", "new-phone-level", "new-level-and-phone", "dismissed"]
LEVEL_STARTS: tuple[Mark, ...] = ("new-level", "new-level-and-phone", "dismissed")
PHONE_STARTS: tuple[Mark, ...] = ("new-phone-level", "new-level-and-phone")
Artifact = Literal["model", "toolchain", "runner"]
Update = Literal["firmware", "conditions"]

_WINDOW_POINTS = 30  # per phone and level
SPIKE_DEVIATIONS = 3.5
# Until a series has shown otherwise, assume that whole nights' times differ by this much.
PRIOR_NIGHT_DEVIATION = 0.01
PRIOR_POINTS = 2

MAD_TO_DEVIATION = 1 / NormalDist().inv_cdf(0.75)


@dataclass(frozen=True)
class Provenance:
    """These versions are only ever compared. `model` is of the source, not of what a toolchain made of it."""

    model: str | None = None
    toolchain: str | None = None
    runner: str | None = None
    firmware: str | None = None
    conditions: str | None = None
    workload: str | None = field(default=None, compare=False)

    def new_artifacts(self, since: "Provenance") -> tuple[Artifact, ...]:
        """Names the changes that a rerun can put back. An edit that gives the same workload is not one."""
        is_same = self.workload is not None and self.workload == since.workload
        names: tuple[Artifact, ...] = ("toolchain", "runner") if is_same else ("model", "toolchain", "runner")
        return tuple(name for name in names if getattr(self, name) != getattr(since, name))

    def updates(self, since: "Provenance") -> tuple[Update, ...]:
        """Names the changes that a rerun cannot put back."""
        names: tuple[Update, ...] = ("firmware", "conditions")
        return tuple(name for name in names if getattr(self, name) != getattr(since, name))


@dataclass(frozen=True)
class Shared:
    """This is what all the series on one phone had in common on one night."""

    shift: float = 0.0
    level: float = 0.0  # the phone's usual shift, which is not 0 unless its first night was an average one
    in_spell: bool = False  # the phone was away from its level
    presumed: bool = False  # it was read off new artifacts, which may yet prove to be the cause

    def beyond(self, move: float) -> float:
        """Gives the part of a move that is not the phone's.

        A slow phone does not slow all workloads alike, so a spell explains anything from none to twice its size.
        """
        if not self.in_spell:
            return move - self.shift
        low, high = sorted((self.level, 2 * self.shift - self.level))
        return move - min(max(move, low), high)


@dataclass(frozen=True)
class Point:
    """A point is one run that passed."""

    id: str
    reading: float
    phone: str = ""
    variance: float = 0.0  # of the reading, as far as its own launches show
    provenance: Provenance = Provenance()
    mark: Mark | None = None
    shared: Shared = Shared()
    launches: int = 1


def reading_of(metric: Metric, samples: Sequence[float]) -> tuple[float, float]:
    """Gives the mean of a point's launches, which is what reruns estimate, and its variance."""
    values = [metric.scaled(sample) for sample in samples]
    mean, count = fmean(values), len(values)
    return mean, sum((value - mean) ** 2 for value in values) / max(count * (count - 1), 1)


@dataclass(frozen=True)
class Expectation:
    reading: float
    uncertainty: float  # its variance, in units of one point's


@dataclass(frozen=True)
class Baseline:
    level: list[Point]  # the points since the series, or their phone, last changed
    expected: dict[str, Expectation]  # by phone; absent where history cannot tell
    variance: float  # of one point about its expectation
    freedom: int  # the degrees of freedom behind `variance`


def fit(points: Sequence[Point], *, timed: bool) -> Baseline:
    """Fits the baseline to one or more points, which come oldest first.

    Suspects count like any other point, since leaving them out would understate the noise. Spikes do not count,
    and a spell's points only until there are others. What a night's series shared is taken out of its point.
    """
    levels: list[dict[str, list[float]]] = [{}]
    groups: list[list[float]] = []
    level: list[Point] = []
    stopgaps: set[str] = set()  # the phones whose present group holds only points of a spell
    for point in points:
        if point.mark in PHONE_STARTS:
            level = [other for other in level if other.phone != point.phone]
            for phones in levels:
                phones.pop(point.phone, None)
        if point.mark in LEVEL_STARTS:
            levels.append({})
            level = []
        shared, group = point.shared, levels[-1].get(point.phone)
        if group is None:
            groups.append(group := levels[-1].setdefault(point.phone, []))
            stopgaps.add(point.phone)
        if point.phone in stopgaps and not shared.in_spell:
            stopgaps.remove(point.phone)
            group.clear()
        if point.phone in stopgaps or not shared.in_spell:
            group.append(point.reading - (shared.level if shared.presumed else shared.shift))
        level.append(point)

    windows = [(group[-_WINDOW_POINTS:], median(group[-_WINDOW_POINTS:])) for group in groups]
    sampling = median(point.variance for point in points[-_WINDOW_POINTS:])
    prior = sampling + (PRIOR_NIGHT_DEVIATION**2 if timed else 0)
    distances = [abs(value - centre) for values, centre in windows if len(values) > 1 for value in values]
    limit = SPIKE_DEVIATIONS * max(MAD_TO_DEVIATION * median(distances or [0]), math.sqrt(prior))

    squares, freedom = prior * PRIOR_POINTS, PRIOR_POINTS
    for group in groups:
        kept = _without_spikes(group, limit)
        mean = fmean(kept)
        squares += sum((value - mean) ** 2 for value in kept)
        freedom += len(kept) - 1
    return Baseline(level, _expectations(levels, limit), max(squares / freedom, sampling), freedom)


def _expectations(levels: list[dict[str, list[float]]], limit: float) -> dict[str, Expectation]:
    """A phone not seen at this level keeps the distance that it had from one that was."""
    expected: dict[str, Expectation] = {}
    for age, phones in enumerate(reversed(levels)):
        kept = {phone: _without_spikes(group, limit) for phone, group in phones.items()}
        then = {phone: Expectation(fmean(values), 1 / len(values)) for phone, values in kept.items()}
        links = [
            (expected[phone].uncertainty + old.uncertainty, expected[phone].reading - old.reading)
            for phone, old in then.items()
            if phone in expected
        ]
        if links or age == 0:
            uncertainty, shift = min(links, default=(0.0, 0.0))
            for phone, old in then.items():
                expected.setdefault(phone, Expectation(old.reading + shift, old.uncertainty + uncertainty))
    return expected


def _without_spikes(group: list[float], limit: float) -> list[float]:
    values = group[-_WINDOW_POINTS:]
    centre = median(values)
    return [value for value in values if abs(value - centre) <= limit] or values
