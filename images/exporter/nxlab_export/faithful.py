"""Holds a program that nxlab has traced or changed to the model that it came from.

The lowering check takes its bounds from trials of the program, so it could not see a fault that is already in it.
"""

from typing import Any

from nxlab_export import checks, locations, probes, rounding, torch_rounding
from nxlab_export.answer import Array
from nxlab_export.delegation import user_outputs
from nxlab_export.failures import RefusalError
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs, as_row

_LEAST_ERROR = 2e-7  # ONNX Runtime's sigmoid and tanh are that far off, however small their result
CURE = "Write that layer in another way, or submit the model in another format."


def require(source: Source, entry: str, earlier: Source | None = None) -> None:
    """Checks the example and, where there is an `earlier` form of the program to run it, noise."""
    trials = [(source.example, source.outputs)]
    if earlier and earlier is not source:
        trials += probes.noise(earlier, {})
    rounder = torch_rounding.Rounder(source.program)
    for given, outputs in trials:
        rights = {at: one for at, one in enumerate(as_row(outputs)) if one is not None}
        if found := first_gap(source.program, rounder, given, rights, is_quantised=source.quantised):
            at, how = found
            layer, _ = locations.origin_of(user_outputs(source.program)[at])
            said = f"In the form that nxlab traced and rewrote, output {at} of {entry} {how}"
            raise RefusalError("workload", "translation-differs", f"{said} It is made by {layer}. {CURE}")


def first_gap(
    program: Any,
    rounder: torch_rounding.Rounder,
    given: Inputs,
    rights: dict[int, Array],
    *,
    is_quantised: bool,
) -> tuple[int, str] | None:
    """Finds the first output that rounding does not explain, and says how it differs. `rights` are by position."""

    def run(trial: int | None) -> list[Array]:
        row = as_row(rounder.outputs(given, trial))
        return [one for at, one in enumerate(row) if at in rights and one is not None]

    ours, units = run(None), []
    for (position, right), got in zip(rights.items(), ours, strict=True):
        if right.shape != got.shape:
            return position, f"has the shape {list(got.shape)}, where the original has {list(right.shape)}."
        step = torch_rounding.step_of(program, position, got) if is_quantised else None
        is_scaled = is_quantised and got.itemsize <= 2 and got.dtype != bool
        unit = rounding.unit_of(got, step, is_quantised=is_scaled)
        units.append(unit and max(unit, _LEAST_ERROR))
    if (at := rounding.unexplained(ours, list(rights.values()), units, run)) is None:
        return None
    position = list(rights)[at]
    return (
        position,
        f"differs from the original by up to {checks.errors_of(rights[position], ours[at]).max():.3g}.",
    )
