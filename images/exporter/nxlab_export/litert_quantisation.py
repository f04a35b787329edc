"""Quantises a float .tflite with LiteRT's own calibrator."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as wrapper

from nxlab_export import held_out, litert_model
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.failures import RefusalError, bad_model
from nxlab_export.samples import Row, Stored


def quantise(
    path: Path, precision: str, example: list[Array], fed: Mapping[int, int], request: Request, made: Made
) -> None:
    """Rewrites the file, with integer inputs and outputs."""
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
        # No float operators, and weights by channel.
        path.write_bytes(calibrator.QuantizeModel(integers, integers, False, integers, bias, False, False))
    except (RuntimeError, ValueError) as error:
        message = f"LiteRT cannot quantise {request.entry}: {str(error).strip()[:600]} Use --precision fp32."
        raise RefusalError("workload", "quantisation-failed", message) from error
