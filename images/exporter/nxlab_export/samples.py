"""Reads the samples that the coordinator sent, as a model's own inputs. Its side is nxlab.export.samples."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nxlab_export.answer import MODEL, Array, Made, Request
from nxlab_export.failures import bad_model


def rows(role: str, told: Mapping[str, Any]) -> Iterator[dict[int, Array]]:
    """Each sample's arrays, by position."""
    columns = {
        int(path.stem.removeprefix("input_")): np.load(path, mmap_mode="r")
        for path in MODEL.with_name(role).glob("input_*.npy")
    }
    for row in range(told["most"]):
        yield {position: column[min(row, len(column) - 1)] for position, column in columns.items()}


def fitted(
    row: Mapping[int, Array], like: Sequence[Array | None], shown: str, images: Collection[str]
) -> list[Array | None]:
    """With the shapes and types of `like`, whose None stands for an argument that is not a tensor."""
    if extra := [position for position in row if position >= len(like)]:
        raise bad_model(f"There is an input_{extra[0]} in {shown}, but the model has {len(like)} input(s).")
    arrays: list[Array | None] = []
    for position, blank in enumerate(like):
        if blank is not None and position not in row:
            raise bad_model(f"There is no input_{position} in {shown}. Give every input of the model.")
        uid = f"input_{position}"
        arrays.append(
            None if blank is None else _fit(row[position], blank, f"{uid} of {shown}", uid in images)
        )
    return arrays


def _fit(array: Array, blank: Array, shown: str, is_image: bool) -> Array:
    forms = [array]
    if is_image:
        peak, (height, width, held) = np.iinfo(array.dtype).max, array.shape
        colours = np.broadcast_to(array[..., :3], (height, width, 3))
        opaque = array if held == 4 else np.dstack([colours, np.full((height, width), peak, array.dtype)])
        real = opaque / peak if blank.dtype.kind == "f" else opaque
        counts = (3, 4, 1) if (colours == colours[..., :1]).all() else (3, 4)
        forms = [form for n in counts for form in (real[..., :n].transpose(2, 0, 1), real[..., :n])]
        forms += [real[..., 0]] if 1 in counts else []
    for form in forms:
        if blank.shape in (form.shape, (1, *form.shape)) or blank.size == form.size == 1:
            return np.array(form, blank.dtype, order="C").reshape(blank.shape)
        if form.shape == blank.shape[1:]:  # one sample, for a model that takes a batch
            return np.array(np.broadcast_to(form, blank.shape), blank.dtype, order="C")
    raise bad_model(
        f"{shown} is {list(array.shape)}, but the model takes {list(blank.shape)}. Give samples of that shape."
    )


def feeds(written: Sequence[str], names: tuple[list[str], list[str]]) -> dict[int, int]:
    """For each input that --feed fills, its output's position."""
    found: dict[int, int] = {}
    for output, _, to in (one.partition("=") for one in written):
        source, sink = _position(output.strip(), names[1]), _position(to.strip(), names[0])
        if source is None or sink is None:
            raise bad_model(
                f"--feed {output}={to} should name one of the outputs {names[1]}, and of the inputs {names[0]}."
            )
        found[sink] = source
    return found


def _position(word: str, names: list[str]) -> int | None:
    if word in names:
        return names.index(word)
    found = re.fullmatch(r"(?:(?:in|out)put_)?([0-9]{1,4})(?:_[0-9]+|\.npy)?", word)
    return int(found[1]) if found and int(found[1]) < len(names) else None


def first(request: Request, noise: list[Array], fed: Collection[int]) -> list[Array]:
    """For a format with no example of its own: the first sample that was sent, and noise for what that lacks.

    A state starts from zeros, as noise may lie outside all that it ever holds.
    """
    for role, told in request.samples.items():
        if "entry" not in told:
            row = (
                dict(enumerate(noise)) | {at: np.zeros_like(noise[at]) for at in fed} | next(rows(role, told))
            )
            arrays = fitted(row, noise, f"sample 0 of {told['name']}", told["images"])
            return [array for array in arrays if array is not None]
    return noise


def warn_of_source(made: Made, role: str | None, precision: str) -> None:
    if role is None:
        made.warn(
            "calibrated-on-example",
            f"CALIBRATED ON THE EXAMPLE INPUT ALONE: the {precision} ranges fit that one input, so this export is"
            " good for timing and not for accuracy. Give real inputs with --calibration PATH or, in a .py model,"
            " a calibration().",
        )
    elif role == "dataset":
        made.warn(
            "calibrated-on-dataset",
            f"Calibrated on {made.calibrated_on}, which is also scored, so its scores may be a little high. Give"
            " other samples with --calibration PATH.",
        )
