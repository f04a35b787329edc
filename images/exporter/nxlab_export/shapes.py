"""Fixes a model's open dimensions with --shape."""

from collections.abc import Sequence

from nxlab_export.answer import Made, Request
from nxlab_export.failures import bad_model

Dims = Sequence[int | str]  # a text is open: the dimension's name, or "?"


def fix(request: Request, inputs: Sequence[tuple[str, Dims]], made: Made) -> list[list[int]]:
    """An open batch is 1 unless it is given. Any other must be, since its size decides the time."""
    chosen = given(request, inputs)
    sizes: dict[int | str, int | str] = {
        dim: size
        for index, shape in chosen.items()
        for dim, size in zip(inputs[index][1], shape, strict=True)
        if isinstance(dim, str) and dim != "?"
    }
    shapes, assumed = [], False
    for index, (name, dims) in enumerate(inputs):
        shape: Dims = chosen.get(index) or [sizes.get(dim, dim) for dim in dims]
        if any(isinstance(dim, str) for dim in shape[1:]):
            example = [dim if isinstance(dim, int) else 64 if axis else 1 for axis, dim in enumerate(shape)]
            named = f"input_{index}=" if inputs[1:] else ""
            raise bad_model(
                f"{name} in {request.entry} is {_shown(dims)}, which leaves more than the batch open."
                f" Choose the size to time, as in --shape {named}{','.join(map(str, example))}."
            )
        assumed |= any(isinstance(dim, str) for dim in shape)
        shapes.append([dim if isinstance(dim, int) else 1 for dim in shape])
    if assumed:
        fixed = ", ".join(map(str, shapes))
        made.warn(
            "shapes-fixed", f"The open batch of {request.entry} is 1: {fixed}. --shape chooses another."
        )
    return shapes


def given(request: Request, inputs: Sequence[tuple[str, Dims]]) -> dict[int, list[int]]:
    """What --shape says, by position."""
    listed = ", ".join(f"input_{index} ({name}) {_shown(dims)}" for index, (name, dims) in enumerate(inputs))
    opened = [index for index, (_, dims) in enumerate(inputs) if any(isinstance(dim, str) for dim in dims)]
    chosen: dict[int, list[int]] = {}
    for word, shape in request.shapes:
        meant = [index for index, (name, _) in enumerate(inputs) if word == name]
        meant = meant or [index for index in range(len(inputs)) if word in (str(index), f"input_{index}")]
        meant = meant if word else opened or list(range(len(inputs)))
        if len(meant) != 1 or meant[0] in chosen:
            raise bad_model(
                f"Name each input once, as in --shape input_0=DIMS. {request.entry} has {listed}."
            )
        name, dims = inputs[meant[0]]
        if len(dims) != len(shape) or any(
            isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=False)
        ):
            raise bad_model(
                f"--shape {shape} does not fit {name} in {request.entry}, which is {_shown(dims)}."
                " Only open dimensions can be chosen."
            )
        chosen[meant[0]] = shape
    return chosen


def _shown(dims: Dims) -> str:
    return f"[{', '.join(map(str, dims))}]"
