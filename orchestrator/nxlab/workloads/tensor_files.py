"""Reads the tensors of a .safetensors file, a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - It teaches NumPy bfloat16.
import numpy as np
from safetensors import SafetensorError, safe_open

from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values

_TYPES = {"BOOL": "?", "BF16": "<f4"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "iuf"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


@dataclass(frozen=True)
class Tensor:
    path: Path
    file: str  # as the user knows it
    key: str
    shape: tuple[int, ...]
    stored: str

    def __str__(self) -> str:
        return f"{self.key} in {self.file}"

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.stored not in _TYPES or 0 in self.shape:
            raise InputError(
                f"{self} is {self.stored} {arrays.describe(self.shape)}. Save values, as float32."
            )
        return np.dtype(_TYPES[self.stored])

    def chunks(self) -> Iterator[Values]:
        """Yields the values in C order."""
        with _opened(self.path, self.file) as file:
            rows = file.get_slice(self.key)
            pieces = (
                (rows[at : at + 1] for at in range(self.shape[0]))
                if self.shape[1:]
                else [file.get_tensor(self.key)]
            )
            yield from (np.asarray(piece, self.dtype).ravel() for piece in pieces)


def tensors_in(path: Path, name: str) -> dict[str, Tensor]:
    with _opened(path, name) as file:
        found = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118 - It is no mapping.
        return {
            key: Tensor(path, name, key, tuple(one.get_shape()), one.get_dtype())
            for key, one in found.items()
        }


def only_tensor(path: Path, name: str) -> Tensor:
    tensors = list(tensors_in(path, name).values())
    if len(tensors) != 1:
        raise InputError(
            f"{name} should hold one tensor. Put a file of several beside a dataset.toml that names them."
        )
    return tensors[0]


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    read_start(path, 0, name)
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError:
        raise InputError(
            f"{name} is not a .safetensors file, or is cut short. Save or copy it again."
        ) from None
