"""Quantises a float .tflite with LiteRT's own calibrator."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as wrapper

from nxlab_export import litert_model, samples
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.failures import RefusalError, bad_model


def quantise(
    path: Path, precision: str, example: list[Array], fed: Mapping[int, int], request: Request, made: Made
) -> None:
    """Rewrites the file, with integer inputs and outputs."""
    stage(f"Quantising to {precision}")
    if "entry" in request.samples.get("calibration", {}):
        raise bad_model(
            f"For {request.entry}, give --calibration an .npz or a folder: its toolchain has no PyTorch."
        )
    role = next((role for role, told in request.samples.items() if "entry" not in told), None)
    told: dict[str, Any] = request.samples[role] if role else {"name": "seeded noise", "images": []}
    made.calibration_samples, made.calibrated_on = 0, told["name"]
    integers, bias = np.dtype(precision).num, np.dtype("int32" if precision == "int8" else "int64").num
    content = path.read_bytes()  # the calibrator points into it, and keeps no reference
    try:
        calibrator = wrapper.CalibrationWrapper(content, [], [])
        calibrator.Prepare()
        for inputs in _inputs(path, role, told, example, fed) if role else [example]:
            calibrator.FeedTensor(inputs)
            made.calibration_samples += 1
        # No float operators, and weights by channel.
        path.write_bytes(calibrator.QuantizeModel(integers, integers, False, integers, bias, False, False))
    except (RuntimeError, ValueError) as error:
        message = f"LiteRT cannot quantise {request.entry}: {str(error).strip()[:600]} Use --precision fp32."
        raise RefusalError("workload", "quantisation-failed", message) from error
    samples.warn_of_source(made, role, precision)


def _inputs(
    path: Path, role: str, told: Mapping[str, Any], example: list[Array], fed: Mapping[int, int]
) -> Iterator[list[Array]]:
    """A sequence gets the state that the float model carries."""
    runtime = litert_model.FloatRuntime(path) if fed else None
    state = {position: np.zeros_like(example[position]) for position in fed}
    for number, row in enumerate(samples.rows(role, told)):
        values = {**row, **state} if number else {**state, **row}
        fitted = samples.fitted(values, example, f"sample {number} of {told['name']}", told["images"])
        yield (inputs := [array for array in fitted if array is not None])
        outputs = runtime.run(inputs) if runtime else []
        state = {sink: outputs[origin] for sink, origin in fed.items()}
