"""A simulated lab that follows the coordinator's protocols with the shipped statistics and defaults."""

import csv
import json
import math
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

from verdicts_noise import Launch, Noise

from nxlab.stats import hindsight, judging, sequential
from nxlab.stats.baseline import reading_of
from nxlab.stats.detect import Mark, Point, Provenance, Rules, Suspect
from nxlab.stats.trial import Trial

NIGHTLY_LAUNCHES = 5
LAUNCH_S = 2.0  # assumed, for a comparison's time limit
LABEL_TOLERANCE_POINTS = 5


def compare(
    ratio: float,
    launch: Launch,
    rng: random.Random,
    block: int = 1,
    min_effect: float = sequential.DEFAULT_MIN_EFFECT,
) -> tuple[sequential.Judgement, int]:
    """One comparison of a model with one `ratio` times as slow: its judgement and the pairs that it took."""
    a: list[float] = []
    b: list[float] = []
    judgement = sequential.NO_DATA
    while judgement.verdict == "inconclusive":
        most = sequential.sized(a, b, min_effect, block, 2 * len(a) * LAUNCH_S, sequential.DEFAULT_MAX_TIME_S)
        if not (count := sequential.next_pairs(len(a), most, block)):
            break
        for side in sequential.pair_order(count, rng, block):
            (a if side == "a" else b).append(launch() * (ratio if side == "b" else 1))
        judgement = sequential.judge(a, b, min_effect, block)
    return judgement, len(a)


@dataclass
class Alert:
    night: int
    suspect: Suspect
    causes: tuple[str, ...]


@dataclass
class Series:
    """One series and its phones. Change the public fields between nights to make things happen."""

    rng: random.Random
    noise: Noise = field(default_factory=Noise)
    rules: Rules = field(default_factory=Rules)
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
        phone = phone or self.rng.choice([name for name in self.phones if name not in self.away])
        launchers = {phone: self._launcher(phone)}
        count = NIGHTLY_LAUNCHES if self.rules.metric.timed else 1
        samples = [spike * self.cost * launchers[phone]() for _ in range(count)]
        reading, variance = reading_of(self.rules.metric, samples)
        night = str(len(self.points))
        self.points.append(Point(night, reading, phone, variance, self.provenance))
        self._costs[night] = self.cost

        if not (found := judging.due(self.points, self.rules, night, self.unconfirmed)):
            return None
        launchers |= {name: self._launcher(name) for name in self.phones if name not in (phone, *self.away)}
        trial = Trial(self.points, found, self.rules, night)
        decision = judging.decide(trial, self._rerun(trial, launchers))
        self.unconfirmed = decision.suspect if decision.state == "unconfirmed" else None
        for point, mark in decision.marks.items():
            self.mark(point, mark)
        if decision.state == "confirmed":
            self.alerts.append(Alert(int(night), decision.suspect, decision.causes))
        return decision

    def new_model(self, slowdown: float = 1.0) -> None:
        self.cost *= slowdown
        self.provenance = replace(self.provenance, model=str(len(self.points)))

    def mark(self, point: str, mark: Mark) -> None:
        self.points[int(point)] = replace(self.points[int(point)], mark=mark)

    def _launcher(self, phone: str) -> Launch:
        launch, slowness = self.noise.night(self.rng), self.phones[phone]
        return lambda: slowness * launch()

    def _rerun(self, trial: Trial, launchers: dict[str, Launch]) -> judging.RerunSamples:
        good, new = self._costs[trial.reference.id], self._costs[trial.newest.id]
        reruns = judging.RerunSamples(sibling_phone=next((s for s in trial.siblings if s in launchers), None))
        here, there = launchers.get(trial.phone), launchers.get(reruns.sibling_phone or "")
        while here and (wanted := judging.next_launches(trial, reruns)) != judging.Launches():
            for side in sequential.pair_order(wanted.pairs, self.rng, trial.block):
                samples, cost = (reruns.good, good) if side == "a" else (reruns.new, new)
                samples.append(cost * here())
            reruns.good += [good * here() for _ in range(wanted.good)]
            if there:
                reruns.sibling += [good * there() for _ in range(wanted.sibling)]
        self.nights_rerun += 1
        self.launches_rerun += len(reruns.good) + len(reruns.new) + len(reruns.sibling)
        return reruns


def perfherder(folder: Path) -> tuple[int, int, int]:
    """Mozilla's series: how many labels there are, how many are found, and in how many reports."""
    labels = json.loads((folder / "labels.json").read_text())
    total = hits = reports = 0
    for name, label in labels.items():
        with (folder / f"{name}.csv").open() as file:
            points = [
                Point(str(i), math.log(float(row["value"]))) for i, row in enumerate(csv.DictReader(file))
            ]
        found = [int(change.first_bad) for change in hindsight.changes(points, least=0)]
        total += len(label["indices"])
        hits += sum(
            any(abs(at - index) <= LABEL_TOLERANCE_POINTS for at in found) for index in label["indices"]
        )
        reports += len(found)
    return total, hits, reports
