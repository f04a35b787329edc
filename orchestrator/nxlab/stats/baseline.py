"""A series' points, and what its history says that each phone should read now. All in logarithms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import Literal

from nxlab.documents.metrics import METRICS, MetricName
from nxlab.stats.sequential import logs

Metric = MetricName
# What was decided about a point: it misled; it is in doubt; the series, its phone or both changed there;
# a person closed it undecided.
Mark = Literal["cleared", "unconfirmed", "new-level", "new-phone-level", "new-level-and-phone", "dismissed"]
LEVEL_STARTS: tuple[Mark, ...] = ("new-level", "new-level-and-phone", "dismissed")
_DOUBTED: tuple[Mark, ...] = ("cleared", "unconfirmed")

PEERS = 30  # how many series to give `peer_noise`
PEER_POINTS = 60  # and how many points of each

_MAD_TO_DEVIATION = 1.4826
_WINDOW_POINTS = 60  # per phone and level
_OUTLIER_DEVIATIONS = 4.0
# Until a series or its peers have shown otherwise, assume that whole nights' times differ by this much.
_PRIOR_NIGHT_DEVIATION = 0.01
_PRIOR_POINTS = 2
_MIN_PEERS = 5
_OWN_NOISE_ERRORS = 2.0


@dataclass(frozen=True)
class Provenance:
    """Opaque versions, only ever compared. `model` is of the source, not of what a toolchain made of it."""

    model: str | None = None
    toolchain: str | None = None
    runner: str | None = None
    firmware: str | None = None


@dataclass(frozen=True)
class Point:
    """One passed run. A run that failed or never ran is no point."""

    id: str
    value: float
    phone: str = ""
    samples: tuple[float, ...] = ()  # one per launch, where known
    provenance: Provenance = Provenance()
    mark: Mark | None = None

    @cached_property
    def reading(self) -> float:
        """The mean, not the median, of the launches: it is steadier, and it is what reruns estimate."""
        return float(logs(self.samples or (self.value,)).mean())

    @cached_property
    def launch_variance(self) -> float:
        return float(logs(self.samples).var(ddof=1)) if len(self.samples) > 1 else 0.0


@dataclass(frozen=True)
class Expectation:
    reading: float
    uncertainty: float  # its variance, in units of one point's


@dataclass(frozen=True)
class PeerNoise:
    """What whole nights' latencies differ by in the series of a phone model."""

    night_variance: float
    doubt: float  # the variance of one series' own value about it


@dataclass(frozen=True)
class Baseline:
    level: list[Point]  # the points that count since the series last changed
    expected: dict[str, Expectation]  # by phone; absent where history cannot tell
    variance: float  # of one point about its expectation
    freedom: float  # the degrees of freedom behind `variance`
    sampling_variance: float  # the part of it that differences between launches explain
    launch_variance: float
    launch_freedom: int
    own_variance: float  # as `variance`, from this series alone
    own_freedom: int

    @property
    def night_variance(self) -> float:
        return self.variance - self.sampling_variance


