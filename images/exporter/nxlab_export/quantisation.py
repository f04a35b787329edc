"""Quantises a PyTorch program with PT2E, and reports what that lost."""

import copy
import itertools
from typing import Any

from nxlab_export import calibration, checks, losses
from nxlab_export.answer import OUT, Made, Request, Tensor, save, stage
from nxlab_export.failures import bad_model
from nxlab_export.pytorch_source import Source

_POOR_COSINE = 0.95
_SUSPECT_COSINE = 0.99
_DATA_SAMPLES = 16
# The least scale. ExecuTorch's default for int16, 2**-12, would give values within ±1 only 13 of their bits.
_INT16_EPSILON = 2**-16


def quantise(source: Source, spec: Any, request: Request, made: Made) -> Any:
    """The module with quantise and dequantise operators."""
    from executorch.backends.arm.quantizer import VgfQuantizer, arm_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    stage(f"Quantising to {source.precision}")
    config = arm_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    if source.precision == "int16":
        config = arm_quantizer.get_symmetric_a16w8_quantization_config(
            is_per_channel=True, epsilon=_INT16_EPSILON
        )
    plain, names = source.program.module(check_guards=False), source.input_names
    data = calibration.of_upload(request, "dataset", source.example, plain, names)
    given = calibration.of_upload(request, "calibration", source.example, plain, names)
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
    if not chosen:
        made.warn(
            "calibrated-on-example",
            f"CALIBRATED ON THE EXAMPLE INPUT ALONE: the {source.precision} ranges fit that one input, so this"
            " export is good for timing and not for accuracy. Give real inputs with --calibration PATH or, in a"
            " .py model, a calibration().",
        )
    elif not given:
        made.warn(
            "calibrated-on-dataset",
            f"Calibrated on {chosen.name}, which is also scored, so its scores may be a little high. Give"
            " other samples with --calibration PATH.",
        )
    # With its weights still float, any one layer can be quantised alone.
    unfolded = convert_pt2e(copy.deepcopy(observed), fold_quantize=False)
    module = convert_pt2e(observed)

    stage("Finding the layers that lose the most")
    held = list(itertools.islice(data.each(), _DATA_SAMPLES)) if data else []
    survey = losses.Survey(unfolded, held or [source.example], names)
    made.lost_in = survey.worst_layers()
    # An example may be any noise, so it speaks against the calibration only if the outputs suffer.
    if given and (held or survey.cosine < _SUSPECT_COSINE):
        for misfit in survey.misfits(data.name if data and held else "the example input"):
            made.warn(
                "calibration-misfit",
                f"THE CALIBRATION DOES NOT FIT THE DATA: {given.name} {misfit} Calibrate on inputs that are"
                " scaled and normalised as the real ones are.",
            )
    return module


def compare_with_float(made: Made, tensors: list[Tensor], exact: list[Any], rounded: list[Any]) -> None:
    made.against_float = []
    save(OUT / "float", tensors, [exact[tensor.position].numpy() for tensor in tensors])
    for tensor in tensors:
        gap = checks.difference(tensor.uid, exact[tensor.position].numpy(), rounded[tensor.position].numpy())
        made.against_float.append(gap)
        if gap.cosine is not None and gap.cosine < _POOR_COSINE:
            message = (
                f"In {made.precision}, {tensor.uid} is far from the float model's (cosine {gap.cosine:.3f})."
            )
            made.warn("poor-quantisation", f"{message} {_cause(made)}")


def _cause(made: Made) -> str:
    if any(warning["code"] == "calibration-misfit" for warning in made.warnings):
        return f"The cause is its calibration: {made.calibrated_on} does not fit the data."
    worst = f"Most is lost in {made.lost_in[0]['layer']}. " if made.lost_in else ""
    wider = ", or try --precision int16" if made.precision == "int8" else ""
    return f"{worst}Check that the calibration covers the example input{wider}."
