"""Says what became of one export. It shares no code with the exporter, whose own check is on trial."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from generated.plans import Array, Network, Plan

_LEVELS = {"int8": 255, "int16": 4095}  # TOSA's 16-bit tables interpolate, which costs some bits
_TIMES_ROUNDING = 5
_FLOAT_ERROR = 2e-4  # of the largest magnitude
_PLACE = re.compile(r"\w at \S")
_RAW = re.compile(r"\w+(Error|Exception)\b|SIG[A-Z]{3,4}\b|Traceback|exited with")


def is_clear(message: str) -> bool:
    """A refusal has to name a layer, and may not give an exception or a signal as its reason."""
    return bool(_PLACE.search(message)) and not _RAW.search(message)


def excess(plan: Plan, network: Network, inputs: list[Array], answer: dict[str, Any], tosa: Path) -> float:
    """Gives the graph's error as a multiple of what is allowed, so a right graph has 1 at most."""
    right, worst = network.outputs(inputs), 0.0
    got = _run(plan, inputs, answer, tosa, right)
    if sorted(got) != list(range(len(right))):
        return float("inf")
    rounded = right if plan.precision == "fp32" else network.rounded(inputs, _LEVELS[plan.precision])
    for at, values in got.items():
        errors, own, peak = (
            np.abs(values - right[at]),
            np.abs(rounded[at] - right[at]),
            np.abs(right[at]).max(),
        )
        least = peak * _FLOAT_ERROR if plan.precision == "fp32" else 2 * peak / 255
        # A calibration may clip a few outliers, which the 99th percentile passes over.
        share = 100 if plan.precision == "fp32" else 99
        for measure in (lambda one: np.sqrt(np.mean(one**2)), lambda one, to=share: np.percentile(one, to)):
            ratio = measure(errors) / (_TIMES_ROUNDING * measure(own) + least + 1e-7)  # type: ignore[no-untyped-call]
            worst = max(worst, float(np.nan_to_num(ratio, nan=np.inf)))
    return worst


def _run(
    plan: Plan, inputs: list[Array], answer: dict[str, Any], tosa: Path, like: list[Array]
) -> dict[int, Array]:
    """Feeds and reads the graph as an application would, from what the export says of its tensors."""
    import tosa_reference_model

    def is_turned(tensor: dict[str, Any]) -> bool:
        return plan.route != "tflite" and tensor["layout"] == "NHWC"

    def type_of(tensor: dict[str, Any]) -> Any:
        return np.load(
            tosa.parent / ("expected" * (tensor in answer["outputs"])) / f"{tensor['uid']}.npy"
        ).dtype

    fed = []
    for tensor in answer["inputs"]:
        values, kind = inputs[tensor["position"]], type_of(tensor)
        if tensor["scale"]:
            ends = np.iinfo(kind)
            values = np.clip(np.round(values / tensor["scale"]) + tensor["zero_point"], ends.min, ends.max)
        fed.append(np.ascontiguousarray(values.transpose(0, 2, 3, 1) if is_turned(tensor) else values, kind))
    made, status = tosa_reference_model.run(tosa.read_bytes(), fed, initialize_variable_tensor_from_numpy=1)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        return {}
    got = {}
    for tensor, raw in zip(answer["outputs"], made, strict=True):
        shape = like[tensor["position"]].shape
        values = np.frombuffer(raw.tobytes(), type_of(tensor)).astype("f8")
        values = (values - tensor["zero_point"]) * tensor["scale"] if tensor["scale"] else values
        if is_turned(tensor):
            values = values.reshape([shape[axis] for axis in (0, 2, 3, 1)]).transpose(0, 3, 1, 2)
        got[tensor["position"]] = values.reshape(shape)
    return got
