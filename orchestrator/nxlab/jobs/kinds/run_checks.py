"""The checks that any side's launches answer: its outputs, its heat, its budget and its capture."""

from collections.abc import Iterator

from nxlab.documents import condition_wording, wording
from nxlab.documents.checks import EXPECTED, Check, Question
from nxlab.documents.jobs import Measurement
from nxlab.documents.requests import Options
from nxlab.jobs.kinds import sustained


def of(result: Measurement, options: Options, side: str = "") -> Iterator[Check]:
    """`side` is "A" or "B" in a comparison, where only B has to keep the budget."""
    whose, latency = f" of {side}" if side else "", result["latency_ms"]
    assert latency is not None
    launches = wording.count(len(latency["samples"]), "launch")
    yield _outputs(result, options, whose)
    if result["sustained"]:
        heat = Question("sustain", f"the phone's temperature{whose} with its safe limit", launches)
        stopped = sustained.failure(result["sustained"])
        yield (
            heat.failed(stopped.code, stopped.message) if stopped else heat.held("It ran for the whole time.")
        )
    if side != "A" and (ceiling := options.get("max_latency_ms")) is not None:
        held_ms = condition_wording.budgeted_ms(latency, result["sustained"])
        what = f"{latency['source']} latency{whose}{' in the worst window' if result['sustained'] else ''}"
        budget = Question("budget", f"the {what} with --max-latency", launches)
        if held_ms > ceiling:
            yield budget.failed(
                "too-slow", f"The {what}, {held_ms:.4g} ms, is over --max-latency {ceiling:g}."
            )
        else:
            yield budget.held(f"The {what}, {held_ms:.4g} ms, is within --max-latency {ceiling:g}.")
    if error := result["cycles_error"]:
        capture = Question("capture", f"the capture{whose} with the workload's graphs", "a capturing launch")
        yield capture.not_made(error["code"], error["message"], error["kind"])


def _outputs(result: Measurement, options: Options, whose: str) -> Check:
    outputs, is_required = result["outputs"], options.get("require_check")
    reference = outputs.get("against", "expected/")
    compared, samples = f"the device's outputs{whose} with {reference}", "the workload's own inputs"
    question = Question(EXPECTED, compared, samples)
    if outputs["passed"]:
        return question.held(f"The outputs{whose} match {reference}.")
    if wrong := [one for one in outputs["checks"] if one["passed"] is False]:
        return question.failed(
            "wrong-output", f"Wrong output{whose}. {wrong[0]['name']}: {wrong[0]['message']}"
        )
    names = ", ".join(f"expected/{one['name']}" for one in outputs["checks"] if one["passed"] is None)
    cure = f"Add {names} to the workload" if names else "Give an output a `dst`, and its value in expected/"
    if is_required:
        return question.failed(
            "unchecked", f"The output{whose} is unchecked, and --require-check is set. {cure}."
        )
    question = Question(
        EXPECTED, compared, samples, "nothing" if options.get("timing_only") else "publishing"
    )
    if "publish" in options and not options.get("timing_only"):
        cure += ", or publish it with --timing-only"
    return question.not_made("unchecked", f"There is nothing to check the output{whose} against. {cure}.")
