"""Holds scores against their bounds, and one side's against the other's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nxlab.documents import quality_wording
from nxlab.documents.jobs import MetricVerdict, RunDevice
from nxlab.documents.metrics import LEAST_EFFECTS, ONE_EXAMPLE
from nxlab.documents.quality import LOWER_IS_BETTER, Quality, Score
from nxlab.documents.requests import Options
from nxlab.errors import Fault, LabError
from nxlab.measurements.quality import choice
from nxlab.measurements.quality.choice import Asked, Output
from nxlab.stats import paired_scores
from nxlab.store.records import Side
from nxlab.workloads.arrays import Values

MIN_COSINE = 0.9
_CAUSES = (
    "calibration-misfit",
    "calibrated-on-example",
    "poor-quantisation",
)  # the export's, likeliest first


def broken_gate(
    quality: Quality | None, outputs: Sequence[Output], options: Options, side: Side, of: str
) -> LabError | None:
    scores = (
        {Asked(one["output"], one["name"], one["against"]): one for one in quality["scores"]}
        if quality
        else {}
    )
    broken = []
    for gate in choice.gates_of(options):
        for asked in choice.gated(gate, outputs, quality["samples"] if quality else 1):
            bound = f"{'at least' if gate.is_floor else 'at most'} {gate.bound:g}"
            if quality is None or asked not in scores:
                broken.append(
                    f"{asked.name} of output {asked.output} could not be taken, and must be {bound}"
                )
            elif not gate.holds(scores[asked]["value"]):
                broken.append(f"{_said(scores[asked], quality)}, and must be {bound}")
    return _failure(f"--require-score is not met{of}: {'; '.join(broken)}.", side) if broken else None


def far_from_float(
    quality: Quality | None, outputs: Sequence[Output], options: Options, side: Side, of: str
) -> LabError | None:
    """For --require-check, of a quantised model. A gate's floor takes its place, output by output."""
    if quality is None:
        return None
    excused = {
        asked.output
        for gate in choice.gates_of(options)
        if gate.is_floor and gate.named.name == "cosine" and gate.named.against != "target"
        for asked in choice.gated(gate, outputs, quality["samples"])
    }
    poor = [
        _said(one, quality)
        for one in quality["scores"]
        if (one["name"], one["against"]) == ("cosine", "float")
        and one["value"] < MIN_COSINE
        and one["output"] not in excused
    ]
    message = (
        f"Quantising has changed the model{of}: {'; '.join(poor)}, and --require-check needs {MIN_COSINE}"
    )
    return _failure(f"{message} (--require-score 'cosine>=X' sets another).", side) if poor else None


def _said(score: Score, quality: Quality) -> str:
    return f"{quality_wording.title(score, quality)} is {score['value']:.6g}"


def _failure(message: str, side: Side) -> LabError:
    return LabError(Fault.WORKLOAD, "low-score", message + cause(side))


def cause(side: Side) -> str:
    """What the export said of its calibration, as the end of a message."""
    warnings = side.export["warnings"] if side.export else []
    found = (one["message"] for code in _CAUSES for one in warnings if one["code"] == code)
    return next((f" {message}" for message in found), "")


def compared(
    a: Mapping[Asked, Values],
    b: Mapping[Asked, Values],
    device: RunDevice,
    *,
    is_example: bool,
    is_sequence: bool,
    are_identical: bool,
) -> Iterator[MetricVerdict]:
    """A row for each score that both have: against the targets if it can be, else against the float model."""
    shared = [asked for asked in b if asked in a]
    for asked in shared:
        if asked.against == "float" and Asked(asked.output, asked.name, "target") in shared:
            continue
        least = LEAST_EFFECTS[asked.against][asked.name] * (ONE_EXAMPLE if is_example else 1)
        is_share = asked.name in ("top1", "top5") and not are_identical
        difference = paired_scores.judge(
            a[asked].tolist(),
            b[asked].tolist(),
            least,
            lower_is_better=asked.name in LOWER_IS_BETTER,
            is_share=is_share,
            is_sequence=is_sequence,
        )
        is_one_guess = is_share and not is_example and len(a[asked]) == 1
        first, second = float(np.mean(a[asked])), float(np.mean(b[asked]))
        ends = [difference.low, difference.high]
        yield {
            "device_model": device["model"],
            "virtual": device["virtual"],
            "metric": asked.name,
            "verdict": "inconclusive" if is_one_guess else difference.verdict,
            "ratio": second / first if first > 0 else None,
            "interval": [1 + end / first if end is not None and first > 0 else None for end in ends],
            "a": first,
            "b": second,
            "launches": len(a[asked]),
            "samples": [[], []],
            "output": asked.output,
            "against": asked.against,
            "difference": difference.mean,
            "difference_interval": ends,
            "least_effect": least,
        }
