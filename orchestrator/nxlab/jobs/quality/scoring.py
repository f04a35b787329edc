"""Scores what a device gave for a data set, and leaves the files that show it."""

import csv
import json
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import Confusion, FrameScores, Looks, Picture, Quality, WorstSample
from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.kept_outputs import FILES, LOOKS, Chunks
from nxlab.quality import pictures, scores
from nxlab.quality.choice import Asked, Output
from nxlab.quality.floors import Watch
from nxlab.quality.scores import Levels
from nxlab.quality.tally import Measured, Sample, Tally, as_pictures
from nxlab.report import wording
from nxlab.spec.options import Options
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Port

_OUTPUTS = 2
_IMAGES = 3
_MISTAKES = 8
_CONFUSIONS = 10
_LISTED_CLASSES = 8  # of one sample; a map of classes has one for each pixel

Reader = Callable[[Port, int], Sample]
_TABLE = "scores.csv"
_MAX_POINTS = 300
_FEWEST_SHARED = 50_000  # values in a sample; with fewer, threads only wait for the GIL
_MOST_AHEAD = 50_000_000  # values in the samples that are being scored, each of which takes some 50 bytes
_CORES = os.cpu_count() or 1
_POOL = ThreadPoolExecutor(_CORES, thread_name_prefix="score")


def worst_samples(tallies: Sequence[Tally], data: Fitted, read: Reader) -> Looks:
    """Gathers what the job's page shows of the worst samples."""
    looks: Looks = {"worst": [], "confusions": []}
    for tally in [one for one in tallies if one.output.has_labels or one.output.is_image][:_OUTPUTS]:
        if tally.output.has_labels:
            looks["worst"] += _mistakes(tally, data, read)
            looks["confusions"] += _confusions(tally, data)
        else:
            looks["worst"] += _images(tally, data, read)
    return looks


def _images(tally: Tally, data: Fitted, read: Reader) -> Iterator[WorstSample]:
    port, asked = (
        tally.output.port,
        min(tally.values, key=lambda one: (one.against != "target", one.name != "psnr")),
    )
    for index in tally.worst(asked, _IMAGES):
        sample = read(port, index)
        named = {"target": sample.target, "float model": sample.exact, "device": sample.device}
        shown = {name: as_pictures(port, values)[0] for name, values in named.items() if values is not None}
        row: list[Picture] = [
            *_input(data, index),
            *(
                Picture(title=name, png=pictures.picture(values, tally.levels))
                for name, values in shown.items()
            ),
        ]
        for name in ("target", "float model"):
            if name in shown:
                png, largest = pictures.error_map(shown["device"], shown[name])
                row.append({"title": f"error against the {name}, up to {largest:.3g}", "png": png})
        value = tally.value(asked, index) or 0.0
        yield _worst(data, asked, index, f"{asked.name} {wording.score_number(asked.name, value)}", row)


def _mistakes(tally: Tally, data: Fitted, read: Reader) -> Iterator[WorstSample]:
    asked = next((one for one in tally.values if one.against == "target" and "top" in one.name), None)
    for index in tally.worst(asked, _MISTAKES) if asked else ():
        assert asked is not None
        sample = read(tally.output.port, index)
        assert sample.target is not None
        share, rows = tally.values[asked][index], sample.target.size
        if share < 1 and rows > _LISTED_CLASSES:
            caption = f"{asked.name} {wording.score_number(asked.name, share)}"
            yield _worst(data, asked, index, caption, list(_input(data, index)))
        elif share < 1:
            said = [
                f"is {_classes(data, sample.target)}",
                f"device says {_classes(data, scores.classes(sample.device, rows))}",
            ]
            if sample.exact is not None:
                said.append(f"float model says {_classes(data, scores.classes(sample.exact, rows))}")
            yield _worst(data, asked, index, "; ".join(said), list(_input(data, index)))


def _worst(data: Fitted, asked: Asked, index: int, caption: str, row: list[Picture]) -> WorstSample:
    return {
        "output": asked.output,
        "name": data.dataset.sample_name(index),
        "caption": caption,
        "pictures": row,
    }


