"""Adds scores to a kind of job: a data set after its timed launches, or else a look at the example input."""

from dataclasses import dataclass, field, replace

import numpy as np

from nxlab.documents.checks import QUALITY, Check, Question
from nxlab.documents.jobs import Measurement
from nxlab.errors import InputError, LabError
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation, launching, results, verdicts
from nxlab.jobs.quality.chunks import Chunks
from nxlab.jobs.quality.example import Example
from nxlab.jobs.quality.scoring import Scorer
from nxlab.measurements.quality.choice import Asked
from nxlab.store import checksums
from nxlab.workloads.arrays import Values


@dataclass
class Judged:
    """What scoring one side gave. The comparison of the sides reads `each` and `chunks`."""

    each: dict[Asked, Values] = field(default_factory=dict)
    chunks: Chunks | None = None
    checks: list[Check] = field(default_factory=list)


def launch(session: Session) -> None:
    for position, side in enumerate(session.sides):
        if side.dataset_files:
            launching.Run(session, position).finish()


def judge(session: Session, outcome: Outcome) -> tuple[Outcome, list[Judged]]:
    """Completes the outcome's measurements in place, and adds each side's checks of its quality."""
    if comparison := outcome.comparison:
        sides = [_side(session, 0, comparison["a"], " of A"), _side(session, 1, comparison["b"], " of B")]
        outcome.measurement.update(comparison["b"])
    else:
        sides = [_side(session, 0, outcome.measurement, "")]
    return replace(outcome, checks=[*outcome.checks, *(one for side in sides for one in side.checks)]), sides


def _failed(error: LabError | None) -> list[Check]:
    question = Question(QUALITY, "the device's outputs with their references", "the job's samples")
    return [question.failed(error.code, error.message, error.kind.value)] if error else []


def _side(session: Session, position: int, result: Measurement, of: str) -> Judged:
    side, workload, options = session.sides[position], session.workloads[position], session.options
    if not (side.dataset_files or Example.may_exist(workload)):
        return Judged()
    try:
        example, judged = Example.of(session.artifacts.blobs, side, workload), Judged()
    except InputError as error:  # a job that needs export.json was refused when it was submitted
        result["notes"].append(f"Not held against the float model. {error.message}")
        return Judged()
    folder, passed = launching.timed_launch(session, position).outputs, result["outputs"]["passed"] is True
    outputs = example.outputs
    if side.dataset_files:
        run = launching.Run(session, position)
        judged, outputs = _dataset(session, position, run, result), run.evaluation.outputs
        if judged.checks:
            return judged
    elif example.is_quantised or of or evaluation.asks_for_scores(options):
        result["quality"] = quality = example.score(folder, options, is_as_expected=passed)
        for one in quality["scores"] if quality else ():
            judged.each[Asked(one["output"], one["name"], one["against"])] = np.array([one["value"]])
        if quality and example.recorded:
            result["notes"].append(
                "The cosine is the export's own, of the quantised model that the device matched."
            )
    # A's scores are what B is held against, so only B has to meet the bounds.
    if position == len(session.sides) - 1:
        judged.checks = _failed(
            verdicts.broken_gate(result["quality"], outputs, options, side, of and " by B")
        )
        if options.get("require_check") and example.is_quantised and not judged.checks:
            has_cosine = any((one.name, one.against) == ("cosine", "float") for one in judged.each)
            checked = result["quality"] if has_cosine else example.score(folder, {}, is_as_expected=passed)
            judged.checks = _failed(verdicts.far_from_float(checked, outputs, options, side, of and " B"))
    return judged


def _dataset(session: Session, position: int, run: launching.Run, result: Measurement) -> Judged:
    if failure := run.finish():
        return Judged(checks=_failed(failure))
    for chunk in run.chunks.kept:  # an earlier attempt's may have lain for long
        checksums.require(chunk.folder)
    scorer = Scorer(run.evaluation, run.chunks, session.options)
    try:
        scored = scorer.score()
    except LabError as error:
        return Judged(checks=_failed(error))
    scorer.write(scored, launching.folder_of(session, position), session.folder.parent)
    results.seal(session.folder)
    result["quality"], result["frames"] = scored.quality, scored.frames
    if not scored.each:
        result["notes"].append(
            "Nothing is scored, as there is no target and no float model. The outputs are in quality/ with --out."
        )
    if others := sorted({chunk.device for chunk in run.chunks.kept} - {session.device["id"]}):
        result["notes"].append(f"Some samples ran on {', '.join(others)}, in an earlier attempt.")
    return Judged(scored.each, run.chunks)
