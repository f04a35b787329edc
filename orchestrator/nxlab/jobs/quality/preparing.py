"""Gives a job's sides their samples and the float model's outputs, and refuses what does not fit."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, InputError, LabError
from nxlab.export import tasks
from nxlab.jobs.quality import cache, evaluation, ranges
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.example import Example
from nxlab.jobs.quality.sources import Sources
from nxlab.jobs.submit.subjects import Subjects
from nxlab.quality import choice, scores
from nxlab.quality.reading import real_values
from nxlab.spec.options import Options
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.folders import suffix
from nxlab.workloads.scenario import EXPECTED
from nxlab_agent.contract import Progress

_SAME_MODEL_COSINE = 1e-3


@dataclass(frozen=True)
class Samples:
    subjects: Subjects
    options: Options

    @property
    def _sources(self) -> Sources:
        return Sources(self.subjects, self.options)

    def is_slow(self, sides: Sequence[Side]) -> bool:
        """Says whether it may take a toolchain or read a whole data set, and so has to wait for `prepare`."""
        is_to_run = any(side.dataset_files and side.model and not side.float_files for side in sides)
        return is_to_run or self._sources.may_find_more(sides)

    def check(self, sides: Sequence[Side]) -> list[Side]:
        """All that can be refused at once. Adds notes."""
        choice.names_of(self.options), choice.gates_of(self.options)
        checked = []
        # A job that was refused kept no samples, which its rerun needs.
        sides = list(map(self.subjects.with_dataset, sides))
        for side in sides:
            has_samples = bool(side.dataset_files or self._sources.maker(side, sides))
            if side.subject.get("feed") and not has_samples:
                raise InputError(
                    "--feed carries outputs from one sample to the next, so it needs a --dataset."
                )
            is_ready = side.workload and (side.dataset_files or not self._sources.may_find_more(sides))
            checked.append(self._checked(side, expecting=self._has_float_model(side)) if is_ready else side)
        return checked

    def prepare(self, sides: Sequence[Side], progress: Progress, cancel: threading.Event) -> list[Side]:
        """Gives sides that have their workloads their samples, and runs each float model on them."""
        prepared = []
        for side in self._sources.find(sides, progress, cancel):
            if not side.float_files and self._has_float_model(side):
                side = self._with_floats(self._checked(side, expecting=True), progress, cancel)
            prepared.append(self._checked(side, expecting=False))
        return prepared

    def _checked(self, side: Side, *, expecting: bool) -> Side:
        if not (side.dataset_files or evaluation.asks_for_scores(self.options)):
            return side
        blobs, workload = self.subjects.blobs, self.subjects.library.get(side.workload or "")
        if not side.dataset_files:
            Example.of(blobs, side, workload).asked(self.options)
            return side
        notes = (data := evaluation.fitted(blobs, side, workload)).check()
        if side.samples_from in (None, "dataset") and not self.options.get("timing_only"):
            is_calibration = bool(side.export and side.export["calibrated_by"] == "dataset")
            fitting.check_input_scales(data, self._example(side), calibrated_on_these=is_calibration)
        found = Evaluation.of(blobs, side, workload, self.options, expecting=expecting)
        return _noted(side, [*notes, *ranges.check(found, self.options)])

    def _example(self, side: Side) -> dict[int, Values]:
        """Returns the inputs that the model's author wrote. Only PyTorch's formats have any."""
        if not side.export or suffix(side.export["model"]) not in (".py", ".pt2"):
            return {}
        saved = evaluation.saved(side, evaluation.EXAMPLE_FOLDER, "input")
        return {
            int(Path(name).stem.removeprefix("input_")): np.load(self.subjects.blobs.file(blob, name).path)
            for name, blob in saved.items()
        }

    def _has_float_model(self, side: Side) -> bool:
        if not (side.model and side.export and side.workload and side.dataset_files):
            return False
        record = evaluation.boundary_of(self.subjects.library.get(side.workload)).record
        can_run = side.export["expected_by"] and suffix(side.export["model"]) != ".pte"
        return bool(can_run and record and record.has_float_model)

    def _with_floats(self, side: Side, progress: Progress, cancel: threading.Event) -> Side:
        assert side.model and side.export and side.workload
        artifacts, exporter = self.subjects.library.artifacts, self.subjects.exporter
        data = evaluation.fitted(self.subjects.blobs, side, self.subjects.library.get(side.workload))
        request = self.subjects.export_request(side.model, validate=False)
        task = {
            "name": "floats",
            "samples": data.dataset.samples,
            "feeds": [[output.position, position] for position, output in data.feeds.items()],
            "outputs": [port.position for port in data.boundary.outputs],
        }

        def make(out: Path) -> dict[str, Path]:
            artifacts.require_room(4 * data.dataset.samples * sum(port.size for port in data.varying))
            with artifacts.scratch() as scratch:
                tasks.run(exporter, request, task, _real_inputs(data, scratch), out, progress, cancel)
            return {path.name: path for path in out.glob("*.npy")}

        key = [
            side.source,
            side.export["vgf_sha256"],
            side.export["toolchain"]["tag"],
            tasks.version(),
            task,
            side.dataset_files,
        ]
        files = cache.cached(artifacts, key, make)
        if not self._is_same_model(side, data, files):
            raise InputError(
                f"Built again to run on {data.dataset.name}, {side.name} is not the model that was exported. Seed"
                " or save its weights and example inputs, so that they are the same each time.",
                "bad-model",
            )
        for port in data.boundary.outputs:
            name = f"output_{port.position}.npy"
            if name not in files or arrays.open_npy(self.subjects.blobs.path(files[name]), name).shape[
                :1
            ] != (data.dataset.samples,):
                raise LabError(
                    Fault.WORKLOAD, "export-mismatch", f"The float model gave no {port} for every sample."
                )
        return replace(side, float_files={name: files[name] for name in files if name.startswith("output_")})

    def _is_same_model(self, side: Side, data: Fitted, files: dict[str, str]) -> bool:
        """Whether its output for the example is as far from the expected one as the export found it."""
        assert data.boundary.record is not None
        cosines = {one.uid: one.cosine for one in data.boundary.record.against_float or ()}
        for port in data.boundary.outputs:
            again, expected = (
                files.get(f"example_{port.position}.npy"),
                side.export_files.get(f"{EXPECTED}/{port.dst}"),
            )
            if again and expected and (recorded := cosines.get(port.uid, 1.0)) is not None:
                values = np.concatenate(
                    list(arrays.open_npy(self.subjects.blobs.path(again), str(port)).chunks())
                )
                right = real_values(port, self.subjects.blobs.path(expected))
                if (
                    values.size != right.size
                    or abs(scores.cosine(values, right) - recorded) > _SAME_MODEL_COSINE
                ):
                    return False
        return True


def _real_inputs(data: Fitted, folder: Path) -> dict[str, Path]:
    """Each input in the model's own shape. One that is fed has only its first value."""
    files = {}
    for port in {port.position: port for port in data.boundary.inputs}.values():
        is_fed = port.position in data.feeds
        rows = 1 if is_fed else data.dataset.samples
        first = data.first_state(port) if is_fed else data.input(port, 0)
        values = [first] if is_fed else (data.input(port, sample) for sample in range(rows))
        name = f"input_{port.position}.npy"
        files[name] = folder / name
        arrays.write_npy(files[name], (rows, *first.shape), first.dtype, values)
    return files


def _noted(side: Side, notes: list[str]) -> Side:
    return replace(side, notes=list(dict.fromkeys([*side.notes, *notes])))
