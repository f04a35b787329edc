"""What one side of a job is scored on: its samples, their references and the scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nxlab.errors import InputError
from nxlab.jobs.library import StoredWorkload
from nxlab.quality import choice
from nxlab.quality.choice import Asked, Output
from nxlab.spec.options import Options
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary
from nxlab.workloads.scenario import SCENARIO, Scenario

EXAMPLE_FOLDER = "float"  # in an export: the example's real inputs, and the float model's outputs for it
HELD_FOLDER = "samples"  # the same, for the samples that were held out of its calibration


def scenario_of(workload: StoredWorkload) -> Scenario:
    return Scenario.load(workload.files[SCENARIO].path, SCENARIO)


def boundary_of(workload: StoredWorkload) -> Boundary:
    return Boundary.of(scenario_of(workload), {name: file.path for name, file in workload.files.items()})


def asks_for_scores(options: Options) -> bool:
    return bool(options.get("scores") or options.get("require_scores"))


def samples_may_judge(side: Side) -> bool:
    """Says whether the side has a data set, of which nothing calibrated either side of its job."""
    return bool(side.dataset_files) and not side.samples_calibrated


def example_may_judge(side: Side, workload: StoredWorkload) -> bool:
    """Says whether a score on the workload's own input would be evidence of its quality."""
    record = boundary_of(workload).record
    if record is None or side.samples_from == "example":
        return False
    return record.example_judges and all(one.code != "calibrated-on-example" for one in record.warnings)


def saved(side: Side, folder: str, role: str) -> dict[str, str]:
    """Returns the blobs of the inputs or of the outputs that the side's export kept in that folder."""
    return {
        name.removeprefix(f"{folder}/"): blob
        for name, blob in side.export_files.items()
        if name.startswith(f"{folder}/{role}_")
    }


def takes_inputs_of(giver: Boundary, taker: Boundary) -> bool:
    """Says whether one exported model's inputs are all that another needs."""
    gives, takes = (
        {(port.position, port.shape, port.is_plain_integer) for port in one.inputs} for one in (giver, taker)
    )
    spare = {position for position, *_ in gives - takes}
    return bool(giver.record and taker.record) and takes <= gives and spare <= taker.unused_inputs


def dataset_of(blobs: Blobs, side: Side) -> Dataset:
    return Dataset.open(side.dataset_name or "the data set", _paths(blobs, side.dataset_files))


def fitted(blobs: Blobs, side: Side, workload: StoredWorkload) -> Fitted:
    boundary = boundary_of(workload)
    return Fitted(dataset_of(blobs, side), boundary, fitting.feeds(side.subject.get("feed", ()), boundary))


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
