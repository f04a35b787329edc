"""The samples that an export calibrates on, or holds its calibration against."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.workloads import arrays
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.folders import suffix
from nxlab_agent.contract import File

_MOST_CALIBRATING = 10_000


@dataclass(frozen=True)
class Samples:
    name: str
    entry: str
    files: Mapping[str, File]  # a Python file and what it needs, or else an unpacked data set

    @property
    def identity(self) -> object:
        return [self.name, self.entry, {name: file.sha256 for name, file in self.files.items()}]

    def for_container(
        self, scratch: Path, *, whole: bool, in_order: bool
    ) -> tuple[dict[str, object], dict[str, Path]]:
        """Returns a description, and files. A part is spread evenly, as the samples may be sorted by class."""
        files = {name: file.path for name, file in self.files.items()}
        if suffix(self.entry) == ".py":
            return {"name": self.name, "entry": self.entry}, files
        dataset = Dataset.open(self.name, files)
        columns, count = dataset.inputs.values(), _MOST_CALIBRATING
        told: dict[str, object] = {"name": self.name, "images": [one.name for one in columns if one.is_image]}
        if whole or dataset.samples <= count:
            return told, {f"{column.name}.npy": column.array.path for column in columns}
        rows = range(count) if in_order else np.linspace(0, dataset.samples - 1, count).round().astype(int)
        scratch.mkdir()
        for column in columns:
            own = rows if len(column) > 1 else [0]
            values = (column[row].astype(column.array.dtype) for row in own)
            arrays.write_npy(
                scratch / f"{column.name}.npy", (len(own), *column.shape), column.array.dtype, values
            )
        return told, {one.name: one for one in scratch.iterdir()}
