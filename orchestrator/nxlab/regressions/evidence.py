"""What a suspect's finished reruns show."""

import shlex
from dataclasses import dataclass
from typing import Literal

from nxlab.documents.jobs import LayerMove
from nxlab.documents.nightly import Evidence, Rerun
from nxlab.measurements.cycles import layer_moves
from nxlab.regressions import views
from nxlab.regressions.reruns import Reruns
from nxlab.stats import judging
from nxlab.stats.detect import Mark, Suspect
from nxlab.stats.sequential import Judgement
from nxlab.store import jobs, runs
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord, SeriesRecord

_LAYERS_KEPT = 20


@dataclass(frozen=True)
class SuspectEvidence:
    suspect: Suspect
    mark: Mark
    evidence: Evidence
    away: list[str]


def gather(connection: Connection, reruns: Reruns) -> SuspectEvidence:
    past, history, suspect = reruns.past, reruns.history, reruns.suspect
    decision = judging.decide(past, reruns.samples)
    good, first_bad, new = (
        history.points[at] for at in (suspect.last_good, suspect.first_bad, suspect.point)
    )
    evidence: Evidence = {
        "metric": reruns.metric,
        "state": decision.state,
        "kind": suspect.kind,
        "ratio": suspect.ratio,
        "causes": history.named(past, decision.causes),
        "changed": history.named(past, past.changed),
        "device": reruns.phone,
        "last_good": views.point(good),
        "first_bad": views.point(first_bad),
        "tests": _tests(reruns, decision),
        "jobs": reruns.jobs,
        "notes": reruns.notes(),
        "layers": _layers(connection, good, new, past.min_effect),
        "compare": _compare_line(connection, history.series, good, new),
    }
    away = reruns.away() if decision.state == "unconfirmed" else []
    return SuspectEvidence(suspect, decision.mark, evidence, away)


def _tests(reruns: Reruns, decision: judging.Decision) -> list[Rerun]:
    samples = reruns.samples
    tests: list[
        tuple[Literal["artifacts", "phone", "sibling"], Judgement | None, str | None, list[float]]
    ] = [
        ("artifacts", decision.artifacts, reruns.phone, samples.new),
        ("phone", decision.phone, reruns.phone, samples.good),
        ("sibling", decision.sibling, samples.sibling_phone, samples.sibling),
    ]
    return [
        {
            "test": name,
            "device": device,
            "verdict": judgement.verdict,
            "ratio": judgement.ratio,
            "interval": [judgement.low, judgement.high],
            "launches": len(launches),
        }
        for name, judgement, device, launches in tests
        if judgement is not None
    ]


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
    runners = [one.provenance["runner_name"] for one in (good, new)]
    if all(runners):
        words += [word for name in dict.fromkeys(runners) for word in ("--runner", str(name))]
    return shlex.join(words)