def fit(points: Sequence[Point], metric: Metric, peers: PeerNoise | None = None) -> Baseline:
    """The baseline after `points`, oldest first; there must be at least one."""
    levels: list[dict[str, list[Point]]] = [{}]
    groups: list[list[Point]] = []
    level: list[Point] = []
    for point in points:
        # A phone's first point stands out for being the phone's own speed, so that one counts in full.
        if point.mark in _DOUBTED and (point.phone in levels[-1] or point.phone in _expectations(levels, 0)):
            # Leaving all of these out would understate the noise, but they must stay well outnumbered.
            group = levels[-1].get(point.phone, [])
            recent = group[-_WINDOW_POINTS:]
            if len(recent) >= 4 * (1 + sum(other.mark in _DOUBTED for other in recent)):
                group.append(point)
            if point.mark == "unconfirmed":
                level.append(point)
            continue
        if point.mark in ("new-phone-level", "new-level-and-phone"):
            level = [other for other in level if other.phone != point.phone]
            for phones in levels:
                phones.pop(point.phone, None)
        if point.mark in LEVEL_STARTS:
            levels.append({})
            level = []
        if point.phone not in levels[-1]:
            groups.append(levels[-1].setdefault(point.phone, []))
        levels[-1][point.phone].append(point)
        level.append(point)

    windows = [group[-_WINDOW_POINTS:] for group in groups]
    launched = [point for window in windows for point in window if len(point.samples) > 1]
    launch_variance = _typical([point.launch_variance for point in launched])
    sampling = launch_variance * fmean([1 / len(point.samples) for point in launched] or [0])
    prior = sampling + (_PRIOR_NIGHT_DEVIATION**2 if METRICS[metric].timed else 0)

    readings = [[point.reading for point in window] for window in windows]
    distances = [distance for values in readings if len(values) > 1 for distance in _distances(values)]
    spread = _MAD_TO_DEVIATION * median(distances) if distances else 0.0
    limit = _OUTLIER_DEVIATIONS * max(spread, math.sqrt(prior))
    squares, freedom = 0.0, 0
    for values in readings:
        kept = _without_spikes(values, limit)
        centre = fmean(kept)
        squares += sum((value - centre) ** 2 for value in kept)
        freedom += len(kept) - 1
    own = squares / max(freedom, 1)
    weight: float = _PRIOR_POINTS
    if peers and METRICS[metric].timed and (worth := _worth(peers, sampling, own, freedom)) > weight:
        prior, weight = sampling + peers.night_variance, worth
    return Baseline(
        level=level,
        expected=_expectations(levels, limit),
        variance=max((squares + prior * weight) / (freedom + weight), sampling),
        freedom=freedom + weight,
        sampling_variance=sampling,
        launch_variance=launch_variance,
        launch_freedom=sum(len(point.samples) - 1 for point in launched),
        own_variance=own,
        own_freedom=freedom,
    )


def peer_noise(histories: Iterable[Sequence[Point]]) -> PeerNoise | None:
    """From the latency points of each peer. None if too few have a history."""
    # Doubted points are the far ones: without them, young series would seem quieter than they are.
    fits = [
        fit([replace(one, mark=None) if one.mark in _DOUBTED else one for one in points], "latency")
        for points in histories
        if points
    ]
    fits = [one for one in fits if one.own_freedom and one.own_variance]
    if len(fits) < _MIN_PEERS:
        return None
    nights = [one.own_variance - one.sampling_variance for one in fits]
    weights = [one.own_freedom for one in fits]
    mean = max(0.0, fmean(nights, weights))
    scatter = fmean([(night - mean) ** 2 for night in nights], weights)
    chance = fmean([2 * (one.sampling_variance + mean) ** 2 / one.own_freedom for one in fits], weights)
    return PeerNoise(mean, max(0.0, scatter - chance) + scatter / len(fits))


def _worth(peers: PeerNoise, sampling: float, own: float, freedom: int) -> float:
    """The peers' estimate, in points of this series. It is worth little if the series contradicts it."""
    prior = sampling + peers.night_variance
    unexplained = (own - prior) ** 2 - _OWN_NOISE_ERRORS**2 * 2 * prior**2 / freedom if freedom else 0.0
    doubt = peers.doubt + max(0.0, unexplained)
    return 2 * prior**2 / doubt if doubt else 0.0


def _expectations(levels: list[dict[str, list[Point]]], limit: float) -> dict[str, Expectation]:
    """A phone not seen at this level keeps the distance that it had from one that was."""
    expected: dict[str, Expectation] = {}
    for age, phones in enumerate(reversed(levels)):
        then = {}
        for phone, group in phones.items():
            kept = _without_spikes([point.reading for point in group[-_WINDOW_POINTS:]], limit)
            then[phone] = Expectation(fmean(kept), 1 / len(kept))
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


def _distances(values: list[float]) -> Iterable[float]:
    centre = median(values)
    return (abs(value - centre) for value in values)


def _without_spikes(values: list[float], limit: float) -> list[float]:
    centre = median(values)
    return [value for value in values if abs(value - centre) <= limit] or values


def _typical(variances: list[float]) -> float:
    """Their mean, with a wild launch's share capped."""
    if not variances:
        return 0.0
    cap = _OUTLIER_DEVIATIONS**2 * median(variances)
    return fmean([min(variance, cap) for variance in variances])
