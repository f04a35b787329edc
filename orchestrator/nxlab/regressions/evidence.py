"""What a suspect's finished reruns show."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nxlab.documents import wording
from nxlab.documents.jobs import LayerMove
from nxlab.documents.metrics import MetricKey
from nxlab.documents.nightly import Evidence, Rerun
from nxlab.measurements.cycles import layer_moves
from nxlab.regressions import bisect_line, views
from nxlab.regressions.reruns import Reruns
from nxlab.stats import judging
from nxlab.stats.detect import Mark, Suspect
from nxlab.stats.trial import Finding
from nxlab.store import jobs, runs
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord, SeriesRecord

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
        "compare": _compare_line(connection, history.series, good, new),
        "bisect": bisect_line.between(good, new, jobs.find(connection, new.job_id)),
    }
    away = reruns.away() if decision.state == "unconfirmed" else []
    return SuspectEvidence(reruns.key, suspect, decision.marks, evidence, away)


def _tests(reruns: Reruns, decision: judging.Decision) -> list[Rerun]:
    samples, phone, metric = reruns.samples, reruns.trial.phone, reruns.trial.rules.metric

    def test(
        name: Literal["artifacts", "phone", "sibling"], found: Finding, device: str | None, launches: int
    ) -> Rerun:
        shift, radius = found.shift, found.radius
        ends = [None, None] if shift is None or radius is None else [shift - radius, shift + radius]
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


def _compare_line(connection: Connection, series: SeriesRecord, good: PointRecord, new: PointRecord) -> str:
    job = jobs.find(connection, new.job_id)
    settles = job and job.plan and job.plan.get("settle")
    words = ["nxlab", "compare", good.job_id, new.job_id, "--device", f"id={new.device}"]
    for option in ("repeat", "warmup", "statistics_mode"):
        words += [f"--{option.replace('_', '-')}", str(series.options[option])]
    if settles:  # the default, which --warmup would switch off
        del words[words.index("--warmup") : words.index("--warmup") + 2]
    if "sustain_s" in series.options:
        words += ["--sustain", str(series.options["sustain_s"])]
    if job and (dataset := job.sides[0].subject.get("dataset")):
        words += ["--dataset", dataset["name"]]
        words += [word for feed in job.sides[0].subject.get("feed", ()) for word in ("--feed", feed)]
    runners = [one.provenance["runner_name"] for one in (good, new)]
    if all(runners):
        words += [word for name in dict.fromkeys(runners) for word in ("--runner", str(name))]
    return shlex.join(words)
