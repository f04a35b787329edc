"""With no data set, a model is scored on its example input, against the float model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import Quality, Score
from nxlab.errors import InputError
from nxlab.jobs.library import StoredWorkload
from nxlab.jobs.quality import evaluation
from nxlab.quality import choice
from nxlab.quality.choice import Asked, Output
from nxlab.quality.floors import Watch
from nxlab.quality.reading import real_values
from nxlab.quality.tally import Sample, Tally
from nxlab.spec.options import Options
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port
from nxlab.workloads.scenario import EXPORT_RECORD

FLOAT_FOLDER = "float"  # in an export


@dataclass(frozen=True)
class Example:
    outputs: list[Output]
    files: dict[int, Path]  # the float model's outputs, by position
    recorded: dict[int, float]  # where there is no such file: the export's own cosine, of the quantised model
    is_quantised: bool
    reference: str | None  # of the output check
    inputs: list[tuple[Port, Path]]
    real_inputs: list[Path]  # as they were before quantising

    @classmethod
    def of(cls, blobs: Blobs, side: Side, workload: StoredWorkload) -> "Example":
        boundary = evaluation.boundary_of(workload)
        record, files, recorded = boundary.record, {}, {}
        cosines = {one.uid: one.cosine for one in record.against_float or ()} if record else {}
        for port in boundary.outputs:
            # The expected outputs are dropped when an input is changed, and then these do not hold either.
            if not (record and record.has_float_model and port.dst in workload.expected):
                continue
            if not cosines:
                files[port.position] = workload.expected[port.dst or ""]
            elif saved := side.export_files.get(f"{FLOAT_FOLDER}/{port.uid}.npy"):
                files[port.position] = blobs.file(saved, port.uid).path
            elif port.uid in cosines:
                recorded[port.position] = cosines[port.uid] or 0.0
        outputs = [
            Output(port, False, False, port.position in {*files, *recorded}, port.position in recorded)
            for port in boundary.outputs
        ]
        resources = evaluation.scenario_of(workload).resources
        inputs = [
            (port, workload.files[src].path)
            for port in boundary.inputs
            if (src := resources[port.uid].path("src"))
        ]
        names = [name for name in side.export_files if name.startswith(f"{FLOAT_FOLDER}/input_")]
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

    @staticmethod
    def may_exist(workload: StoredWorkload) -> bool:
        return EXPORT_RECORD in workload.files

    def asked(self, options: Options) -> list[Asked]:
        return choice.choose(self.outputs, options, samples=1, is_sequence=False, usual=["cosine"])

    def score(self, folder: Path, options: Options, *, is_as_expected: bool) -> Quality | None:
        """`folder` holds the device's outputs."""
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
        """None for an output that is missing, misshapen or not finite, which the output check reports."""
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
