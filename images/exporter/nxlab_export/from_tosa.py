"""A .tosa flatbuffer. Its inputs are seeded noise, and the reference model says what is right."""

import shutil
import struct

import numpy as np

from nxlab_export import checks, programs, tosa_graph
from nxlab_export.answer import OUT, TOSA, Array, Made, Request, Tensor, precision_of, save, stage
from nxlab_export.failures import bad_model


def export(request: Request) -> Made:
    shutil.copyfile(request.path, TOSA)
    with TOSA.open("rb") as stream:
        if stream.read(8)[4:] != b"TOSA":
            raise bad_model(
                f"{request.entry} is not a TOSA flatbuffer. MLIR, as text or bytecode, is not taken."
            )
    try:
        takes, gives = tosa_graph.boundary(TOSA)
    except (struct.error, AttributeError, IndexError, KeyError, TypeError) as error:
        raise bad_model(f"{request.entry} is damaged or cut short.") from error

    random = np.random.default_rng(0)
    inputs = [noise(_blank(slot, request.entry), random) for slot in takes]
    blanks = [_blank(slot, request.entry) for slot in gives]
    made = Made(
        precision=precision_of([*inputs, *blanks]),
        inputs=[Tensor(index, slot.name, index, f"input_{index}") for index, slot in enumerate(takes)],
        outputs=[Tensor(index, slot.name, index, f"output_{index}") for index, slot in enumerate(gives)],
    )
    programs.convert_to_vgf(TOSA)
    save(OUT, made.inputs, inputs)
    stage("Computing expected outputs on the TOSA reference model")
    try:
        expected = tosa_graph.run_reference(TOSA, inputs, blanks)
    except tosa_graph.ReferenceFailedError as error:
        made.warn("unchecked", f"Outputs will be unchecked: {error}.")
        return made
    checks.require_finite(request.entry, expected)
    save(OUT / "expected", made.outputs, expected)
    made.expected_by = "the TOSA reference model"
    for tensor, array in zip(made.outputs, expected, strict=True):
        tensor.tolerance = checks.plain_tolerance(array)
    checks.warn_of_weak_checks(made, expected)
    return made


def noise(like: Array, random: np.random.Generator) -> Array:
    """Floats suit a logarithm or a root, and wide integers, which are usually indexes, stay in bounds."""
    if like.dtype.kind == "f":
        return np.asarray(random.uniform(0.05, 1, like.shape), like.dtype)
    if like.dtype.kind == "b" or like.itemsize > 2:
        return np.asarray(random.integers(0, 2, like.shape), like.dtype)
    limits = np.iinfo(like.dtype)
    return np.asarray(random.integers(limits.min, limits.max + 1, like.shape), like.dtype)


def _blank(slot: tosa_graph.Slot, entry: str) -> Array:
    if slot.shape is None:
        raise bad_model(
            f"{entry}: {slot.name} has a dynamic shape. Fix the shape, or convert the file with"
            " model-converter and submit the .vgf with --shape."
        )
    if slot.dtype is None:
        raise bad_model(f"{entry}: {slot.name} is {slot.tosa_type}, which a .npy file cannot hold.")
    return np.zeros(slot.shape, slot.dtype)
