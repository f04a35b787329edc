"""Chooses what calibrates each model of a scenario, and checks that the scenario gives it what it takes."""

import itertools
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nxlab.documents.export import ExportWarning
from nxlab.errors import InputError
from nxlab.jobs.pipelines.floats import PRINTS, FloatForm
from nxlab.jobs.quality import stored_sets
from nxlab.limits import GIB
from nxlab.runtimes.scenario.wiring import ModelExport, Use
from nxlab.spec.options import Upload
from nxlab.workloads import arrays, fitting
from nxlab.workloads.dataset_sources import FOLDER
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import REFUSED_CLIPPING, Boundary
from nxlab.workloads.scenario import CALIBRATED, EXPORT_RECORD

Source = Literal["calibration", "dataset", "example"]
_ONE_IN, _FEWEST, _MOST = 4, 8, 256  # as for a model by itself
_MOST_BYTES = 2 * GIB


def calibrating_rows(data: Fitted, source: Source, row_bytes: int) -> list[int]:
    """A data set gives a part. That of a sequence is its end, so that the rest still runs from its first state."""
    total = data.dataset.samples
    count = total if source == "calibration" else max(total // _ONE_IN, min(total // 2, _FEWEST))
    count = min(count, _MOST, max(_MOST_BYTES // row_bytes, _FEWEST))
    if not count or (data.feeds and source == "dataset"):
        return list(range(total - count, total))
    ends, chance = [total * at // count for at in range(count + 1)], random.Random(0)
    return [chance.randrange(start, end) for start, end in itertools.pairwise(ends)]


@dataclass(frozen=True)
class Tapped:
    """This is what the scenario gave its models in float, for some samples."""

    source: Source
    name: str
    form: FloatForm
    taps: Mapping[str, Use]
    blobs: Mapping[str, str]
    rows: Sequence[int]  # those whose values were kept
    prints: Sequence[Sequence[str | None]]  # of every sample, for each of the scenario's inputs

    def columns(self, graph: str) -> dict[int, list[Column]]:
        """Gives each input's values, with a column for each dispatch of the model."""
        found: dict[int, list[Column]] = {}
        for port in self.form.boundary.outputs:
            use, blob = self.taps.get(port.uid), self.blobs.get(f"output_{port.position}.npy")
            if use and blob and use.graph == graph:
                array = arrays.open_npy(self.form.artifacts.blobs.path(blob), port.uid)
                found.setdefault(use.position, []).append(Column(f"input_{use.position}", array))
        return found

    def is_blank(self, graph: str) -> bool:
        """Says whether each input has one value, in all the samples."""
        ends = [
            {end for one in columns for row in range(len(one)) for end in (one[row].min(), one[row].max())}
            for columns in self.columns(graph).values()
        ]
        return all(len(one) == 1 for one in ends)

    def require_varied(self, graph: str) -> None:
        if self.is_blank(graph):
            raise InputError(
                f"For {self.name}, the scenario gives each input of {graph!r} one value throughout. Check the"
                " shaders before it, and their bindings.",
                "dataset-misfit",
            )

    def upload(self, graph: str, export: ModelExport) -> Upload:
        """Lays one model's inputs out as a data set. One that it does not use keeps its example."""
        artifacts = self.form.artifacts
        with artifacts.scratch() as scratch:
            files = {f"input_{at}.npy": export.example(at) for at in export.report.get("unused_inputs", ())}
            for columns in self.columns(graph).values():
                first = columns[0]
                files[f"{first.name}.npy"] = path = scratch / first.name
                values = (one[row] for one in columns for row in range(len(one)))
                arrays.write_npy(path, (len(columns) * len(first), *first.shape), first.array.dtype, values)
            manifest = {name: artifacts.blobs.put(path) for name, path in files.items()}
        return Upload(name=f"what the scenario makes of {self.name}", entry=FOLDER, files=manifest)

    @cached_property
    def _tap_prints(self) -> dict[str, list[str]]:
        listed: dict[str, list[str]] = json.loads(
            self.form.artifacts.blobs.path(self.blobs[PRINTS]).read_bytes()
        )
        return listed

    def seen_by(self, graph: str, export: ModelExport) -> set[int]:
        """Finds the samples that gave the model what its own calibration() did."""
        if not (path := export.folder / CALIBRATED).exists():
            return set()
        calibrated, rows = json.loads(path.read_bytes()), set[int]()
        for command in {use.command for use in self.taps.values() if use.graph == graph}:
            own = {
                use.position: self._tap_prints[uid]
                for uid, use in self.taps.items()
                if use.command == command
            }
            taken = {tuple(row[at] for at in own) for row in calibrated}
            rows |= {number for number, key in enumerate(zip(*own.values(), strict=True)) if key in taken}
        return rows

    def check(self, graph: str, export: ModelExport, *, calibrated: bool) -> list[ExportWarning]:
        """Refuses values of another scale than the model takes. The float form is as wrong, so no score shows that."""
        columns = [first for first, *_ in self.columns(graph).values()]
        if not columns or self.is_blank(graph):
            return []
        name = f"what the scenario makes of {self.name} for {graph!r}"
        boundary = Boundary.of(export.scenario, {EXPORT_RECORD: export.folder / EXPORT_RECORD})
        data = Fitted(Dataset.of(name, len(self.rows), columns, [], []), boundary, {})
        has_examples = suffix(export.report["model"]) in (".py", ".pt2")
        examples = {at: np.load(export.example(at)) for at in data.dataset.inputs if has_examples}
        fitting.check_input_scales(data, examples, calibrated_on_these=calibrated)
        for port in data.varying:
            values = (data.input(port, row) for row in range(len(self.rows)))
            share = sum(map(port.clipped, values)) / (port.size * len(self.rows))
            if share > REFUSED_CLIPPING:
                raise InputError(
                    f"In {name}, {port.clipping(share, port.name)}. Scale them in the shader as the model expects,"
                    " or calibrate the model on such values.",
                    "dataset-misfit",
                )
        return [ExportWarning(code="calibration-misfit", message=note) for note in data.check()]


def prints_of(data: Fitted) -> list[list[str | None]]:
    ports = {port.position: port for port in data.varying}
    return [
        [
            stored_sets.fingerprint(data.input(ports[at], row)) if at in ports else None
            for at in range(len(data.boundary.inputs))
        ]
        for row in range(data.dataset.samples)
    ]
