"""Gathers what a suspect's finished reruns show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nxlab.cycles import layer_moves
from nxlab.documents.jobs import LayerMove
from nxlab.documents.nightly import Evidence, Rerun
from nxlab.readings import MetricKey
from nxlab.report import wording
from nxlab.stats import judging
from nxlab.stats.detect import Mark, Suspect
from nxlab.stats.trial import Assessment
from nxlab.store import jobs, runs
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord
from nxlab.tracking.regressions import command_lines, views
from nxlab.tracking.regressions.reruns import Reruns

_LAYERS_KEPT = 20


@dataclass(frozen=True)
class SuspectEvidence:
    key: MetricKey
    suspect: Suspect
    marks: dict[str, Mark]
    evidence: Evidence
    away: list[str]


def gather(connection: Connection, reruns: Reruns) -> SuspectEvidence:
    trial, history, metric = reruns.trial, reruns.history, reruns.trial.rules.metric
    decision = judging.decide(trial, reruns.samples)
    suspect, watched = decision.suspect, decision.watched
    good, first_bad, new = (
        history.points[at] for at in (suspect.last_good, suspect.first_bad, suspect.newer or suspect.point)
    )
    job = jobs.find(connection, new.job_id)
    evidence: Evidence = {
        "metric": metric.name,
        "state": decision.state,
        "kind": suspect.kind,
        "ratio": metric.ratio(suspect.shift),
        "score": views.score_move(reruns.key, suspect.shift),
        "watch": {"nights": watched[0], "needed": watched[1]} if watched else None,
        "causes": history.named(trial, decision.causes),
        "changed": history.named(trial, trial.changed),
        "device": trial.phone,
        "last_good": views.point(good),
        "first_bad": views.point(first_bad),
        "tests": _tests(reruns, decision),
        "jobs": reruns.jobs,
        "notes": [*_notes(reruns, decision), *reruns.notes()],
        "layers": _layers(connection, good, new, trial.rules.min_effect),
        "compare": command_lines.compare(history.series, reruns.key, good, new, job),
        "bisect": command_lines.bisect(history.series, reruns.key, good, new, job),
    }
    away = reruns.away() if decision.state == "unconfirmed" else []
    return SuspectEvidence(reruns.key, suspect, decision.marks, evidence, away)


def _tests(reruns: Reruns, decision: judging.Decision) -> list[Rerun]:
    samples, phone, metric = reruns.samples, reruns.trial.phone, reruns.trial.rules.metric

    def test(
        name: Literal["artifacts", "phone", "sibling"], found: Assessment, device: str | None, launches: int
    ) -> Rerun:
        shift, radius = found.shift, found.radius
        ends = [None, None] if shift is None or radius is None else [shift - radius, shift + radius]
        ends = ends if metric.higher_is_worse else ends[::-1]
        return {
            "test": name,
            "device": device,
            "verdict": found.verdict,
            "ratio": None if shift is None else metric.ratio(shift),
            "difference": None if shift is None else metric.difference(shift),
            "interval": [None if end is None else metric.ratio(end) for end in ends],
            "launches": launches,
            "nights": 0 if name == "artifacts" else found.count,
        }

    tests = []
    if decision.artifacts:
        tests.append(test("artifacts", decision.artifacts, phone, len(samples.new)))
    if decision.phone:
        tests.append(test("phone", decision.phone, phone, len(samples.good)))
    if decision.sibling:
        tests.append(test("sibling", decision.sibling, samples.sibling_phone, len(samples.sibling)))
    return tests


def _notes(reruns: Reruns, decision: judging.Decision) -> Iterator[str]:
    before, now = reruns.history.conditions(reruns.trial)
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        was, became = (wording.conditions({key: one.get(key) for key in changed}) for one in (before, now))
        yield f"The conditions changed from {was} to {became}."
    if reruns.trial.suspect.routine:
        yield "The point did not stand out. Its artifacts were tested for being new."
    if "phone" in decision.causes and decision.sibling is None:
        yield "No other phone of this model could be rerun, so the change may not be this phone's alone."


def _layers(
    connection: Connection, good: PointRecord, new: PointRecord, min_effect: float
) -> list[LayerMove]:
    found = (runs.find(connection, point.run_id) for point in (good, new))
    a, b = (run.result["cycles"] if run and run.result else None for run in found)
    return list(layer_moves.moved(a["layers"], b["layers"], min_effect)[:_LAYERS_KEPT]) if a and b else []
