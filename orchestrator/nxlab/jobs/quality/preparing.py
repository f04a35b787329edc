"""Gives a job's sides their samples and the float model's outputs, and refuses what does not fit."""

import ast
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from nxlab.documents.requests import Options, Subject
from nxlab.errors import Fault, InputError, LabError
from nxlab.export import tasks
from nxlab.jobs.quality import cache, evaluation, ranges
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.example import Example
from nxlab.jobs.submit.subjects import Subjects
from nxlab.measurements.quality import choice, scores
from nxlab.measurements.quality.reading import real_values
from nxlab.store.records import Side
from nxlab.workloads import arrays, dataset_files, fitting
from nxlab.workloads.dataset_sources import FOLDER
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.folders import suffix
from nxlab.workloads.scenario import EXPECTED
from nxlab_agent.contract import Progress

_SAME_MODEL_COSINE = 1e-3


class _NoFloatsError(Exception):
    """Why the float model gives no outputs. The scores against the targets do not need them."""


@dataclass(frozen=True)
class Samples:
    subjects: Subjects
    options: Options

    def is_slow(self, sides: Sequence[Side]) -> bool:
        """Whether it takes a toolchain, and so has to wait for `prepare`."""
        is_to_make = any(self._maker(side, sides) and not side.dataset_files for side in sides)
        return is_to_make or any(side.dataset_files and side.model and not side.float_files for side in sides)

    def check(self, sides: Sequence[Side]) -> list[Side]:
        """All that can be refused at once. Adds notes."""
        choice.names_of(self.options), choice.gates_of(self.options)
        checked = []
        for side in sides:
            has_samples = bool(side.dataset_files or self._maker(side, sides))
            if side.subject.get("feed") and not has_samples:
                raise InputError(
                    "--feed carries outputs from one sample to the next, so it needs a --dataset."
                )
            is_ready = side.workload and (side.dataset_files or not has_samples)
            checked.append(self._checked(side, expecting=self._has_float_model(side)) if is_ready else side)
        return checked

    def prepare(self, sides: Sequence[Side], progress: Progress, cancel: threading.Event) -> list[Side]:
        """Of sides that have their workloads."""
        try:
            return [self._prepared(side, sides, progress, cancel) for side in sides]
        except LabError as error:
            # A model's dataset() may be a helper of its own, which nobody has asked nxlab to use.
            is_asked = any(side.subject.get(key) for side in sides for key in ("dataset", "feed"))
            is_asked = is_asked or evaluation.asks_for_scores(self.options)
            if is_asked or error.kind not in (Fault.INPUT, Fault.WORKLOAD):
                raise
            return [_noted(side, [f"dataset() is not used. {error.message}"]) for side in sides]

    def _prepared(
        self, side: Side, sides: Sequence[Side], progress: Progress, cancel: threading.Event
    ) -> Side:
        if not side.dataset_files and (maker := self._maker(side, sides)):
            name = f"dataset() in {maker['upload']['entry']}"
            side = replace(side, dataset_name=name)
            side = replace(side, dataset_files=self._generated(side, maker, progress, cancel))
        if side.dataset_files and not side.float_files and self._has_float_model(side):
            side = self._checked(side, expecting=True)
            try:
                side = self._with_floats(side, progress, cancel)
            except _NoFloatsError as why:
                return self._without_floats(side, f"There are no scores against the float model: {why}")
        return self._checked(side, expecting=False)

    def _without_floats(self, side: Side, note: str) -> Side:
        try:
            return self._checked(_noted(side, [note]), expecting=False)
        except InputError as error:  # a score was asked for that needs them
            raise InputError(f"{error.message} {note}", error.code) from None

    def _checked(self, side: Side, *, expecting: bool) -> Side:
        if not (side.dataset_files or evaluation.asks_for_scores(self.options)):
            return side
        blobs, workload = self.subjects.blobs, self.subjects.library.get(side.workload or "")
        if not side.dataset_files:
            Example.of(blobs, side, workload).asked(self.options)
            return side
        notes = evaluation.fitted(blobs, side, workload).check()
        found = Evaluation.of(blobs, side, workload, self.options, expecting=expecting)
        return _noted(side, [*notes, *ranges.check(found, self.options)])

    def _maker(self, side: Side, sides: Sequence[Side]) -> Subject | None:
        """The Python file whose dataset() gives the samples: --dataset's, or else B's, or else A's."""
        if dataset := side.subject.get("dataset"):
            if suffix(dataset["entry"]) != ".py":
                return None
            model = side.model if side.model and suffix(side.model["upload"]["entry"]) == ".py" else {}
            more = {key: value for key, value in model.items() if key in ("toolchain", "requirements")}
            return cast(Subject, {**more, "upload": dataset})
        is_asked = evaluation.asks_for_scores(self.options) or side.subject.get("feed")
        for one in reversed(sides):
            if one.model and ("upload" in one.subject or is_asked) and self._has_dataset(one.model):
                return one.model
        return None

    def _has_dataset(self, model: Subject) -> bool:
        entry, blobs = model["upload"]["entry"], self.subjects.blobs
        if suffix(entry) != ".py":
            return False
        try:
            body = ast.parse(blobs.file(model["upload"]["files"][entry], entry).path.read_bytes()).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False  # the export will say what is wrong
        names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
        names += [
            one.asname or one.name for node in body if isinstance(node, ast.ImportFrom) for one in node.names
        ]
        return "dataset" in names

    def _generated(
        self, side: Side, maker: Subject, progress: Progress, cancel: threading.Event
    ) -> dict[str, str]:
        boundary = evaluation.boundary_of(self.subjects.library.get(side.workload or ""))
        fed = fitting.feeds(side.subject.get("feed", ()), boundary)
        task = {
            "name": "dataset",
            "inputs": sorted({port.position for port in boundary.inputs} | boundary.unused_inputs),
            "fed": sorted(fed),
        }
        request, exporter = self.subjects.export_request(maker, validate=False), self.subjects.exporter

        def make(out: Path) -> dict[str, Path]:
            with self.subjects.library.artifacts.scratch() as scratch:
                tasks.run(exporter, request, task, {}, scratch, progress, cancel)
                files = {path.name: path for path in scratch.glob("*.npy")}
                return dataset_files.unpack(side.dataset_name or "", FOLDER, files, out)

        made_by = [
            maker["upload"]["entry"],
            maker["upload"]["files"],
            maker.get("toolchain"),
            request.requirements,
            tasks.version(),
        ]
        return cache.cached(self.subjects.library.artifacts, [made_by, task], make)

    def _has_float_model(self, side: Side) -> bool:
        if not (side.model and side.export and side.workload and side.dataset_files):
            return False
        record = evaluation.boundary_of(self.subjects.library.get(side.workload)).record
        return record is not None and record.has_float_model and suffix(record.model) != ".pte"

    def _with_floats(self, side: Side, progress: Progress, cancel: threading.Event) -> Side:
        assert side.model and side.export and side.workload
        if not side.export["expected_by"]:  # only a .tosa's export goes on when its model cannot be run
            raise _NoFloatsError(f"the TOSA reference model cannot run {side.export['model']}.")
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
        try:
            files = cache.cached(artifacts, key, make)
        except LabError as error:
            if error.kind != Fault.WORKLOAD:
                raise
            reason = error.message.partition(" It printed:")[0]
            raise _NoFloatsError(f"it could not be run on {data.dataset.name}. {reason}") from error
        if not self._is_same_model(side, data, files):
            raise _NoFloatsError(
                f"built again, {side.name} is not the model that was exported. Make its weights and example"
                " inputs the same each time."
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
