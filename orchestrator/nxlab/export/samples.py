"""The samples that an export calibrates on, or holds its calibration against."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.workloads import arrays
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.folders import suffix
from nxlab_agent.contract import File

MAX_FROM_DATASET = 256  # ranges settle long before, and a data set may be gigabytes


@dataclass(frozen=True)
class Samples:
    name: str
    entry: str
    files: Mapping[str, File]  # a Python file and what it needs, or else an unpacked data set

    @property
    def identity(self) -> object:
        return [self.name, self.entry, {name: file.sha256 for name, file in self.files.items()}]

    def for_container(
        self, scratch: Path, most: int, *, in_order: bool
    ) -> tuple[dict[str, object], dict[str, Path]]:
        """A description, and files. Samples are spread evenly, as a data set may be sorted by class."""
        files = {name: file.path for name, file in self.files.items()}
        if suffix(self.entry) == ".py":
            return {"name": self.name, "entry": self.entry, "most": most}, files
        dataset = Dataset.open(self.name, files)
        count = min(most, dataset.samples)
        rows = range(count) if in_order else np.linspace(0, dataset.samples - 1, count).round().astype(int)
        scratch.mkdir()
        for column in dataset.inputs.values():
            own = rows if len(column) > 1 else [0]
            values = (column[row].astype(column.array.dtype) for row in own)
            arrays.write_npy(
                scratch / f"{column.name}.npy", (len(own), *column.shape), column.array.dtype, values
            )
        images = [column.name for column in dataset.inputs.values() if column.is_image]
        return {"name": self.name, "images": images, "most": count}, {
            one.name: one for one in scratch.iterdir()
        }
