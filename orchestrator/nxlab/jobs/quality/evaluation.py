"""What one side of a job is scored on: its samples, their references and the scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.requests import Options
from nxlab.errors import InputError
from nxlab.jobs.library import StoredWorkload
from nxlab.measurements.quality import choice
from nxlab.measurements.quality.choice import Asked, Output
from nxlab.measurements.quality.tally import levels_of
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.scenario import SCENARIO, Scenario

_RANGE_SAMPLES = 16
_WIDEST_RANGES = 2  # a target may overshoot, but one that spans more than this many ranges has another


def scenario_of(workload: StoredWorkload) -> Scenario:
    return Scenario.load(workload.files[SCENARIO].path, SCENARIO)


def boundary_of(workload: StoredWorkload) -> Boundary:
    return Boundary.of(scenario_of(workload), {name: file.path for name, file in workload.files.items()})


def asks_for_scores(options: Options) -> bool:
    return bool(options.get("scores") or options.get("require_scores"))


def fitted(blobs: Blobs, side: Side, workload: StoredWorkload) -> Fitted:
    boundary = boundary_of(workload)
    dataset = Dataset.open(side.dataset_name or "the data set", _paths(blobs, side.dataset_files))
    return Fitted(dataset, boundary, fitting.feeds(side.subject.get("feed", ()), boundary))


def _paths(blobs: Blobs, manifest: Mapping[str, str]) -> dict[str, Path]:
    return {name: file.path for name, file in blobs.files(manifest).items()}


@dataclass(frozen=True)
class Evaluation:
    data: Fitted
    floats: dict[int, Column]  # the float model's outputs, by position
    outputs: list[Output]
    asked: list[Asked]

    @classmethod
    def of(
        cls, blobs: Blobs, side: Side, workload: StoredWorkload, options: Options, *, expecting: bool = False
    ) -> "Evaluation":
        """`expecting`: the float model's outputs are still to be computed."""
        data = fitted(blobs, side, workload)
        paths = _paths(blobs, side.float_files)
        floats = {
            port.position: Column(name, arrays.open_npy(paths[name], name))
            for port in data.boundary.outputs
            if (name := f"output_{port.position}.npy") in paths
        }
        outputs = [
            Output(
                port,
                port.position in data.dataset.targets,
                data.has_labels(port),
                expecting or port.position in floats,
            )
            for port in data.boundary.outputs
        ]
        asked = choice.choose(outputs, options, samples=data.dataset.samples, is_sequence=bool(data.feeds))
        if not outputs:
            raise InputError(
                f"No resource of {side.name} has a `dst`, so a data set would give nothing to score."
            )
        return cls(data, floats, outputs, asked)

    def check_ranges(self, options: Options) -> list[str]:
        """Image scores mean nothing at the wrong range. Returns notes."""
        positions = {one.output for one in self.asked if one.name in ("psnr", "ssim", "flip", "tpsnr")}
        ports = [port for port in self.data.boundary.outputs if port.position in positions]
        return [note for port in ports if (note := self._check_range(port, options.get("score_range")))]

    def _check_range(self, port: Port, given: float | None) -> str | None:
        dataset, span = self.data.dataset, levels_of(port, given).span
        target = None if self.data.has_labels(port) else dataset.targets.get(port.position)
        column = self.floats.get(port.position) if target is None else target
        if column is None:
            return None
        rows = map(int, np.linspace(0, dataset.samples - 1, _RANGE_SAMPLES))
        ends = np.array(
            [
                (float(values.min()), float(values.max()))
                for values in (column[row] if target is None else self.data.target(port, row) for row in rows)
            ]
        )
        low, high = ends.min(), ends.max()
        if given and target is not None and target.is_image and given != 1 and not port.is_plain_integer:
            raise InputError(
                f"The images of {column.name} in {dataset.name} are read as 0 to 1, which --score-range"
                f" {given:g} contradicts. Save them as arrays of the model's own values.",
                "dataset-misfit",
            )
        if high - low <= _WIDEST_RANGES * span:
            return None
        whose = f"The float model's {port}" if target is None else f"In {dataset.name}, {column.name}"
        said = f"{whose} runs from {low:.4g} to {high:.4g}, but image scores take a range of {span:g}."
        if target is not None and column.array.dtype.kind in "iu":
            raise InputError(f"{said} Save the model's real values, or give --score-range.", "dataset-misfit")
        return f"{said} If that is not its range, give --score-range."
