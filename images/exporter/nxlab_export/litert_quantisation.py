"""Quantises a float .tflite with LiteRT's own calibrator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as wrapper
from ai_edge_litert import schema_py_generated as schema

from nxlab_export import held_out, litert_model, litert_rewrites
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.failures import RefusalError, bad_model
from nxlab_export.samples import Row, Stored

_FLOAT = np.dtype("float32").num
_UNKNOWN_SCALE = 2**-8


def quantise(
    path: Path, precision: str, example: list[Array], fed: Mapping[int, int], request: Request, made: Made
) -> Any:
    """Rewrites the file, with integer inputs and outputs where it can, and returns its model."""
    stage(f"Quantising to {precision}")
    if code := [role for role, told in request.samples.items() if "entry" in told]:
        raise bad_model(
            f"For {request.entry}, give --{code[0]} an .npz or a folder: its toolchain has no PyTorch."
        )
    sent = {role: Stored.sent(role, request, list(example), fed) for role in request.samples}
    runtime, calibration = litert_model.FloatRuntime(path.read_bytes()), sent.get("calibration")

    def run(row: Row) -> Row:
        return list(runtime.run([one for one in row if one is not None]))

    given = held_out.Given(calibration.name, calibration.rows(run)) if calibration else None
    integers, bias = np.dtype(precision).num, np.dtype("int32" if precision == "int8" else "int64").num
    content = path.read_bytes()  # the calibrator points into it, and keeps no reference
    try:
        calibrator = wrapper.CalibrationWrapper(content, [], [])
        calibrator.Prepare()
        held_out.calibrate(
            calibrator.FeedTensor, run, list(example), given, sent.get("dataset"), made, holding=True
        )
        # An operator with no integer form stays float. Weights are quantised by channel.
        settings = True, integers, bias, False, False
        try:
            quantised = calibrator.QuantizeModel(integers, integers, *settings)
        except RuntimeError:  # such an operator is at the boundary, which then has to be float too
            quantised = calibrator.QuantizeModel(_FLOAT, _FLOAT, *settings)
    except (RuntimeError, ValueError) as error:
        message = f"LiteRT cannot quantise {request.entry}: {str(error).strip()[:600]} Use --precision fp32."
        raise RefusalError("workload", "quantisation-failed", message) from error
    model = schema.ModelT.InitFromPackedBuf(quantised)
    _scale_blanks(model)
    litert_rewrites.without_casts(model)
    litert_model.write(model, path)
    return model


def _scale_blanks(model: Any) -> None:
    """A tensor that was zero for every sample gets a scale of zero, on which LiteRT and the converter crash."""
    tensors = model.subgraphs[0].tensors
    for operator in model.subgraphs[0].operators:
        scaled = [
            tensors[at] for at in (*operator.inputs, *operator.outputs) if litert_model.is_scaled(tensors[at])
        ]
        scales = [float(one.quantization.scale[0]) for one in scaled if one.quantization.scale[0] > 0]
        for one in (one for one in scaled if not np.any(one.quantization.scale)):
            one.quantization.scale = np.full(
                len(one.quantization.scale), min(scales, default=_UNKNOWN_SCALE), "f4"
            )