def _confusions(tally: Tally, data: Fitted) -> Iterator[Confusion]:
    for (right, said), count in tally.confusions.most_common(_CONFUSIONS):
        yield {
            "output": tally.output.port.position,
            "target": _classes(data, np.array([right])),
            "device": _classes(data, np.array([said])),
            "count": count,
        }


def _classes(data: Fitted, indexes: Values) -> str:
    names = data.dataset.classes
    return ", ".join(
        names[index] if 0 <= index < len(names) else str(index) for index in indexes.ravel().tolist()
    )


def _input(data: Fitted, index: int) -> Iterator[Picture]:
    """Yields a picture of the first input that is an image, stretched to fit if it is not from 0 to 1."""
    for port in [port for port in data.varying if Output(port, False, False, False).is_image][:1]:
        values = as_pictures(port, data.input(port, index))[0]
        low, high = float(values.min()), float(values.max())
        levels = Levels(0, 1) if low >= 0 and high <= 1 else Levels(low, high - low or 1)
        yield {"title": "input", "png": pictures.picture(values, levels)}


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
            tally = next((one for one in self._tallies if one.output.port == port), None)
            watch = next((one for one in watches if one.output.port == port), None)
            for sample, measured in self._measured(port, tally) if tally or watch else ():
                if tally:
                    tally.add(sample, measured)
                if watch:
                    watch.add(sample)
        each = {
            asked: np.asarray(values) for tally in self._tallies for asked, values in tally.values.items()
        }
        quality: Quality = {
            "samples": self._data.dataset.samples,
            "scores": [score for tally in self._tallies for score in tally.scores()],
        }
        frames = (
            [_frames(tally, asked, samples) for tally in self._tallies for asked in tally.values]
            if self._data.feeds
            else None
        )
        return Scored(quality, frames, each, watches)

    def _measured(self, port: Port, tally: Tally | None) -> Iterator[tuple[Sample, Measured | None]]:
        """Yields the samples in order. Large ones are read and scored a few ahead, on every core."""

        def measure(number: int) -> tuple[Sample, Measured | None]:
            sample = self.sample(port, number)
            return sample, tally.measure(sample) if tally else None

        numbers, size = range(self._data.dataset.samples), self._chunks.read(port.position, 0).size
        if size < _FEWEST_SHARED:
            yield from map(measure, numbers)
            return
        ahead, waiting = (
            min(_CORES, max(1, _MOST_AHEAD // size)),
            deque[Future[tuple[Sample, Measured | None]]](),
        )
        for number in numbers:
            waiting.append(_POOL.submit(measure, number))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        yield from (one.result() for one in waiting)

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
        starts_clip = bool(data.feeds) and data.clip_of(sample).start == sample
        return Sample(device, target, None if exact is None else exact.reshape(device.shape), starts_clip)

    def inputs_differ(self) -> bool:
        columns = [self._data.dataset.inputs[port.position] for port in self._data.varying]
        return any(not np.array_equal(one[0], one[n]) for one in columns for n in range(1, len(one)))

    def write(self, scored: Scored, folder: Path, job_folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._write_table(scored, folder / _TABLE)
        shown: Looks = worst_samples(self._tallies, self._data, self.sample)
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
                values = (tally.value(asked, sample) for tally in self._tallies for asked in tally.values)
                row = ["" if value is None else f"{value:.8g}" for value in values]
                # "./" keeps a name from being a formula.
                table.writerow([sample, f"./{names[sample]}" if names else "", *row])


def _frames(tally: Tally, asked: Asked, samples: int) -> FrameScores:
    first = tally.numbers[asked][0]
    step = math.ceil((samples - first) / _MAX_POINTS)
    groups: list[list[float]] = [[] for _ in range(first, samples, step)]
    for number, value in zip(tally.numbers[asked], tally.values[asked], strict=True):
        groups[(number - first) // step].append(value)
    return {
        "output": asked.output,
        "name": asked.name,
        "against": asked.against,
        "first": first,
        "step": step,
        "values": [scores.mean(asked.name, group) if group else None for group in groups],
    }
