"""Makes the checks that any side's launches answer: its outputs, its heat, its budget and its capture."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nxlab.documents.checks import EXPECTED, Check, Need, Question
from nxlab.documents.jobs import Measurement
from nxlab.jobs.kinds import partial, sustained
from nxlab.jobs.kinds.session import Launched, Session, each_window
from nxlab.jobs.quality import evaluation
from nxlab.report import wording


def of(session: Session, position: int, result: Measurement, launched: Sequence[Launched]) -> Iterator[Check]:
    """In a comparison, only B has to keep the budget."""
    side = "AB"[position] if session.sides[1:] else ""
    whose, latency, options = f" of {side}" if side else "", result["latency_ms"], session.options
    assert latency is not None
    launches = wording.count(len(latency["samples"]), "launch")
    yield _outputs(session, position, result, whose)
    yield from partial.checks(session, position, whose)
    if unsteady := _unsteady(result, each_window(launched)):
        need: Need = "nothing" if options.get("timing_only") else "pass"
        yield Question("steady", f"each launch's outputs{whose} with the others'", launches, need).failed(
            "unsteady-output",
            f"The output {unsteady}{whose} is not the same in every launch, as when a shader has a race. If that is"
            f" meant, add expected/{unsteady} and a tolerance in workload.toml, or give --timing-only.",
        )
    if result["sustained"]:
        heat = Question("sustain", f"the phone's temperature{whose} with its safe limit", launches)
        stopped = sustained.failure(result["sustained"])
        yield (
            heat.failed(stopped.code, stopped.message) if stopped else heat.held("It ran for the whole time.")
        )
    if side != "A" and (ceiling := options.get("max_latency_ms")) is not None:
        held_ms = wording.budgeted_ms(latency, result["sustained"])
        what = f"{latency['source']} latency{whose}{' in the worst window' if result['sustained'] else ''}"
        budget = Question("budget", f"the {what} with --max-latency", launches)
        if held_ms > ceiling:
            yield budget.failed(
                "too-slow", f"The {what}, {held_ms:.4g} ms, is over --max-latency {ceiling:g}."
            )
        elif left_out := session.sides[position].left_out:
            said = f"--max-latency is for the whole model, and the {what} leaves out {wording.left_out(left_out)}."
            yield budget.not_made(partial.CODE, f"{said} {partial.CURE}")
        else:
            yield budget.held(f"The {what}, {held_ms:.4g} ms, is within --max-latency {ceiling:g}.")
    if error := result["cycles_error"]:
        capture = Question("capture", f"the capture{whose} with the workload's graphs", "a capturing launch")
        yield capture.not_made(error["code"], error["message"], error["kind"])
    if options.get("mlia") and result["cycles"] and result["cycles"]["confirmation"] == "unconfirmed":
        said = " ".join(
            [f"--mlia is set, but the cycles{whose} are not confirmed.", *result["cycles"]["notes"]]
        )
        yield Question("mlia", f"the cycles{whose} with MLIA's", "a capture").not_made(
            "unconfirmed", said, "lab"
        )


def _outputs(session: Session, position: int, result: Measurement, whose: str) -> Check:
    outputs, options = result["outputs"], session.options
    reference = outputs.get("against", "expected/")
    compared, samples = f"the device's outputs{whose} with {reference}", "the workload's own inputs"
    question = Question(EXPECTED, compared, samples)
    if outputs["passed"]:
        return question.held(f"The outputs{whose} match {reference}.")
    if wrong := [one for one in outputs["checks"] if one["passed"] is False]:
        return question.failed(
            "wrong-output", f"Wrong output{whose}. {wrong[0]['name']}: {wrong[0]['message']}"
        )
    names = [one["name"] for one in outputs["checks"] if one["passed"] is None]
    if options.get("require_check"):
        said = f"The output{whose} is unchecked, and --require-check is set. {_cure(names)}."
        return question.failed("unchecked", said)
    is_scored = bool(names) and _scored(session, position).issuperset(names)
    need: Need = "nothing" if is_scored or options.get("timing_only") or whose else "publishing"
    said = unchecked(names, whose, publishing=need == "publishing" and "publish" in options)
    return Question(EXPECTED, compared, samples, need).not_made("unchecked", said)


def unchecked(names: Sequence[str], whose: str = "", *, publishing: bool) -> str:
    """Words the lack of expected values for these outputs."""
    lack = f"There is nothing to check the output{whose} against"
    if publishing:
        return f"{lack}, so it cannot be a baseline. {_cure(names)}, or publish it with --timing-only."
    return f"{lack}. {_cure(names)}."


def _cure(names: Sequence[str]) -> str:
    listed = ", ".join(f"expected/{name}" for name in names)
    return f"Add {listed} to the workload" if names else "Give an output a `dst`, and its value in expected/"


def _scored(session: Session, position: int) -> set[str | None]:
    """Finds each `dst` that a data set checks, by its targets, the float model or what it is fed into."""
    side = session.sides[position]
    if not evaluation.samples_may_judge(side):
        return set()
    data = evaluation.fitted(session.artifacts.blobs, side, session.workloads[position])
    scored = {
        port.dst
        for port in data.boundary.outputs
        if port.position in data.dataset.targets or f"output_{port.position}.npy" in side.float_files
    }
    return scored | {port.dst for port in data.feeds.values() if scored}


def _unsteady(result: Measurement, launched: Sequence[Launched]) -> str | None:
    """Names an unchecked output that differs between launches of equal length. Only the first launch's was read."""
    seen: dict[tuple[str, int], set[str | None]] = defaultdict(set)
    for check in result["outputs"]["checks"]:
        for one in launched if check["passed"] is None else ():
            seen[check["name"], one.launch.iterations].add(one.output_hashes.get(check["name"]))
    return next((name for (name, _), hashes in seen.items() if len(hashes) > 1), None)
