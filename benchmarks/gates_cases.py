"""The edits that benchmarks/gates.py makes to the models in gates_models/, as a pull request would."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

MODELS = Path(__file__).with_name("gates_models")
HARMLESS = "harmless"


@dataclass(frozen=True)
class Model:
    file: str
    edits: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()


_WITHOUT_DATASET = {"def dataset()": "def unused()"}
BASELINES = {
    "classifier": Model("classifier"),
    "upscaler": Model("upscaler"),
    "recurrent": Model("recurrent", options=("--feed", "1=history")),
    "detector": Model("detector"),
    # With no targets, only the model that it replaces can show that a change is wrong.
    "bare-upscaler": Model("upscaler", _WITHOUT_DATASET),
    # Its boxes are small enough to share a scale with its scores, but they still decide its cosine.
    "joined-detector": Model(
        "detector",
        {
            "PIXELS = 320": "PIXELS = 12",
            "return boxes, scores": "return torch.cat([boxes, scores], 1)",
            "list(zip(boxes, scores, strict=True))": "torch.cat([boxes, scores], 1)",
        },
    ),
}


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    baseline: str
    edits: Mapping[str, str]  # each text, and what replaces it


def _on_weights(line: str) -> dict[str, str]:
    return {'.pt")))\n': f'.pt")))\n    with torch.no_grad():\n        {line}\n'}


def _on_input(value: str) -> dict[str, str]:
    return {"self.first(image)": f"self.first({value})"}


def _on_calibration(value: str) -> dict[str, str]:
    return {"samples(24, seed=2)[0]": f"({value.replace('X', 'samples(24, seed=2)[0]')})"}


def _on_dataset(line: str) -> dict[str, str]:
    return {"    yield from zip(inputs": f"    {line}\n    yield from zip(inputs"}


_LOST = {"model.load_state_dict(": "dict("}
_SHUFFLED = _on_dataset("targets = targets[torch.randperm(len(targets))]")
_COMMENTED = {"class Net(": "# It is small, so that it exports quickly.\nclass Net("}
_OTHER_EXAMPLE = {"samples(1, seed=1)": "samples(1, seed=9)"}
_REORDERED_CHANNELS = _on_weights(
    "model.first.weight.copy_(model.first.weight.flip(0)); model.first.bias.copy_(model.first.bias.flip(0));"
    " model.last.weight.copy_(model.last.weight.flip(1))"
)

CASES = [
    Case("lost-weights", "weights", "classifier", _LOST),
    Case("lost-weights-no-targets", "weights", "bare-upscaler", _LOST),
    Case("zero-layer", "weights", "upscaler", _on_weights("model.first.weight.zero_()")),
    Case("nan-weight", "weights", "detector", _on_weights("model.last.bias[0] = float('nan')")),
    Case(
        "noisy-weights",
        "weights",
        "upscaler",
        _on_weights("model.last.weight.mul_(1 + 0.2 * torch.randn(12, 12, 1, 1))"),
    ),
    Case("lost-bias", "weights", "detector", _on_weights("model.last.bias.zero_()")),
    Case("lost-memory", "weights", "recurrent", _on_weights("model.recall.weight.zero_()")),
    Case("lost-class", "weights", "joined-detector", _on_weights("model.last.weight[2] = 0")),
    Case("bgr", "preprocessing", "classifier", _on_input("torch.cat(image.split(1, 1)[::-1], 1)")),
    Case("unnormalised", "preprocessing", "classifier", {"(image - 0.25) * 4": "image / 4"}),
    Case("darkened-no-targets", "preprocessing", "bare-upscaler", _on_input("image * 0.9")),
    Case("normalised-twice", "preprocessing", "recurrent", _on_input("image * 2 - 1")),
    Case("scaled-boxes", "preprocessing", "detector", {"flatten(2) * PIXELS": "flatten(2) * PIXELS * 1.25"}),
    Case("transposed-input", "layout", "classifier", _on_input("image.transpose(2, 3)")),
    Case(
        "transposed-kernel",
        "layout",
        "upscaler",
        _on_weights("model.first.weight.copy_(model.first.weight.mT.clone())"),
    ),
    Case(
        "reshape-for-shuffle",
        "layout",
        "upscaler",
        {"nn.functional.pixel_shuffle(self.last(features), 2)": "self.last(features).reshape(1, 3, 16, 16)"},
    ),
    Case(
        "cells-by-column",
        "layout",
        "detector",
        {"self.last(image).sigmoid()": "self.last(image).sigmoid().mT"},
    ),
    Case("joined-outputs", "layout", "joined-detector", {"PIXELS = 12": "PIXELS = 640"}),
    Case("swapped-outputs", "output order", "detector", {"return boxes, scores": "return scores, boxes"}),
    Case(
        "stale-history",
        "output order",
        "recurrent",
        {"return self.last(history), history": "return self.last(history), history * 0.5"},
    ),
    Case(
        "swapped-classes",
        "output order",
        "classifier",
        _on_weights("[one.copy_(one[[1, 0, 2, 3, 4, 5]]) for one in model.last.parameters()]"),
    ),
    Case("calibrated-on-bytes", "calibration", "upscaler", _on_calibration("X * 255")),
    Case("calibrated-on-bytes-no-targets", "calibration", "bare-upscaler", _on_calibration("X * 255")),
    Case("calibrated-too-dark-no-targets", "calibration", "bare-upscaler", _on_calibration("X * 0.6")),
    Case("calibrated-on-zeros", "calibration", "classifier", _on_calibration("X * 0")),
    Case(
        "calibrated-without-history",
        "calibration",
        "recurrent",
        {"history = model(image, history)[1].detach()": "pass"},
    ),
    Case("dataset-raises", "data set", "classifier", _on_dataset("raise FileNotFoundError('val.npz')")),
    Case("dataset-removed", "data set", "upscaler", _WITHOUT_DATASET),
    Case("dataset-cut-short", "data set", "classifier", {"samples(96, seed=3)": "samples(12, seed=3)"}),
    Case(
        "one-sample-repeated",
        "data set",
        "upscaler",
        _on_dataset("inputs, targets = inputs[[0] * 16], targets[[0] * 16]"),
    ),
    Case(
        "targets-dropped",
        "data set",
        "upscaler",
        {"yield from zip(inputs, targets, strict=True)": "yield from inputs"},
    ),
    Case("every-label-wrong", "labels", "classifier", _on_dataset("targets = (targets + 1) % 6")),
    Case("some-labels-wrong", "labels", "classifier", _on_dataset("targets[::10] = (targets[::10] + 1) % 6")),
    Case("shuffled-targets", "labels", "upscaler", _SHUFFLED),
    Case("targets-a-frame-late", "labels", "recurrent", _on_dataset("targets = targets.roll(1, 0)")),
    Case("comment", HARMLESS, "recurrent", _COMMENTED),
    Case("renamed-class", HARMLESS, "detector", {"Net": "Head"}),
    Case("module-for-function", HARMLESS, "upscaler", {"torch.relu(": "nn.ReLU()("}),
    Case(
        "stated-precision", HARMLESS, "joined-detector", {"class Net(": 'PRECISION = "int8"\n\n\nclass Net('}
    ),
    Case("other-example", HARMLESS, "classifier", _OTHER_EXAMPLE),
    Case("other-example-no-targets", HARMLESS, "bare-upscaler", _OTHER_EXAMPLE),
    Case("reordered-channels", HARMLESS, "classifier", _REORDERED_CHANNELS),
    Case("reordered-channels-no-targets", HARMLESS, "bare-upscaler", _REORDERED_CHANNELS),
    Case("more-calibration", HARMLESS, "classifier", {"samples(24, seed=2)": "samples(48, seed=2)"}),
    Case("reordered-calibration", HARMLESS, "detector", _on_calibration("X.flip(0)")),
    Case(
        "reordered-dataset",
        HARMLESS,
        "upscaler",
        _on_dataset("inputs, targets = inputs.flip(0), targets.flip(0)"),
    ),
    Case("larger-dataset", HARMLESS, "upscaler", {"samples(16, seed=3)": "samples(24, seed=3)"}),
]


def edited(source: str, edits: Mapping[str, str]) -> str:
    for old, new in edits.items():
        if old not in source:
            raise ValueError(f"The model has no {old!r} to replace.")
        source = source.replace(old, new)
    return source


def source_of(baseline: str, case: Case | None = None) -> str:
    model = BASELINES[baseline]
    source = edited((MODELS / f"{model.file}.py").read_text(), model.edits)
    return edited(source, case.edits) if case else source
