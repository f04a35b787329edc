"""Quantises a PyTorch program with PT2E, and reports what that lost."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from nxlab_export import aside, backend_fixes, calibration, held_out, layer_names, losses, warps
from nxlab_export.answer import Made, Request, stage
from nxlab_export.failures import users_fault
from nxlab_export.pytorch_source import Source
from nxlab_export.samples import Row, Run, Stored
from nxlab_export.torch_inputs import as_row
from nxlab_export.widths import INT16_EPSILON, Widths

_SUSPECT_COSINE = 0.99
_DATA_SAMPLES = 16


@dataclass(frozen=True)
class Calibrated:
    observed: Any  # the module, from prepare_pt2e
    widths: Widths | None  # only for the VGF backend
    stated: dict[str, str]  # the precision of each layer that --layer-precision names
    given: held_out.Given | None
    data: Stored | None
    run: Run  # the float model


def calibrated(source: Source, spec: Any, request: Request, made: Made) -> Calibrated:
    """With no `spec` for the VGF backend, the model is observed as XNNPACK needs."""
    from torchao.quantization.pt2e import ObserverBase
    from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

    stage(f"Quantising to {source.precision}")
    example, exact = source.example, source.program.module(check_guards=False)

    def run(row: Row) -> Row:
        with users_fault(f"The float model in {request.entry} failed on a sample"):
            return as_row(example.with_row(row).through(exact))

    given = calibration.given(request, source, run)
    data = calibration.data(request, source, run, is_needed=not given)
    program = warps.readied(source.program, example) if spec else source.program
    # With its guards, the module holds a call that the quantiser's passes refuse.
    # It is a copy, as they fold a product into the weights before it, in place, and the float model has those too.
    module = backend_fixes.with_clamps(copy.deepcopy(program.module(check_guards=False)))
    module = backend_fixes.with_fixed_sizes(module)
    observed = prepare_pt2e(module, _for_vgf(spec, _narrowest(source)) if spec else _for_xnnpack())
    widths = Widths(observed) if spec else None
    stated = layer_names.precisions(widths.layers, source.layer_precision, request.entry) if widths else {}
    for observer in observed.modules():
        if isinstance(observer, ObserverBase):
            _observe_in_float32(observer)
    held_out.calibrate(
        lambda row: example.with_row(row).through(observed),
        run,
        as_row(example.leaves),
        given,
        data,
        made,
        holding=all(warning["code"] != "random-weights" for warning in made.warnings),
    )
    return Calibrated(observed, widths, stated, given, data, run)


def _narrowest(source: Source) -> str:
    """A model with both widths is observed in int8, and then has some layers widened."""
    return "int8" if any(precision == "int8" for _, precision in source.layer_precision) else source.precision


def quantise(source: Source, spec: Any, request: Request, made: Made) -> tuple[Any, Callable[[], None]]:
    """Returns the module with quantise and dequantise operators, and a function that reports what they lose."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

    found = calibrated(source, spec, request, made)
    example, given, data, cures = source.example, found.given, found.data, {}
    if widths := found.widths:
        has_narrow = _narrowest(source) == "int8"
        wide = [one for one in widths.layers if found.stated.get(one, source.precision) == "int16"]
        plan = widths.plan(set(wide) if has_narrow else ())
        cures = widths.cures(plan) if has_narrow else {}
        widths.apply(plan)
        made.layer_precision = {one: own for one, own in found.stated.items() if own != source.precision}
    observed = copy.deepcopy(found.observed)

    def survey() -> tuple[list[dict[str, Any]], list[str]]:
        # With its weights still float, any one layer can be quantised alone.
        unfolded = convert_pt2e(observed, fold_quantize=False)
        rows = itertools.islice(data.rows(found.run), _DATA_SAMPLES) if data else ()
        surveyed = list(map(example.with_row, rows))
        seen = losses.Survey(unfolded, surveyed or [example], source.input_names)
        # An example may be any noise, so it speaks against the calibration only if the outputs suffer.
        is_telling = given and (surveyed or seen.cosine < _SUSPECT_COSINE)
        misfits = seen.misfits(data.name if data and surveyed else "the example input") if is_telling else ()
        return seen.worst_layers(cures), list(misfits)

    surveyed = aside.start(survey)

    def report_losses() -> None:
        stage("Finding the layers that lose the most")
        made.lost_in, misfits = surveyed()
        for misfit in misfits:
            made.warn(
                "calibration-misfit",
                f"THE CALIBRATION DOES NOT FIT THE DATA: {made.calibrated_on} {misfit} Calibrate on inputs that"
                " are scaled and normalised as the real ones are.",
            )

    return convert_pt2e(found.observed), report_losses


def _for_vgf(spec: Any, precision: str) -> Any:
    from executorch.backends.arm.quantizer import VgfQuantizer, arm_quantizer
    from executorch.backends.arm.quantizer.quantization_config import QuantizationConfig

    config = arm_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    if precision == "int16":
        config = arm_quantizer.get_symmetric_a16w8_quantization_config(
            is_per_channel=True, epsilon=INT16_EPSILON
        )
    # Arm's own configuration would fix a warp's image to the range of a sampler, ±1.
    plain = QuantizationConfig(config.input_activation, config.output_activation, None, None)
    return VgfQuantizer(spec).set_global(config).set_node_target(torch.ops.aten.grid_sampler.default, plain)


def _for_xnnpack() -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack_quantizer.XNNPACKQuantizer().set_global(config)


def _observe_in_float32(observer: Any) -> None:
    """A histogram that is counted in float16 overflows. The model still gets each value in its own type."""
    types = []

    def widen(_: Any, values: tuple[Any]) -> Any:
        types.append(values[0].dtype)
        return values[0].float() if types[-1] == torch.float16 else None

    observer.register_forward_pre_hook(widen)
    observer.register_forward_hook(lambda _, __, seen: seen.to(types.pop()))
