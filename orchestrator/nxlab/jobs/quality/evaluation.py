"""Gathers what one side of a job is scored on: its samples or its example input, and their references."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import Quality, Score
from nxlab.errors import InputError
from nxlab.jobs.library import StoredWorkload
from nxlab.quality import choice
from nxlab.quality.choice import Asked, Output
from nxlab.quality.floors import Watch
from nxlab.quality.output_values import real_values
from nxlab.quality.tally import Sample, Tally
from nxlab.spec.options import Options
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting, program
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, ExportRecord, Port
from nxlab.workloads.scenario import EXPORT_RECORD, PROGRAM, SCENARIO, Scenario

EXAMPLE_FOLDER = "float"  # in an export: the example's real inputs, and the float model's outputs for it
HELD_FOLDER = "samples"  # the same, for the samples that were held out of its calibration


def scenario_of(workload: StoredWorkload) -> Scenario:
    """Of a .pte's workload, it declares only the inputs and the outputs."""
    if workload.info.backend != "nx":
        return program.stored(workload.files[PROGRAM].path).as_scenario()
    return Scenario.load(workload.files[SCENARIO].path, SCENARIO)


def boundary_of(workload: StoredWorkload) -> Boundary:
    return Boundary.of(scenario_of(workload), {name: file.path for name, file in workload.files.items()})


def record_of(workload: StoredWorkload) -> ExportRecord | None:
    """Gives its export.json, even where the workload is not just that model."""
    return ExportRecord.of({name: file.path for name, file in workload.files.items()})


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


def is_blank(values: Values) -> bool:
    """Says whether a real input is one value throughout, which hides weights and swapped channels."""
    return values.dtype.kind == "f" and values.size > 1 and bool(values.min() == values.max())


def saved(side: Side, folder: str, role: str) -> dict[str, str]:
    """Returns the blobs of the inputs or of the outputs that the side's export kept in that folder."""
    return {
        name.removeprefix(f"{folder}/"): blob
        for name, blob in side.export_files.items()
        if name.startswith(f"{folder}/{role}_")
    }


def example_float(boundary: Boundary, port: Port) -> str:
    """Names the export's file that holds an output in float. A scenario's uids may be any text."""
    return f"{EXAMPLE_FOLDER}/{port.uid if boundary.is_model else f'output_{port.position}'}.npy"


def takes_inputs_of(giver: Boundary, taker: Boundary) -> bool:
    """Says whether one exported model's inputs are all that another needs."""
    gives, takes = (
        {(port.position, port.shape, port.is_plain_integer) for port in one.inputs} for one in (giver, taker)
    )
    spare = {position for position, *_ in gives - takes}
    return giver.is_model and taker.is_model and takes <= gives and spare <= taker.unused_inputs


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
        """Gathers a side's evaluation. With `expecting`, the float model's outputs are still to be computed."""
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


@dataclass(frozen=True)
class Example:
    """With no data set, a model is scored on its example input, against the float model."""

    outputs: list[Output]
    files: dict[int, Path]  # the float model's outputs, by position
    recorded: dict[int, float]  # where there is no such file: the export's own cosine, of the quantised model
    is_quantised: bool
    reference: str | None  # of the output check
    inputs: list[tuple[Port, Path]]
    real_inputs: list[Path]  # as they were before quantising

    @classmethod
    def of(cls, blobs: Blobs, side: Side, workload: StoredWorkload) -> "Example":
        boundary = boundary_of(workload)
        record, files, recorded = boundary.record, {}, {}
        cosines = {one.uid: one.cosine for one in record.against_float or ()} if record else {}
        for port in boundary.outputs:
            # The expected outputs are dropped when an input is changed, and then these do not hold either.
            if not (record and record.has_float_model and port.dst in workload.expected):
                continue
            if not cosines:
                files[port.position] = workload.expected[port.dst or ""]
            elif saved := side.export_files.get(example_float(boundary, port)):
                files[port.position] = blobs.file(saved, port.uid).path
            elif port.uid in cosines:
                recorded[port.position] = cosines[port.uid] or 0.0
        outputs = [
            Output(port, False, False, port.position in {*files, *recorded}, port.position in recorded)
            for port in boundary.outputs
        ]
        resources = scenario_of(workload).resources
        inputs = [
            (port, workload.files[src].path)
            for port in boundary.inputs
            if (src := resources[port.uid].path("src")) and (port.kind != "image" or None not in port.shape)
        ]
        names = [name for name in side.export_files if name.startswith(f"{EXAMPLE_FOLDER}/input_")]
        real = [blobs.path(side.export_files[name]) for name in names]
        return cls(
            outputs,
            files,
            recorded,
            bool(cosines),
            record.reference if record and workload.expected else None,
            inputs,
            real,
        )

    def input_values(self) -> list[tuple[Port, Values]]:
        return [(port, real_values(port, path)) for port, path in self.inputs]

    @property
    def is_blank(self) -> bool:
        """Says whether each input is one value, as torch.zeros is, which only gives a shape."""
        return bool(self.real_inputs) and all(np.unique(np.load(path)).size == 1 for path in self.real_inputs)

    @property
    def is_dead(self) -> bool:
        """Says whether the float model fills each output with one value, for an input that is not blank."""
        values = [self.exact(one.port) for one in self.outputs if one.port.position in self.files]
        is_flat = bool(values) and all(one.size > 1 and one.min() == one.max() for one in values)
        return is_flat and not self.is_blank

    @staticmethod
    def may_exist(workload: StoredWorkload) -> bool:
        return EXPORT_RECORD in workload.files

    def asked(self, options: Options) -> list[Asked]:
        return choice.choose(self.outputs, options, samples=1, is_sequence=False, usual=["cosine"])

    def score(self, folder: Path, options: Options, *, is_as_expected: bool) -> Quality | None:
        """Scores the device's outputs in `folder` against the float model's."""
        scores = list(self._scores(folder, options, is_as_expected))
        return {"samples": 1, "scores": scores} if scores else None

    def watches(self, folder: Path) -> list[Watch]:
        found = []
        for output in self.outputs:
            if output.port.position in self.files and (sample := self._sample(output.port, folder)):
                found.append(watch := Watch(output, 1))
                watch.add(sample)
        return found

    def _scores(self, folder: Path, options: Options, is_as_expected: bool) -> Iterator[Score]:
        asked = self.asked(options)
        for output in self.outputs:
            port = output.port
            if not (own := [one for one in asked if one.output == port.position]):
                continue
            if port.position in self.recorded and is_as_expected:
                value = self.recorded[port.position]
                yield {
                    "output": port.position,
                    "name": "cosine",
                    "against": "float",
                    "value": value,
                    "float": None,
                    "worst_sample": 0,
                }
            elif port.position in self.files and (sample := self._sample(port, folder)):
                tally = Tally(output, own, options.get("score_range"))
                tally.add(sample)
                yield from tally.scores()

    def _sample(self, port: Port, folder: Path) -> Sample | None:
        """Returns None for an output that is missing, misshapen or not finite, which the output check reports."""
        try:
            device = real_values(port, folder / (port.dst or ""))
            exact = self.exact(port)
        except InputError:
            return None
        if device.size != exact.size or not (np.isfinite(device).all() and np.isfinite(exact).all()):
            return None
        return Sample(device, None, exact.reshape(device.shape))

    def exact(self, port: Port) -> Values:
        path = self.files[port.position]
        return real_values(port.as_real() if self.is_quantised else port, path)
