"""The lab keeps a data set as dataset.json, input_N.npy and target_N.npy. Their first axis counts samples.

`dataset_files.unpack` makes that form from what a user gave. It does not depend on any model.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nxlab.workloads import arrays
from nxlab.workloads.arrays import Array, Values
from nxlab.workloads.dataset_sources import ARRAY_NAME, CLIPS

INDEX = "dataset.json"


@dataclass(frozen=True)
class Column:
    """A column holds one tensor's value in every sample."""

    name: str
    array: Array
    is_image: bool = False  # [height, width, channels]

    @property
    def is_photo(self) -> bool:
        """A photo's largest integer stands for 1. Any other image holds its real values."""
        return self.is_image and self.array.dtype.kind == "u"

    def __len__(self) -> int:
        return self.array.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    def __getitem__(self, sample: int) -> Values:
        """Reads from the file each time: a memory map would grow the process by all that it has read."""
        array, count = self.array, math.prod(self.shape)
        offset = array.offset + range(len(self))[sample] * count * array.stored.itemsize
        return np.fromfile(array.path, array.stored, count, offset=offset).reshape(self.shape)

    def write(self, rows: Sequence[int], folder: Path) -> None:
        """Saves those rows as an .npy in the folder. A column with a single row keeps that one."""
        own, dtype = rows if len(self) > 1 else [0], self.array.dtype
        values = (self[row].astype(dtype) for row in own)
        arrays.write_npy(folder / f"{self.name}.npy", (len(own), *self.shape), dtype, values)


class BlankColumn(Column):
    """This column is not unpacked yet. Its zeros take no memory, and show whether its shape fits."""

    def __getitem__(self, sample: int) -> Values:
        return np.broadcast_to(np.zeros((), self.array.dtype), self.shape)


@dataclass(frozen=True)
class Dataset:
    name: str
    samples: int
    inputs: dict[int, Column]  # by position in the model; a sequence's first state may have one row
    targets: dict[int, Column]
    classes: list[str]  # where folders, labels or a list named them
    sample_names: list[str]  # where each sample was a file
    starts: tuple[int, ...] = (0,)  # the first sample of each clip

    @classmethod
    def open(cls, name: str, files: Mapping[str, Path]) -> "Dataset":
        index = json.loads(files[INDEX].read_bytes())
        stems = {file.removesuffix(".npy"): path for file, path in files.items()}
        columns = [
            Column(stem, arrays.open_npy(path, stem), stem in index["images"])
            for stem, path in stems.items()
            if ARRAY_NAME.fullmatch(stem)
        ]
        found = cls.of(name, index["samples"], columns, index["classes"], index["names"])
        if CLIPS not in files:
            return found
        return replace(found, starts=(0, *(np.flatnonzero(np.diff(np.load(files[CLIPS]))) + 1).tolist()))

    @classmethod
    def of(
        cls, name: str, samples: int, columns: Sequence[Column], classes: list[str], names: list[str]
    ) -> "Dataset":
        inputs, targets = (
            {int(one.name.removeprefix(role)): one for one in columns if one.name.startswith(role)}
            for role in ("input_", "target_")
        )
        return cls(name, samples, inputs, targets, classes, names)

    def sample_name(self, sample: int) -> str:
        return f"sample {sample}" + (f" ({self.sample_names[sample]})" if self.sample_names else "")
