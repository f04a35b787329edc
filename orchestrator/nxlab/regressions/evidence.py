"""What a finished trial shows."""

import shlex
from dataclasses import dataclass

import sqlalchemy as sa

from nxlab.documents.jobs import LayerMove
from nxlab.documents.nightly import Evidence, Rerun
from nxlab.measurements.cycles import layer_moves
from nxlab.regressions import views
from nxlab.regressions.reruns import Trial
from nxlab.stats import judging
from nxlab.stats.detect import Mark, Suspect
from nxlab.store.tables import Row, runs

_LAYERS_KEPT = 20


@dataclass(frozen=True)
class Ruling:
    suspect: Suspect
    mark: Mark
    evidence: Evidence
    away: list[str]


def rule(connection: sa.Connection, trial: Trial) -> Ruling:
    case, stored, suspect = trial.case, trial.stored, trial.suspect
    decision = judging.decide(case, trial.reruns)
    good, first_bad, new = (stored.rows[at] for at in (suspect.last_good, suspect.first_bad, suspect.point))
    evidence: Evidence = {
        "metric": trial.metric,
        "state": decision.state,
        "kind": suspect.kind,
        "ratio": suspect.ratio,
        "causes": stored.named(case, decision.causes),
        "changed": stored.named(case, case.changed),
        "device": trial.phone,
        "last_good": views.point(good),
        "first_bad": views.point(first_bad),
        "tests": _tests(trial, decision),
        "jobs": trial.jobs,
        "notes": trial.notes(),
        "layers": _layers(connection, good, new, case.min_effect),
        "compare": _compare_line(stored.series, good, new),
    }
    return Ruling(suspect, decision.mark, evidence, trial.away() if decision.state == "unconfirmed" else [])


def _tests(trial: Trial, decision: judging.Decision) -> list[Rerun]:
    reruns = trial.reruns
    tests = (
        ("artifacts", decision.artifacts, trial.phone, reruns.new),
        ("phone", decision.phone, trial.phone, reruns.good),
        ("sibling", decision.sibling, reruns.sibling_phone, reruns.sibling),
    )
    return [
        {
            "test": name,  # type: ignore[typeddict-item]
            "device": device,
            "verdict": judgement.verdict,
            "ratio": judgement.ratio,
            "interval": [judgement.low, judgement.high],
            "launches": len(samples),
        }
        for name, judgement, device, samples in tests
        if judgement is not None
    ]


def _layers(connection: sa.Connection, good: Row, new: Row, min_effect: float) -> list[LayerMove]:
    a, b = (connection.scalar(sa.select(runs.c.result).where(runs.c.id == one.run_id)) for one in (good, new))
    if not (a and b and a["cycles"] and b["cycles"]):
        return []
    return list(layer_moves.moved(a["cycles"]["layers"], b["cycles"]["layers"], min_effect)[:_LAYERS_KEPT])


def _compare_line(series: Row, good: Row, new: Row) -> str:
    words = ["nxlab", "compare", good.job_id, new.job_id, "--device", f"id={new.device}"]
    for option in ("repeat", "warmup", "statistics_mode"):
        words += [f"--{option.replace('_', '-')}", str(series.options[option])]
    runners = [one.provenance["runner_name"] for one in (good, new)]
    if all(runners):
        words += [word for name in dict.fromkeys(runners) for word in ("--runner", name)]
    return shlex.join(words)
