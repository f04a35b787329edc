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
from nxlab_export.litert_model import Op
from nxlab_export.samples import Row, Stored

_FLOAT = np.dtype("float32").num
_LEAST_SCALE = 1e-10
# Where each has its input, its weights and its bias.
_WEIGHTED: dict[int, tuple[int | None, int, int]] = {Op.TRANSPOSE_CONV: (2, 1, 3)}
_WEIGHTED |= dict.fromkeys((Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED), (0, 1, 2))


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
    runtime, calibration = litert_model.FloatRuntime(path), sent.get("calibration")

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
    _scale_blanks(model, schema.ModelT.InitFromPackedBuf(content))
    litert_rewrites.without_casts(model)
    litert_model.write(model, path)
    return model


def _scale_blanks(model: Any, original: Any) -> None:
    """A tensor that was zero for every sample gets an absurd scale, on which LiteRT and the converter crash."""
    graph = model.subgraphs[0]
    scales = {
        at: float(one.quantization.scale[0])
        for at, one in enumerate(graph.tensors)
        if litert_model.is_scaled(one) and model.buffers[one.buffer].data is None
    }
    blanks = [at for at, scale in scales.items() if not _LEAST_SCALE < scale < np.inf]
    usual = float(np.median([scale for at, scale in scales.items() if at not in blanks] or [2**-8]))
    for at in blanks:
        graph.tensors[at].quantization.scale = np.array([usual], "f4")
    for operator in graph.operators:
        x, weights, bias = _WEIGHTED.get(litert_model.kind_of(model, operator), (None, 0, 0))
        if x is not None and operator.inputs[x] in blanks:
            _quantise_again(
                model, original, operator.inputs[weights], operator.inputs[bias : bias + 1], usual
            )


def _quantise_again(model: Any, original: Any, weights: int, biases: Any, input_scale: float) -> None:
    """The quantiser fitted the weights and the bias to the absurd scale."""

    def real(at: int) -> Array:
        return np.asarray(original.buffers[original.subgraphs[0].tensors[at].buffer].data, "u1").view("<f4")

    scale = float(np.abs(real(weights)).max()) / 127 or 1.0
    for at, step in ((weights, scale), *((at, scale * input_scale) for at in biases if at >= 0)):
        held = model.subgraphs[0].tensors[at]
        held.quantization.scale = np.full(len(held.quantization.scale), step, "f4")
        litert_model.fill(model, held, np.round(real(at) / step).astype(litert_model.dtype_of(held)))
