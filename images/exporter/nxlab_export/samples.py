"""Reads the samples that the coordinator sent, as a model's own inputs. Its side is nxlab.export.samples."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nxlab_export.answer import MODEL, Array, Request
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
        real = array / np.iinfo(array.dtype).max if blank.dtype.kind == "f" else array
        forms = [real.transpose(2, 0, 1), real, *([real[..., 0]] if real.shape[2] == 1 else [])]
    for form in forms:
        if blank.shape in (form.shape, (1, *form.shape)):
            return np.array(form, blank.dtype, order="C").reshape(blank.shape)
        if form.shape == blank.shape[1:]:  # one sample, for a model that takes a batch
            return np.array(np.broadcast_to(form, blank.shape), blank.dtype, order="C")
    raise bad_model(
        f"{shown} is {list(array.shape)}, but the model takes {list(blank.shape)}. Give samples of that shape."
    )


def feeds(written: Sequence[str], names: Sequence[str]) -> dict[int, int | None]:
    """For each input that --feed fills, its output's position. One that is named otherwise stays zeros."""
    found: dict[int, int | None] = {}
    for output, _, to in (one.partition("=") for one in written):
        position = names.index(to.strip()) if to.strip() in names else _position(to)
        if position is not None and position < len(names):
            found[position] = _position(output)
    return found


def _position(word: str) -> int | None:
    found = re.fullmatch(r"(?:(?:in|out)put[_\[])?([0-9]{1,4})\]?", word.strip())
    return int(found[1]) if found else None


def first(request: Request, noise: list[Array]) -> list[Array]:
    """For a format with no example of its own: the first sample that was sent, and noise for what that lacks."""
    for role, told in request.samples.items():
        if "entry" not in told:
            row = dict(enumerate(noise)) | next(rows(role, told))
            arrays = fitted(row, noise, f"sample 0 of {told['name']}", told["images"])
            return [array for array in arrays if array is not None]
    return noise
