"""Holds outputs against their floors, scores against their bounds, and one side's against the other's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nxlab.documents.checks import QUALITY, Check, Question
from nxlab.documents.export import NX_BACKENDS
from nxlab.documents.jobs import MetricVerdict, RunDevice
from nxlab.documents.results import IN_DECIBELS, LOWER_IS_BETTER, Against, Quality
from nxlab.quality import choice, floors
from nxlab.quality.choice import Asked, Gate, Output
from nxlab.quality.floors import Found, Watch
from nxlab.quality.scores import MAX_DB, mean
from nxlab.readings import LEAST_EFFECTS, ONE_EXAMPLE
from nxlab.report import wording
from nxlab.spec.options import Options
from nxlab.stats import paired_scores
from nxlab.store.records import Side
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_CAUSES = (
    "calibration-misfit",
    "calibrated-on-example",
    "poor-quantisation",
)  # the export's, likeliest first
_LOW = "low-score"
_NAMED_OUTPUTS = 4


@dataclass(frozen=True)
class Judge:
    """Makes the checks of one side's quality."""

    side: Side
    options: Options
    outputs: Sequence[Output]
    samples: int
    on: str  # the samples, in words
    of: str = ""  # " of B" in a comparison

    def gates(self, quality: Quality | None) -> list[Check]:
        scores = (
            {Asked(one["output"], one["name"], one["against"]): one for one in quality["scores"]}
            if quality
            else {}
        )
        met, broken = list[str](), list[str]()
        for gate, asked in self._gated():
            bound = f"must be {'at least' if gate.is_floor else 'at most'} {gate.bound:g}"
            if quality is None or asked not in scores:
                broken.append(
                    f"{asked.name} of output {asked.output} could not be taken on samples that did not"
                    f" calibrate, and {bound}"
                )
                continue
            said = (
                f"{wording.score_title(scores[asked], quality)} is {scores[asked]['value']:.6g}, and {bound}"
            )
            (met if gate.holds(scores[asked]["value"]) else broken).append(said)
        question = Question(QUALITY, "the scores with the bounds of --require-score", self.on)
        if broken:
            said = f"--require-score is not met{self.of and ' by B'}: {'; '.join(broken)}."
            return [question.failed(_LOW, said + cause(self.side) + self._to_try)]
        return (
            [question.held(f"The scores meet their bounds. On {self.on}, {'; '.join(met)}.")] if met else []
        )

    def is_bounded(self, position: int, against: Against = "float", *, by_name: bool = False) -> bool:
        """Says whether the user's own bound replaces an output's floor. One on the targets replaces both kinds."""
        return any(
            asked.output == position
            and asked.against in (against, "target")
            and gate.is_floor != (asked.name in LOWER_IS_BETTER)
            and (gate.named.output is not None or not by_name)
            for gate, asked in self._gated()
        )

    def _gated(self) -> Iterator[tuple[Gate, Asked]]:
        for gate in choice.gates_of(self.options):
            yield from ((gate, asked) for asked in choice.gated(gate, self.outputs, self.samples))

    def against_float(self, watches: Sequence[Watch], *, is_example: bool = False) -> list[Check]:
        question = Question(QUALITY, "each output and channel on the device with the float model's", self.on)
        found = [
            (port, one)
            for watch in watches
            for port in [watch.output.port]
            for one in watch.against_float(is_joined=bool(self._joined_at(port)), is_example=is_example)
            # No score sees a lost channel, so a bound that is meant for the whole model does not excuse one.
            if not self.is_bounded(port.position, by_name=one.subject == "channels")
        ]
        if failed := [(port, one) for port, one in found if one.holds is False]:
            cure = self._float_cure(failed, is_example)
            return [
                question.failed(
                    _LOW, f"Quantising has changed the model{self.of}. {self._said(failed)} {cure}"
                )
            ]
        if held := [(port, one) for port, one in found if one.holds]:
            return [question.held(f"Quality holds against the float model. {self._said(held)}")]
        return []

    def _float_cure(self, failed: Sequence[tuple[Port, Found]], is_example: bool) -> str:
        lost = [port for port, one in failed if one.subject == "channels"]
        port = lost[0] if lost else failed[0][0]
        if lost:
            place = self._joined_at(port)
            joins = f"The concatenation at {place} gives" if place else "An output gives"
            cure = (
                f"{joins} all its values one scale, and the large ones leave the small ones no steps. Return them"
                " as separate outputs, or bring them to one range."
            )
        else:
            cure = cause(self.side).strip() or self._usual_cure
        if is_example:
            cure += " If the example input is unlike the real ones, replace it or give a --dataset."
        cure += f" To accept the loss, give a bound such as --require-score 'cosine:{port.position}>=X'."
        return cure + self._to_try

    @property
    def _usual_cure(self) -> str:
        wider = "int16" if self.side.backend in NX_BACKENDS else "fp32"
        return f"Calibrate on inputs like the real ones{'' if self._to_try else f', or try --precision {wider}'}."

    @property
    def _to_try(self) -> str:
        option = wording.option_to_try(self.side.export)
        return f" To lose less, try {option}." if option else ""

    def _joined_at(self, port: Port) -> str | None:
        tensors = self.side.export["outputs"] if self.side.export else []
        return next((one.get("joined_at") for one in tensors if one["uid"] == port.uid), None)

    def against_targets(self, watches: Sequence[Watch]) -> list[Check]:
        question = Question(
            QUALITY, "the outputs with their targets, beside the best constant answer", self.on
        )
        found = [
            (watch.output.port, one)
            for watch in watches
            if not self.is_bounded(watch.output.port.position, "target")
            for one in watch.against_targets()
        ]
        bound = "a bound on a score against the targets, such as --require-score 'NAME@target>=X'"
        if under := [(port, one) for port, one in found if one.subject == "under-float"]:
            cure = cause(self.side) or f" {self._usual_cure}"
            said = f"The score{self.of} is far under the float model's. {self._said(under)}{cure}"
            return [question.failed(_LOW, f"{said} To accept the loss, give {bound}.{self._to_try}")]
        if failed := [(port, one) for port, one in found if one.holds is False]:
            said = f"The model{self.of} does not clearly beat a constant answer. {self._said(failed)}"
            cure = "Check its weights, its preprocessing, and that each target belongs to its input."
            return [question.failed(_LOW, f"{said} {cure} If it is meant to be so weak, give {bound}.")]
        if unknown := [(port, one) for port, one in found if one.holds is None]:
            said = (
                f"These samples cannot tell the model{self.of} from a constant answer. {self._said(unknown)}"
            )
            return [
                question.not_made(
                    "weak-samples", f"{said} Give more samples, with differing targets, or {bound}."
                )
            ]
        return [question.held(f"Quality holds against the targets. {self._said(found)}")] if found else []

    def ignored_input(self, watches: Sequence[Watch], inputs_differ: bool) -> list[Check]:
        """A dead model is as dead in float, so it agrees with itself. One class for a few samples may be right."""
        is_dead = all(
            watch.is_constant and not self.is_bounded(watch.output.port.position) for watch in watches
        )
        if not is_dead or all(watch.output.port.holds_classes for watch in watches) or not inputs_differ:
            return []
        said = (
            f"The model{self.of} ignores its input. Every output is the same for all of {self.on}. Check its"
            f" weights, its preprocessing and its calibration.{cause(self.side)}"
        )
        return [
            Question(QUALITY, "the outputs for different inputs with each other", self.on).failed(_LOW, said)
        ]

    def recorded(self, cosines: Mapping[int, float]) -> list[Check]:
        """An export's folder keeps only a cosine, which can show a ruined model but not a sound one."""
        poor = [
            f"the cosine of output {position} against the float model is {cosine:.6g}"
            for position, cosine in cosines.items()
            if cosine < floors.LEAST_COSINE and not self.is_bounded(position)
        ]
        said = (
            f"Quantising has changed the model{self.of}. In its export, {'; '.join(poor)}, and the floor is"
            f" {floors.LEAST_COSINE}. Calibrate on inputs like the real ones, or set another with"
            " --require-score 'cosine>=X'."
        )
        question = Question(QUALITY, "the quantised model's outputs with the float model's", self.on)
        return [question.failed(_LOW, said)] if poor else []

    def _said(self, found: Sequence[tuple[Port, Found]]) -> str:
        said = [f"{port} {one.text}" for port, one in found[:_NAMED_OUTPUTS]]
        more = [f"{len(found) - _NAMED_OUTPUTS} more are alike"] * (len(found) > _NAMED_OUTPUTS)
        return f"On {self.on}, {'; '.join(said + more)}."


