"""A simulated lab. It makes launches and keeps lists where the coordinator has phones and a database.

What to launch, when to stop and what to conclude is all asked of nxlab.stats, by the calls that the coordinator makes.
"""

import csv
import json
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from verdicts_noise import Launch, Noise

from nxlab.stats import hindsight, judging, phones, sequential
from nxlab.stats.baseline import Shared, reading_of
from nxlab.stats.detect import Mark, Point, Provenance, Rules, Suspect
from nxlab.stats.origins import Origin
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
    """Compares a model with one `ratio` times as slow, and gives the judgement and the pairs that it took."""
    a: list[float] = []
    b: list[float] = []
    budget = sequential.Budget(min_effect, block)
    while count := sequential.next_batch(a, b, budget, 2 * len(a) * LAUNCH_S):
        for side in sequential.pair_order(count, rng, block):
            (a if side == "a" else b).append(launch() * (ratio if side == "b" else 1))
    return sequential.judge(a, b, min_effect, block), len(a)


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
    _levels: Mapping[str, float] = field(default_factory=dict)  # tonight's, by phone, in a lab
    _launchers: dict[str, Launch] = field(default_factory=dict)

    def night(self, phone: str | None = None, spike: float = 1.0) -> judging.Decision | None:
        """Runs a night with no other series beside it."""
        self.measure(phone, spike)
        return self.judge({})

    def measure(
        self, phone: str | None = None, spike: float = 1.0, levels: Mapping[str, float] | None = None
    ) -> Point:
        """Adds tonight's point. A `spike` is over before the reruns."""
        phone = phone or self.rng.choice([name for name in self.phones if name not in self.away])
        self._levels, self._launchers = levels or {}, {}
        count = NIGHTLY_LAUNCHES if self.rules.metric.timed else 1
        reading, variance = reading_of(
            self.rules.metric, [spike * self.cost * self._launch(phone) for _ in range(count)]
        )
        night = str(len(self.points))
        self.points.append(Point(night, reading, phone, variance, self.provenance, launches=count))
        self._costs[night] = self.cost
        return self.points[-1]

    def judge(self, shared: Mapping[str, Shared]) -> judging.Decision | None:
        night = self.points[-1].id
        if not (found := judging.due(self.points, self.rules, night, self.unconfirmed)):
            return None
        trial = Trial(self.points, found, self.rules, night, shared=shared)
        decision = judging.decide(trial, self._rerun(trial))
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

    def share(self, shared: Shared) -> None:
        self.points[-1] = replace(self.points[-1], shared=shared)

    def _launch(self, phone: str) -> float:
        if phone not in self._launchers:
            level = self._levels.get(phone) or next(self.noise.levels(self.rng))[0]
            self._launchers[phone] = self.noise.launches(self.rng, level * self.phones[phone])
        return self._launchers[phone]()

    def _rerun(self, trial: Trial) -> judging.RerunSamples:
        def can_run(phone: str) -> bool:
            return phone in self.phones and phone not in self.away

        costs = {"a": self._costs[trial.reference.id], "b": self._costs[trial.newest.id]}
        batches: list[tuple[str, list[float], list[float]]] = []
        while batch := judging.next_batch(
            trial, samples := judging.samples_of(trial, batches, can_run), can_run
        ):
            order = sequential.pair_order(batch.launches, self.rng, trial.block)
            ran: dict[str, list[float]] = {"a": [], "b": []}
            for side in order if batch.paired else "a" * batch.launches:
                ran[side].append(costs[side] * self._launch(batch.phone))
            batches.append((batch.phone, ran["a"], ran["b"]))
        self.nights_rerun += 1
        self.launches_rerun += sum(len(good) + len(new) for _, good, new in batches)
        return samples


@dataclass
class Incident:
    night: int
    phone: str
    origin: Origin
    spell: phones.Spell
    is_true: bool  # the phone really was slow
    closed: int | None = None


class Lab:
    """One suite's series on the same two phones, whose nights they share."""

    def __init__(self, rng: random.Random, noise: Noise, count: int) -> None:
        self.series = {str(n): Series(rng, noise) for n in range(count)}
        self.phones = {name: phones.Phone() for name in self.series["0"].phones}
        self.slowdown = dict.fromkeys(self.phones, 1.0)  # change it between nights
        self.incidents: list[Incident] = []
        self.nights = 0
        self._levels = {name: noise.levels(rng) for name in self.phones}
        self._slow: dict[str, list[bool]] = {name: [] for name in self.phones}

    def night(self, phone: str | None = None) -> None:
        """Each series runs on `phone`, or on either."""
        levels = {}
        for name, slowdown in self.slowdown.items():
            level, is_slow = next(self._levels[name])
            levels[name] = level * slowdown
            self._slow[name].append(is_slow or slowdown > 1)
        on: dict[str, dict[str, Series]] = {name: {} for name in self.phones}
        for key, one in self.series.items():
            on[one.measure(phone, levels=levels).phone][key] = one
        witnesses, shared = {}, {}
        for name, own in on.items():
            seen = {key: phones.witness(key, one.points, one.rules) for key, one in own.items()}
            self.phones[name], witnesses[name], starting = phones.admit(self.phones[name], seen)
            shared[name] = phones.share(self.phones[name], witnesses[name])
            for key, one in own.items():
                one.share(shared[name])
                if key in starting:
                    one.mark(one.points[-1].id, phones.NEW_LEVEL)
        for one in self.series.values():
            one.judge(shared)
        events = {name: self._conclude(name, own, witnesses[name]) for name, own in on.items() if own}
        for name, event in events.items():
            self._tell(name, event)
        self.nights += 1

    def _conclude(self, name: str, own: Mapping[str, Series], witnesses: list[phones.Witness]) -> str | None:
        marks = [(key, one.points[-1].mark) for key, one in self.series.items()]
        found = phones.conclude(self.phones[name], str(self.nights), witnesses, marks)
        self.phones[name] = found.phone
        for one in own.values():
            one.share(found.shared)
        return found.event

    def _tell(self, name: str, event: str | None) -> None:
        phone = self.phones[name]
        if event == "confirmed" and (spell := phone.spell):
            others = [other for key, other in self.phones.items() if key != name]
            is_true = spell.shift > 0 and 2 * sum(self._slow[name][-spell.nights :]) >= spell.nights
            self.incidents.append(
                Incident(self.nights, name, phones.origin_of(name, spell, others), spell, is_true)
            )
        if event == "recovered":
            next(one for one in reversed(self.incidents) if one.phone == name).closed = self.nights
        if phone.is_lasting_harmlessly:
            self.phones[name] = phones.adopt(phone, self.series)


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
