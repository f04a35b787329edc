"""Quantises a PyTorch program with PT2E, and reports what that lost."""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from nxlab_export import calibration, losses, samples
from nxlab_export.answer import Made, Request, stage
from nxlab_export.failures import bad_model
from nxlab_export.pytorch_source import Source

_SUSPECT_COSINE = 0.99
_DATA_SAMPLES = 16
# The least scale. ExecuTorch's default for int16, 2**-12, would give values within ±1 only 13 of their bits.
_INT16_EPSILON = 2**-16


def quantise(source: Source, spec: Any, request: Request, made: Made) -> tuple[Any, Callable[[], None]]:
    """The module with quantise and dequantise operators, and a function that reports what they lose."""
    from executorch.backends.arm.quantizer import VgfQuantizer, arm_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    stage(f"Quantising to {source.precision}")
    config = arm_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    if source.precision == "int16":
        config = arm_quantizer.get_symmetric_a16w8_quantization_config(
            is_per_channel=True, epsilon=_INT16_EPSILON
        )
    data = calibration.of_upload(request, "dataset", source)
    given = calibration.of_upload(request, "calibration", source)
    if not given and source.calibration:
        given = calibration.of_function(
            source.calibration, f"calibration() in {request.entry}", source.example
        )
    chosen = given or data
    # With its guards, the module holds a call that the quantiser's passes refuse.
    observed = prepare_pt2e(source.program.module(check_guards=False), VgfQuantizer(spec).set_global(config))
    made.calibration_samples = 0
    for sample in chosen.each() if chosen else [source.example]:
        sample.through(observed)
        made.calibration_samples += 1
    made.calibrated_on = chosen.name if chosen else "the example input"
    if not made.calibration_samples:
        raise bad_model(f"{made.calibrated_on} yielded nothing. Yield input tuples, or remove it.")
    samples.warn_of_source(made, "calibration" if given else "dataset" if data else None, source.precision)
    # With its weights still float, any one layer can be quantised alone.
    unfolded = convert_pt2e(copy.deepcopy(observed), fold_quantize=False)
    return convert_pt2e(observed), partial(_report_losses, unfolded, source, given, data, made)


def _report_losses(
    unfolded: Any,
    source: Source,
    given: calibration.Samples | None,
    data: calibration.Samples | None,
    made: Made,
) -> None:
    stage("Finding the layers that lose the most")
    held = list(itertools.islice(data.each(), _DATA_SAMPLES)) if data else []
    survey = losses.Survey(unfolded, held or [source.example], source.input_names)
    made.lost_in = survey.worst_layers()
    # An example may be any noise, so it speaks against the calibration only if the outputs suffer.
    if given and (held or survey.cosine < _SUSPECT_COSINE):
        for misfit in survey.misfits(data.name if data and held else "the example input"):
            made.warn(
                "calibration-misfit",
                f"THE CALIBRATION DOES NOT FIT THE DATA: {given.name} {misfit} Calibrate on inputs that are"
                " scaled and normalised as the real ones are.",
            )
