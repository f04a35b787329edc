"""A data set as the lab keeps it: input_N.npy and target_N.npy, whose first axis counts samples, and dataset.json.

`dataset_files.unpack` makes that form from what a user gave. It does not depend on any model.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.workloads import arrays
from nxlab.workloads.arrays import Array, Values
from nxlab.workloads.dataset_sources import ARRAY_NAME

INDEX = "dataset.json"


@dataclass(frozen=True)
class Column:
    """One tensor's value in every sample."""

    name: str
    array: Array
    is_image: bool = False  # unsigned [height, width, channels], whose largest value stands for 1

    def __len__(self) -> int:
        return self.array.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    def __getitem__(self, sample: int) -> Values:
        """Read from the file each time: a memory map would grow the process by all that it has read."""
        array, count = self.array, math.prod(self.shape)
        offset = array.offset + range(len(self))[sample] * count * array.stored.itemsize
        return np.fromfile(array.path, array.stored, count, offset=offset).reshape(self.shape)


@dataclass(frozen=True)
class Dataset:
    name: str
    samples: int
    inputs: dict[int, Column]  # by position in the model; a sequence's first state may have one row
    targets: dict[int, Column]
    classes: list[str]  # where folders named them
    sample_names: list[str]  # where each sample was a file

    @classmethod
    def open(cls, name: str, files: Mapping[str, Path]) -> "Dataset":
        index = json.loads(files[INDEX].read_bytes())
        columns: dict[str, dict[int, Column]] = {"input": {}, "target": {}}
        for file, path in files.items():
            if found := ARRAY_NAME.fullmatch(stem := file.removesuffix(".npy")):
                column = Column(stem, arrays.open_npy(path, stem), stem in index["images"])
                columns[found[1]][int(found[2])] = column
        return cls(
            name, index["samples"], columns["input"], columns["target"], index["classes"], index["names"]
        )

    def sample_name(self, sample: int) -> str:
        return f"sample {sample}" + (f" ({self.sample_names[sample]})" if self.sample_names else "")
