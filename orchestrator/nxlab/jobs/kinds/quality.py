"""Adds scores to a kind of job: a data set after its timed launches, or else a look at the example input."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nxlab.documents.checks import QUALITY, REGRESSED, Check, Question
from nxlab.documents.jobs import Measurement
from nxlab.errors import InputError, LabError
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation, holder, launching, verdicts
from nxlab.jobs.quality.evaluation import Example
from nxlab.jobs.quality.kept_outputs import Chunks, seal
from nxlab.jobs.quality.scoring import Scorer
from nxlab.quality import choice
from nxlab.quality.choice import Asked
from nxlab.quality.floors import Watch
from nxlab.report import wording
from nxlab.spec.options import Options
from nxlab.store import checksums
from nxlab.workloads.arrays import Values

_EXAMPLE = "the example input"


@dataclass
class Judged:
    """Scoring one side gave this. The comparison of the sides reads `each` and `chunks`."""

    each: dict[Asked, Values] = field(default_factory=dict)
    chunks: Chunks | None = None
    checks: list[Check] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    inputs_differ: bool = False


def launch(session: Session) -> None:
    for position, side in enumerate(session.sides):
        if side.dataset_files:
            launching.Run(session, position).finish()


def judge(session: Session, outcome: JudgedRun) -> tuple[JudgedRun, list[Judged]]:
    """Completes the outcome's measurements in place, and adds each side's checks of its quality."""
    if comparison := outcome.comparison:
        sides = [_side(session, 0, comparison["a"], " of A"), _side(session, 1, comparison["b"], " of B")]
        outcome.measurement.update(comparison["b"])
        sides[1].checks += _further_from_targets(session, *sides)
    else:
        sides = [_side(session, 0, outcome.measurement, "")]
    return replace(outcome, checks=[*outcome.checks, *(one for side in sides for one in side.checks)]), sides


def _further_from_targets(session: Session, a: Judged, b: Judged) -> list[Check]:
    first, second = session.sides
    is_fair = first.dataset_files == second.dataset_files and not session.options.get("timing_only")
    if not (is_fair and (worse := verdicts.further_from_targets(a.watches, b.watches))):
        return []
    question = Question(QUALITY, "B's error with A's, in each output and channel", second.dataset_name or "")
    return [
        question.failed(
            REGRESSED, f"B is further from the targets than A. Its {worse}.{verdicts.cause(second)}"
        )
    ]


def _failed(error: LabError) -> list[Check]:
    question = Question(QUALITY, "the device's outputs with their references", "the job's samples")
    return [question.failed(error.code, error.message, error.kind.value)]


def _side(session: Session, position: int, result: Measurement, of: str) -> Judged:
    side, workload = session.sides[position], session.workloads[position]
    if side.left_out:  # `partial` says that it is not judged
        return Judged()
    # A is what B is held against, so only B has to reach the floors and the bounds.
    is_judged = position == len(session.sides) - 1
    if not (side.dataset_files or Example.may_exist(workload)):
        judge = verdicts.Judge(side, session.options, [], 1, "the scenario's own inputs")
        return Judged(checks=_against_holder(session, result, judge))
    try:
        example = Example.of(session.artifacts.blobs, side, workload)
    except InputError as error:
        return Judged(checks=_failed(error))
    folder = launching.timed_launch(session, position).outputs
    if side.dataset_files:
        run = launching.Run(session, position)
        judged, samples = _dataset(session, position, run, result), run.evaluation.data.dataset
        if judged.checks:
            return judged
        on = f"{wording.count(samples.samples, 'sample')} of {samples.name}"
        judge = verdicts.Judge(side, session.options, run.evaluation.outputs, samples.samples, on, of)
    else:
        judged = _example(session, position, example, result, is_wanted=bool(of))
        judge = verdicts.Judge(side, session.options, example.outputs, 1, _EXAMPLE, of)
    if not is_judged:
        return judged
    judged.checks = judge.gates(result["quality"])
    # A device that gave a wrong output has failed already, and the floors would blame the model for it.
    if session.options.get("timing_only") or result["outputs"]["passed"] is False:
        return judged
    if judged.watches:
        judged.checks += judge.against_float(judged.watches) + judge.against_targets(judged.watches)
        judged.checks = judge.ignored_input(judged.watches, judged.inputs_differ) + judged.checks
    if evaluation.example_may_judge(side, workload) and not example.is_blank:
        if not side.dataset_files:
            judged.checks += judge.against_float(example.watches(folder)) + judge.recorded(example.recorded)
        elif side.samples_from == "calibration":
            judged.checks += _misses_on_example(judge, example, folder)
    if not judged.checks and evaluation.boundary_of(workload).record:
        judged.checks = [_unjudged(example, judge.on)]
    if all(one["result"] == "held" for one in judged.checks):
        judged.checks += _against_holder(session, result, judge)
    return judged


def _misses_on_example(judge: verdicts.Judge, example: Example, folder: Path) -> list[Check]:
    """Samples of calibration() fit it however it is scaled. Only the example can show that the scale is wrong.

    So a bound replaces this floor only if it is held to the example too, which a cosine's is.
    """
    written = judge.options.get("require_scores", ())
    bounds: Options = {
        "require_scores": [one for one in written if choice.parse_gate(one).named.name == "cosine"]
    }
    judge = replace(judge, options=bounds, outputs=example.outputs, samples=1, on=_EXAMPLE)
    found = judge.gates(example.score(folder, bounds, is_as_expected=True))
    found += judge.against_float(example.watches(folder), is_example=True)
    return [one for one in found if one["result"] != "held"]


def _unjudged(example: Example, on: str) -> Check:
    question = Question(QUALITY, "the outputs with the float model's or with targets", on, "publishing")
    is_float = bool(example.files) and not example.is_quantised
    if is_float and not example.is_dead:
        return question.held("It is not quantised, so it loses nothing of the float model.")
    why, cure = "There is no float model to hold it against", "Give a --dataset with targets"
    if is_float:
        why = "Each of its outputs is one value throughout, as a dead model's is"
    elif example.files:
        why, cure = (
            "No samples that did not calibrate it can tell it from a constant",
            "Add calibration() or a --dataset",
        )
    said = f"Quality not judged. {why}. {cure}, or publish it with --timing-only."
    return question.not_made("not-judged", said)


def _against_holder(session: Session, result: Measurement, judge: verdicts.Judge) -> list[Check]:
    options = session.options
    if options.get("timing_only") or not (
        theirs := holder.find(session.library, options, session.device["model"])
    ):
        return []
    ours = holder.Evidence(
        session.artifacts.blobs, judge.side, session.workloads[0], options, result["quality"]
    )
    return holder.check(theirs, ours, judge)


def _example(
    session: Session, position: int, example: Example, result: Measurement, *, is_wanted: bool
) -> Judged:
    is_wanted = is_wanted or example.is_quantised or evaluation.asks_for_scores(session.options)
    if not (is_wanted and evaluation.example_may_judge(session.sides[position], session.workloads[position])):
        return Judged()
    folder, passed = launching.timed_launch(session, position).outputs, result["outputs"]["passed"] is True
    result["quality"] = quality = example.score(folder, session.options, is_as_expected=passed)
    if quality and example.recorded:
        result["notes"].append(
            "The cosine is the export's own, of the quantised model that the device matched."
        )
    found = quality["scores"] if quality else []
    return Judged(
        {Asked(one["output"], one["name"], one["against"]): np.array([one["value"]]) for one in found}
    )


def _dataset(session: Session, position: int, run: launching.Run, result: Measurement) -> Judged:
    if failure := run.finish():
        return Judged(checks=_failed(failure))
    for chunk in run.chunks.kept:  # an earlier attempt's may have lain for long
        checksums.require(chunk.folder)
    side = session.sides[position]
    may_judge = evaluation.samples_may_judge(side)
    scorer = Scorer(
        run.evaluation if may_judge else replace(run.evaluation, asked=[]), run.chunks, session.options
    )
    try:
        scored = scorer.score()
    except LabError as error:
        return Judged(checks=_failed(error))
    scorer.write(scored, launching.folder_of(session, position), session.folder.parent)
    seal(session.folder)
    if may_judge:
        result["quality"], result["frames"] = scored.quality, scored.frames
    if may_judge and not scored.each:
        result["notes"].append(
            "Nothing is scored, as there is no target and no float model. The outputs are in quality/ with --out."
        )
    if others := sorted({chunk.device for chunk in run.chunks.kept} - {session.device["id"]}):
        result["notes"].append(f"Some samples ran on {', '.join(others)}, in an earlier attempt.")
    # An example and noise show a change between two sides, but say nothing of how good either is.
    watches = scored.watches if may_judge and side.samples_from != "example" else []
    return Judged(scored.each, run.chunks, [], watches, scorer.inputs_differ())
