"""A simulated lab that follows the coordinator's protocols with the shipped statistics and defaults."""

import csv
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from nxlab.stats import detect, hindsight, judging, sequential
from nxlab.stats.baseline import PEER_POINTS, PEERS, PeerNoise, peer_noise
from nxlab.stats.detect import Metric, Point, Provenance, Suspect

NIGHTLY_LAUNCHES = 5
LABEL_TOLERANCE_POINTS = 5
WANDER_CORRELATION = 0.95
SHAPES = ("gaussian", "heavy-tailed", "skewed", "bimodal", "drifting")


def noise(shape: str, deviation: float, rng: random.Random) -> Callable[[], float]:
    """Successive launches' factors. Every shape's logarithm has mean 0 and the given standard deviation."""
    wander = rng.gauss(0, 1)

    def drifting() -> float:
        nonlocal wander
        wander = WANDER_CORRELATION * wander + math.sqrt(1 - WANDER_CORRELATION**2) * rng.gauss(0, 1)
        return math.sqrt(0.5) * (wander + rng.gauss(0, 1))

    draw: dict[str, Callable[[], float]] = {
        "gaussian": lambda: rng.gauss(0, 1),
        "heavy-tailed": lambda: rng.gauss(0, 1) / math.sqrt(rng.gammavariate(1.5, 2)),  # Student's t, 3
        "skewed": lambda: rng.expovariate(1) - 1,
        "bimodal": lambda: 0.96 * ((rng.random() < 0.3) - 0.3) / math.sqrt(0.21) + 0.28 * rng.gauss(0, 1),
        "drifting": drifting,
    }
    return lambda: math.exp(deviation * draw[shape]())


def compare(
    ratio: float, launch: Callable[[], float], rng: random.Random, block: int = 1
) -> tuple[sequential.Judgement, int]:
    """One comparison of a model with one `ratio` times as slow: its judgement and the pairs that it took."""
    samples: dict[str, list[float]] = {"a": [], "b": []}
    judgement = sequential.NO_DATA
    while count := sequential.next_pairs(len(samples["a"]), sequential.DEFAULT_MAX_PAIRS, block):
        for side in sequential.pair_order(count, rng, block):
            samples[side].append(launch() * (ratio if side == "b" else 1))
        judgement = sequential.judge(samples["a"], samples["b"], block=block)
        if judgement.verdict != "inconclusive":
            break
    return judgement, len(samples["a"])


@dataclass
class Alert:
    night: int
    suspect: Suspect
    causes: tuple[judging.Cause, ...]


@dataclass
class Series:
    """One series and its phones. Change the public fields between nights to make things happen."""

    rng: random.Random
    shape: str = "gaussian"
    deviation: float = 0.02  # between launches
    night_deviation: float = 0.0  # shared by all that a phone launches in one night, reruns included
    metric: Metric = "latency"
    series_count: int = 100
    peers: PeerNoise | None = None
    phones: dict[str, float] = field(default_factory=lambda: {"one": 1.0, "two": 1.03})  # their slowness
    away: set[str] = field(default_factory=set)
    provenance: Provenance = field(default_factory=Provenance)
    cost: float = 10.0  # of tonight's artifacts

    points: list[Point] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    unconfirmed: Suspect | None = None
    nights_rerun: int = 0
    launches_rerun: int = 0
    _costs: dict[str, float] = field(default_factory=dict)

    def night(self, phone: str | None = None, spike: float = 1.0) -> judging.Decision | None:
        """Run on one phone, and settle any suspect. A `spike` is over before the reruns."""
        launchers = {name: self._launcher(name) for name in self.phones if name not in self.away}
        phone = phone or self.rng.choice(list(launchers))
        count = NIGHTLY_LAUNCHES if self.metric == "latency" else 1
        samples = tuple(spike * self.cost * launchers[phone]() for _ in range(count))
        point = Point(str(len(self.points)), median(samples), phone, samples, self.provenance)
        self.points.append(point)
        self._costs[point.id] = self.cost

        suspected = detect.suspect(self.points, self.metric, self.series_count, peers=self.peers)
        found = suspected or self.unconfirmed
        if not found:
            return None
        case = judging.SuspectHistory(self.points, found, self.metric, self.series_count, peers=self.peers)
        if not (suspected or judging.worth_retrying(case)):
            return None
        decision = judging.decide(case, self._rerun(case, launchers))
        self.unconfirmed = found if decision.state == "unconfirmed" else None
        self.mark(found, decision.mark)
        if decision.state == "confirmed":
            self.alerts.append(Alert(int(point.id), found, decision.causes))
        return decision

    def mark(self, found: Suspect, mark: detect.Mark) -> None:
        self.points[int(found.point)] = replace(self.points[int(found.point)], mark=mark)

    def _launcher(self, phone: str) -> Callable[[], float]:
        slowness = self.phones[phone] * math.exp(self.rng.gauss(0, self.night_deviation))
        launch = noise(self.shape, self.deviation, self.rng)
        return lambda: slowness * launch()

    def _rerun(
        self, case: judging.SuspectHistory, launchers: dict[str, Callable[[], float]]
    ) -> judging.Samples:
        good, new = self._costs[case.last_good.id], self._costs[case.newest.id]
        reruns = judging.Samples(sibling_phone=next((s for s in case.siblings if s in launchers), None))
        here, there = launchers.get(case.newest.phone), launchers.get(reruns.sibling_phone or "")
        while True:
            wanted = judging.next_launches(case, reruns)
            if not (here and (wanted.pairs or wanted.good)) and not (there and wanted.sibling):
                break
            if here:
                for side in sequential.pair_order(wanted.pairs, self.rng, case.block):
                    samples, cost = (reruns.good, good) if side == "a" else (reruns.new, new)
                    samples.append(cost * here())
                reruns.good += [good * here() for _ in range(wanted.good)]
            if there:
                reruns.sibling += [good * there() for _ in range(wanted.sibling)]
        self.nights_rerun += 1
        self.launches_rerun += len(reruns.good) + len(reruns.new) + len(reruns.sibling)
        return reruns


def lab_night(lab: list[Series]) -> None:
    """A night of series that share a phone model."""
    peers = peer_noise(series.points[-PEER_POINTS:] for series in lab[:PEERS])
    for series in lab:
        series.peers = peers
        series.night()


def perfherder(folder: Path) -> tuple[int, int, int]:
    """Mozilla's series: how many labels there are, how many are found, and in how many reports."""
    labels = json.loads((folder / "labels.json").read_text())
    total = hits = reports = 0
    for name, label in labels.items():
        with (folder / f"{name}.csv").open() as file:
            points = [Point(str(i), float(row["value"])) for i, row in enumerate(csv.DictReader(file))]
        found = [int(change.first_bad) for change in hindsight.changes(points, len(labels), min_effect=0)]
        total += len(label["indices"])
        hits += sum(
            any(abs(at - index) <= LABEL_TOLERANCE_POINTS for at in found) for index in label["indices"]
        )
        reports += len(found)
    return total, hits, reports
