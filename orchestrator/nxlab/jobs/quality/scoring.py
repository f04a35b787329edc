"""Scores what a device gave for a data set, and leaves the files that show it."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import FrameScores, Looks, Quality
from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs.quality import looks
from nxlab.jobs.quality.chunks import Chunks
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.results import FILES, LOOKS
from nxlab.quality import scores
from nxlab.quality.choice import Asked
from nxlab.quality.floors import Watch
from nxlab.quality.tally import Sample, Tally
from nxlab.spec.options import Options
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_TABLE = "scores.csv"
_MAX_POINTS = 300


@dataclass(frozen=True)
class Scored:
    quality: Quality
    frames: list[FrameScores] | None
    each: dict[Asked, Values]  # the samples' own scores
    watches: list[Watch]


class Scorer:
    def __init__(self, evaluation: Evaluation, chunks: Chunks, options: Options) -> None:
        self._evaluation, self._chunks, self._data = evaluation, chunks, evaluation.data
        self._tallies = [
            Tally(output, own, options.get("score_range"))
            for output in evaluation.outputs
            if (own := [one for one in evaluation.asked if one.output == output.port.position])
        ]

    def score(self) -> Scored:
        """Raises a fault of the workload if an output is not finite, or is unlike its reference."""
        samples = self._data.dataset.samples
        watches = [
            Watch(output, samples, is_sequence=bool(self._data.feeds))
            for output in self._evaluation.outputs
            if self._chunks.has(output.port.position) and output.port.kind != "buffer"
        ]
        for port in (output.port for output in self._evaluation.outputs):
            takers: list[Tally | Watch] = [*self._tallies, *watches]
            takers = [one for one in takers if one.output.port == port]
            for number in range(samples if takers else 0):
                sample = self.sample(port, number)
                for taker in takers:
                    taker.add(sample)
        each = {
            asked: np.asarray(values) for tally in self._tallies for asked, values in tally.values.items()
        }
        quality: Quality = {
            "samples": self._data.dataset.samples,
            "scores": [score for tally in self._tallies for score in tally.scores()],
        }
        frames = [_frames(asked, values) for asked, values in each.items()] if self._data.feeds else None
        return Scored(quality, frames, each, watches)

    def sample(self, port: Port, sample: int) -> Sample:
        data, floats = self._data, self._evaluation.floats
        device = self._chunks.read(port.position, sample)
        where = f"{data.dataset.sample_name(sample)} of {data.dataset.name}"
        if not np.isfinite(device).all():
            raise LabError(Fault.WORKLOAD, "wrong-output", f"For {where}, {port} holds NaN or infinity.")
        exact = floats[port.position][sample] if port.position in floats else None
        if exact is not None and exact.size != device.size:
            said = arrays.describe(device.shape), arrays.describe(exact.shape)
            message = f"For {where}, {port} is {said[0]} on the device but {said[1]} in the float model."
            raise LabError(Fault.WORKLOAD, "wrong-output", message)
        if exact is not None and not np.isfinite(exact).all():
            message = f"For {where}, {port} holds NaN or infinity in the float model. Check its weights and that input."
            raise LabError(Fault.WORKLOAD, "wrong-output", message)
        target = None
        if port.position in data.dataset.targets:
            try:
                # Only now is a shape known that the runner infers.
                target = data.target(port.with_shape_of(device.shape) if None in port.shape else port, sample)
            except InputError as error:
                raise LabError(Fault.WORKLOAD, error.code, error.message) from None
        return Sample(device, target, None if exact is None else exact.reshape(device.shape))

    def inputs_differ(self) -> bool:
        columns = [self._data.dataset.inputs[port.position] for port in self._data.varying]
        return any(not np.array_equal(one[0], one[n]) for one in columns for n in range(1, len(one)))

    def write(self, scored: Scored, folder: Path, job_folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._write_table(scored, folder / _TABLE)
        shown: Looks = looks.of(self._tallies, self._data, self.sample)
        (folder / LOOKS).write_text(json.dumps(shown))
        files = {_TABLE: [folder / _TABLE], **dict(self._chunks.as_arrays(folder))}
        parts = {name: [str(path.relative_to(job_folder)) for path in paths] for name, paths in files.items()}
        (folder / FILES).write_text(json.dumps(parts))

    def _write_table(self, scored: Scored, path: Path) -> None:
        samples, names = self._data.dataset.samples, self._data.dataset.sample_names
        with path.open("w", newline="", encoding="utf-8") as stream:
            table = csv.writer(stream)
            table.writerow(
                ["sample", "file", *(f"{one.name}:{one.output}@{one.against}" for one in scored.each)]
            )
            for sample in range(samples):
                # A temporal score has no value for the first sample. "./" keeps a name from being a formula.
                row = [
                    f"{values[at]:.8g}" if (at := sample - samples + len(values)) >= 0 else ""
                    for values in scored.each.values()
                ]
                table.writerow([sample, f"./{names[sample]}" if names else "", *row])


def _frames(asked: Asked, values: Values) -> FrameScores:
    step = math.ceil(len(values) / _MAX_POINTS)
    return {
        "output": asked.output,
        "name": asked.name,
        "against": asked.against,
        "first": int(asked.name == "tpsnr"),
        "step": step,
        "values": [scores.mean(asked.name, values[at : at + step]) for at in range(0, len(values), step)],
    }
