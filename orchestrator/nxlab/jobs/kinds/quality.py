"""Adds scores to a kind of job: a data set after its timed launches, or else a look at the example input."""

from dataclasses import dataclass, field, replace

import numpy as np

from nxlab.documents import quality_wording
from nxlab.documents.jobs import Comparison, Measurement, MetricVerdict
from nxlab.errors import Fault, InputError, LabError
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
class _Judged:
    each: dict[Asked, Values] = field(default_factory=dict)
    chunks: Chunks | None = None
    failure: LabError | None = None


def launch(session: Session) -> None:
    for position, side in enumerate(session.sides):
        if side.dataset_files:
            launching.Run(session, position).finish()


def judge(session: Session, outcome: Outcome) -> Outcome:
    """Completes the outcome's measurements in place."""
    comparison = outcome.comparison
    if comparison is None:
        return replace(
            outcome, failure=_first(outcome.failure, _side(session, 0, outcome.measurement, "").failure)
        )
    a, b = _side(session, 0, comparison["a"], " of A"), _side(session, 1, comparison["b"], " of B")
    outcome.measurement.update(comparison["b"])
    rows = _compare(session, comparison, a, b)
    failure = outcome.failure
    if worse := [row for row in rows if row["verdict"] == "regressed"]:
        said = ", ".join(map(quality_wording.fall, worse))
        where = f"{session.device['model']}{' (virtual)' if session.device['virtual'] else ''}"
        if failure is None or failure.code == "regressed":
            start = f"{failure.message} So did" if failure else f"B regressed on {where}:"
            failure = LabError(
                Fault.WORKLOAD, "regressed", f"{start} {said}.{verdicts.cause(session.sides[1])}"
            )
    return replace(outcome, failure=_first(failure, a.failure, b.failure))


def _first(*failures: LabError | None) -> LabError | None:
    """The first one's code, with all that went wrong."""
    found = [failure for failure in failures if failure]
    if len(found) < 2:
        return found[0] if found else None
    return LabError(found[0].kind, found[0].code, " ".join(failure.message for failure in found))


def _side(session: Session, position: int, result: Measurement, of: str) -> _Judged:
    side, workload, options = session.sides[position], session.workloads[position], session.options
    if not (side.dataset_files or Example.may_exist(workload)):
        return _Judged()
    try:
        example, judged = Example.of(session.artifacts.blobs, side, workload), _Judged()
    except InputError as error:  # a job that needs export.json was refused when it was submitted
        result["notes"].append(f"Not held against the float model. {error.message}")
        return _Judged()
    if example.reference:
        result["outputs"]["against"] = example.reference
    folder, passed = launching.timed_launch(session, position).outputs, result["outputs"]["passed"] is True
    outputs = example.outputs
    if side.dataset_files:
        run = launching.Run(session, position)
        judged, outputs = _dataset(session, position, run, result), run.evaluation.outputs
        if judged.failure:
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
        judged.failure = verdicts.broken_gate(result["quality"], outputs, options, side, of and " by B")
        if options.get("require_check") and example.is_quantised and not judged.failure:
            has_cosine = any((one.name, one.against) == ("cosine", "float") for one in judged.each)
            checked = result["quality"] if has_cosine else example.score(folder, {}, is_as_expected=passed)
            judged.failure = verdicts.far_from_float(checked, outputs, options, side, of and " B")
    return judged


def _dataset(session: Session, position: int, run: launching.Run, result: Measurement) -> _Judged:
    if failure := run.finish():
        return _Judged(failure=failure)
    for chunk in run.chunks.kept:  # an earlier attempt's may have lain for long
        checksums.require(chunk.folder)
    scorer = Scorer(run.evaluation, run.chunks, session.options)
    try:
        scored = scorer.score()
    except LabError as error:
        return _Judged(failure=error)
    scorer.write(scored, launching.folder_of(session, position), session.folder.parent)
    results.seal(session.folder)
    result["quality"], result["frames"] = scored.quality, scored.frames
    if not scored.each:
        result["notes"].append(
            "Nothing is scored, as there is no target and no float model. The outputs are in quality/ with --out."
        )
    if others := sorted({chunk.device for chunk in run.chunks.kept} - {session.device["id"]}):
        result["notes"].append(f"Some samples ran on {', '.join(others)}, in an earlier attempt.")
    return _Judged(scored.each, run.chunks)


def _compare(session: Session, comparison: Comparison, a: _Judged, b: _Judged) -> list[MetricVerdict]:
    first, second = session.sides
    if (first.dataset_files, first.subject.get("feed")) != (second.dataset_files, second.subject.get("feed")):
        comparison["b"]["notes"].append("Scores are not compared, as A and B did not have the same samples.")
        return []
    rows = list(
        verdicts.compared(
            a.each,
            b.each,
            session.device,
            is_example=not second.dataset_files,
            is_sequence=bool(second.subject.get("feed")),
            are_identical=_are_identical(a.chunks, b.chunks),
        )
    )
    if b.each and not rows:
        comparison["b"]["notes"].append(
            "Scores are not compared, as A has none of B's: give a data set with targets."
        )
    comparison["results"] += rows
    return rows


def _are_identical(a: Chunks | None, b: Chunks | None) -> bool:
    return a is not None and b is not None and a.digest() == b.digest()