def further_from_targets(a: Sequence[Watch], b: Sequence[Watch]) -> str:
    """Words where B's outputs are clearly worse than A's. It is empty if they are nowhere."""
    theirs = {watch.output.port.position: watch for watch in a}
    return "; ".join(
        f"{watch.output.port} {worse}"
        for watch in b
        if (other := theirs.get(watch.output.port.position)) and (worse := watch.worse_than(other))
    )


def cause(side: Side) -> str:
    """Returns what the export said of its calibration, as the end of a message."""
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
    """Yields a row for each score that both have, against the targets if it can be, else against the float model."""
    shared = [asked for asked in b if asked in a]
    for asked in shared:
        if asked.against == "float" and Asked(asked.output, asked.name, "target") in shared:
            continue
        least = LEAST_EFFECTS[asked.against][asked.name] * (ONE_EXAMPLE if is_example else 1)
        is_share = asked.name in ("top1", "top5") and not are_identical
        # Frames that both sides got exactly right, such as black ones, would dilute the difference.
        told = (a[asked] < MAX_DB) | (b[asked] < MAX_DB)
        pair = [
            side[asked][told] if asked.name in IN_DECIBELS and told.any() else side[asked] for side in (a, b)
        ]
        difference = paired_scores.judge(
            pair[0].tolist(),
            pair[1].tolist(),
            least,
            lower_is_better=asked.name in LOWER_IS_BETTER,
            is_share=is_share,
            is_sequence=is_sequence,
        )
        is_one_guess = is_share and not is_example and len(a[asked]) == 1
        first, second = mean(asked.name, a[asked]), mean(asked.name, b[asked])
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
