"""Makes the inputs on which a lowered PyTorch program is held to its original."""

import contextlib
from collections.abc import Callable
from typing import Any

from nxlab_export import checks, lowering, rounding, torch_rounding
from nxlab_export.answer import Array
from nxlab_export.delegation import Port
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs, as_row


def stored(ports: list[Port], values: list[Any]) -> list[Array]:
    return [port.stored(values[port.tensor.position]) for port in ports]


def of(
    source: Source,
    program: Any,
    ports: tuple[list[Port], list[Port]],
    expected: list[Array],
    run: Callable[[list[Any]], list[Array]] | None,
) -> list[lowering.Probe]:
    """Gives the example, and noise, which shows what a smooth or a blank example would hide.

    `run` takes the model's inputs, and runs what was lowered on ExecuTorch's runtime.
    """
    rounder, (takes, gives) = torch_rounding.Rounder(program), ports

    def probe(name: str, inputs: Inputs, right: list[Array]) -> lowering.Probe:
        return lowering.Probe(
            name,
            stored(takes, inputs.leaves),
            right,
            [
                None
                if source.precision == "fp32"
                else torch_rounding.step_of(program, port.tensor.position, array)
                for port, array in zip(gives, right, strict=True)
            ],
            lambda trial: stored(gives, rounder.outputs(inputs, trial)),
            lambda trial: rounder.layers(inputs, trial),
            (lambda: run(inputs.leaves)) if run else None,
            torch_rounding.INT16_UNIT,
        )

    probes = [probe("the example input", source.example, expected)]
    ranges = {port.tensor.position: ends for port in takes if (ends := port.quantised_range)}
    return probes + [
        probe("noise", inputs, stored(gives, rounder.outputs(inputs, None)))
        for inputs, _ in noise(source, ranges)
    ]


def noise(source: Source, ranges: dict[int, tuple[float, float]]) -> list[tuple[Inputs, list[Any]]]:
    """Gives the wildest noise that the model takes, with its outputs, or nothing if it takes none."""
    exact, ranges = (
        source.program.module(check_guards=False),
        dict.fromkeys(source.bytes, (0.0, 255.0)) | ranges,
    )
    for inputs in map(source.example.with_row, rounding.noises(as_row(source.example.leaves), ranges)):
        # The model may make indexes of its inputs, or take their logarithm.
        with contextlib.suppress(RuntimeError, IndexError):
            if checks.are_finite(as_row(outputs := inputs.through(exact))):
                return [(inputs, outputs)]
    return []
