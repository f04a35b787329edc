"""Finds the samples that a job's sides are run on: the same for both, and none that calibrated either."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from nxlab.documents.results import SCORE_NAMES
from nxlab.export.exporter import run_task, task_version
from nxlab.jobs.quality import evaluation, stored_sets
from nxlab.jobs.states import with_timing_only
from nxlab.jobs.submit.subjects import Subjects
from nxlab.quality.output_values import real_values
from nxlab.report import wording
from nxlab.spec.options import Options, Subject, Upload
from nxlab.store.records import Side
from nxlab.workloads import arrays, dataset_files, fitting
from nxlab.workloads.arrays import Values
from nxlab.workloads.dataset_sources import FOLDER
from nxlab.workloads.datasets import INDEX, Column
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import Boundary
from nxlab.workloads.python_mentions import defines
from nxlab.workloads.scenario import CALIBRATED
from nxlab_agent.contract import Progress


@dataclass(frozen=True)
class Sources:
    subjects: Subjects
    options: Options

    def may_find_more(self, sides: Sequence[Side]) -> bool:
        """Says whether `find` may change anything."""
        if all(side.samples_from for side in sides):
            return False
        if any(self.maker(side, sides) for side in sides):
            return True
        if any(side.dataset_files for side in sides):
            return any(
                CALIBRATED in side.export_files or self._names_its_samples(side) or _calibrated_on_all(side)
                for side in sides
            )
        has_held = any(evaluation.saved(side, evaluation.HELD_FOLDER, "input") for side in sides)
        return self._wants_samples(sides) and (has_held or sum(bool(side.export) for side in sides) == 2)

    def find(self, sides: Sequence[Side], progress: Progress, cancel: threading.Event) -> list[Side]:
        """Gives samples to sides that have their workloads. The sides of a rerun keep the samples that they had."""
        if not self.may_find_more(sides):
            return list(sides)
        found = [self._with_generated(side, sides, progress, cancel) for side in sides]
        if any(side.dataset_files for side in found):
            found = self._on_dataset_of_a(found)
            return [
                self._uncalibrated(replace(one, samples_from="dataset"), found) if one.dataset_files else one
                for one in found
            ]
        if not self._share_inputs(sides):
            return [(self._on_held(side, [side]) or [side])[0] for side in sides]
        a, b = sides
        return self._on_held(a, sides) or self._on_held(b, sides) or self._on_example(a, b)

    def maker(self, side: Side, sides: Sequence[Side]) -> Subject | None:
        """Returns the Python file whose dataset() gives samples: --dataset's, the side's own, or the other's."""
        if dataset := side.subject.get("dataset"):
            if suffix(dataset["entry"]) != ".py":
                return None
            model = side.model if side.model and suffix(side.model["upload"]["entry"]) == ".py" else {}
            more = {key: value for key, value in model.items() if key in ("toolchain", "requirements")}
            return cast(Subject, {**more, "upload": dataset})
        if not (self._wants_samples(sides) or side.subject.get("feed")):
            return None
        return next((one.model for one in (side, *sides) if self._has_dataset(one)), None)

    def _wants_samples(self, sides: Sequence[Side]) -> bool:
        judged = self.options.get("only_metrics", ["outputs"])
        is_timing = with_timing_only(self.options, sides).get("timing_only") or {
            *SCORE_NAMES,
            "outputs",
        }.isdisjoint(judged)
        return not is_timing or evaluation.asks_for_scores(self.options)

    def _has_dataset(self, side: Side) -> bool:
        if side.export and side.export["has_dataset"] is not None:
            return side.export["has_dataset"]
        if not side.model or suffix(entry := side.model["upload"]["entry"]) != ".py":
            return False
        return defines(self.subjects.blobs.file(side.model["upload"]["files"][entry], entry).path, "dataset")

    def _boundary(self, side: Side) -> Boundary:
        return evaluation.boundary_of(self.subjects.library.get(side.workload or ""))

    def _share_inputs(self, sides: Sequence[Side]) -> bool:
        return len(sides) == 2 and evaluation.takes_inputs_of(*map(self._boundary, sides))

    def _with_generated(
        self, side: Side, sides: Sequence[Side], progress: Progress, cancel: threading.Event
    ) -> Side:
        if side.dataset_files or not (maker := self.maker(side, sides)):
            return side
        feed = side.subject.get("feed", ())
        name, files = generated(self.subjects, maker, self._boundary(side), feed, progress, cancel)
        return replace(side, dataset_name=name, dataset_files=files)

    def _on_dataset_of_a(self, sides: list[Side]) -> list[Side]:
        """B may add to its own dataset(), but it does not choose what it is judged on."""
        if len(sides) == 1 or any(side.subject.get("dataset") for side in sides):
            return sides
        a, b = sides
        doubt, giver = None, a
        if (
            self._has_dataset(a)
            and not self._has_dataset(b)
            and b.model
            and suffix(b.model["upload"]["entry"]) == ".py"
        ):
            doubt = f"B has no dataset(), where A has {a.dataset_name}."
        elif a.dataset_files != b.dataset_files and self._has_dataset(a) and self._has_dataset(b):
            theirs, ours = (evaluation.dataset_of(self.subjects.blobs, side) for side in sides)
            if lost := stored_sets.missing(theirs, ours, is_sequence=bool(b.subject.get("feed"))):
                doubt = f"B's dataset() drops or changes {lost} of the {theirs.samples} samples of A's."
            elif ours.targets and not theirs.targets:
                giver = b
        if doubt:
            cure = (
                "If that is meant, name the samples that judge both with --dataset: a model's file will do."
            )
            b = replace(b, samples_doubt=f"{doubt} {cure}")
        if not self._share_inputs(sides):
            return [a, b]
        return [
            replace(one, dataset_files=giver.dataset_files, dataset_name=giver.dataset_name) for one in (a, b)
        ]

    def _uncalibrated(self, side: Side, sides: Sequence[Side]) -> Side:
        """Leaves out every sample that calibrated one of the sides, unless none would be left."""
        blobs, artifacts = self.subjects.blobs, self.subjects.library.artifacts
        data = evaluation.fitted(blobs, side, self.subjects.library.get(side.workload or ""))
        rows, total = stored_sets.free_rows(blobs, data, sides), data.dataset.samples
        if folder := next(filter(self._names_its_samples, sides), None):
            note = (
                f"Nothing is scored: {folder.name} was calibrated on {folder.dataset_name}, and has no {CALIBRATED}"
                " to say on which samples. Export it again, or give another data set."
            )
            return replace(side, samples_calibrated=True, notes=[*side.notes, note])
        if not rows or any(map(_calibrated_on_all, sides)):
            return replace(side, samples_calibrated=True)
        if len(rows) == total:
            return side
        index, fed = blobs.path(side.dataset_files[INDEX]), sorted(data.feeds)
        files = stored_sets.cached(
            artifacts,
            ["rows", side.dataset_files, rows, fed],
            lambda out: stored_sets.write(data.dataset, index, rows, fed, out),
        )
        note = (
            f"Scored on {len(rows)} of the {wording.count(total, 'sample')} of {side.dataset_name}: no score is"
            " taken on what calibrated. To score them all, calibrate on others."
        )
        return replace(
            self._with_floats_of(side, rows, data),
            dataset_files=files,
            notes=[*side.notes, *[note] * (side.samples_from == "dataset")],
        )

    def _with_floats_of(self, side: Side, rows: Sequence[int], data: fitting.Fitted) -> Side:
        """A scenario's export has run all the samples in float. A clip that starts later has to run again."""
        followers = {*data.starts, *(row + 1 for row in rows)}
        if not side.float_files or (data.feeds and (rows[0] or not followers.issuperset(rows))):
            return replace(side, float_files={})

        def make(out: Path) -> dict[str, Path]:
            for name, file in self.subjects.blobs.files(side.float_files).items():
                Column(Path(name).stem, arrays.open_npy(file.path, name)).write(rows, out)
            return {name: out / name for name in side.float_files}

        artifacts = self.subjects.library.artifacts
        return replace(
            side, float_files=stored_sets.cached(artifacts, ["float rows", side.float_files, rows], make)
        )

    def _names_its_samples(self, side: Side) -> bool:
        """An exported folder with no fingerprints, as 0.2.0 wrote it, has only the name of what calibrated it."""
        if side.export or not (side.workload and side.dataset_name) or CALIBRATED in side.export_files:
            return False
        record, name = self._boundary(side).record, side.dataset_name
        return record is not None and record.calibrated_on in (name, f"a part of {name}")

    def _on_held(self, giver: Side, sides: Sequence[Side]) -> list[Side] | None:
        """Gives the sides the samples that were held out of the giver's calibration, if any are left."""
        held = evaluation.saved(giver, evaluation.HELD_FOLDER, "input")
        if not (giver.export and held) or any(side.subject.get("replace") for side in sides):
            return None
        name = f"the held-out part of {giver.export['calibrated_on']}"
        whole = self._unpacked(name, held)
        found = []
        for side in sides:
            one = replace(side, dataset_files=whole, dataset_name=name, samples_from="calibration")
            if (one := self._uncalibrated(one, sides)).samples_calibrated:
                return None
            if one.dataset_files == whole and evaluation.saved(side, evaluation.HELD_FOLDER, "input") == held:
                one = replace(one, float_files=evaluation.saved(side, evaluation.HELD_FOLDER, "output"))
            found.append(one)
        return found

    def _on_example(self, a: Side, b: Side) -> list[Side]:
        """Sides whose examples are equal and not blank need no samples, as their timed launches have equal inputs."""
        example, others = self._example(a), self._example(b)
        noise = noise_for_blanks(example) if a.workload != b.workload else {}
        if not noise and all(np.array_equal(example[at], values) for at, values in others.items()):
            return [a, b]
        with self.subjects.library.artifacts.scratch() as scratch:
            for position, values in (example | noise).items():
                np.save(scratch / f"input_{position}.npy", values[np.newaxis])
            files = {path.name: self.subjects.blobs.put(path) for path in sorted(scratch.iterdir())}
        name = f"the example input of {a.name}{', with noise where it is blank' if noise else ''}"
        is_spent = not evaluation.example_may_judge(a, self.subjects.library.get(a.workload or ""))
        given = [
            replace(
                side,
                dataset_files=self._unpacked(name, files),
                dataset_name=name,
                samples_from="example",
                samples_calibrated=is_spent,
            )
            for side in (a, b)
        ]
        return [self._uncalibrated(side, given) for side in given]

    def _example(self, side: Side) -> dict[int, Values]:
        """Returns the real values of the workload's inputs, unrounded where its export kept them."""
        workload, example = self.subjects.library.get(side.workload or ""), {}
        resources = evaluation.scenario_of(workload).resources
        saved = evaluation.saved(side, evaluation.EXAMPLE_FOLDER, "input")
        for port in self._boundary(side).inputs:
            values = real_values(port, workload.files[resources[port.uid].fields["src"]].path)
            if port.scale and (blob := saved.get(name := f"input_{port.position}.npy")):
                kept = np.concatenate(list(arrays.open_npy(self.subjects.blobs.path(blob), name).chunks()))
                if kept.dtype.kind == "f" and kept.size == values.size:
                    kept = kept.reshape(values.shape)
                    values = kept if np.array_equal(port.stored(kept), port.stored(values)) else values
            example[port.position] = values
        return example

    def _unpacked(self, name: str, files: Mapping[str, str]) -> dict[str, str]:
        return stored_sets.unpacked(
            self.subjects.library.artifacts, Upload(name=name, entry=FOLDER, files=dict(files))
        )


def generated(
    subjects: Subjects,
    maker: Subject,
    boundary: Boundary,
    feed: Sequence[str],
    progress: Progress,
    cancel: threading.Event,
) -> tuple[str, dict[str, str]]:
    """Runs a Python file's dataset() in a toolchain. Returns the data set's name and its blobs."""
    name = f"dataset() in {maker['upload']['entry']}"
    task = {
        "name": "dataset",
        "inputs": sorted({port.position for port in boundary.inputs} | boundary.unused_inputs),
        "fed": sorted(fitting.feeds(feed, boundary)),
    }
    request, exporter = subjects.export_request(maker, validate=False), subjects.exporter
    artifacts = subjects.library.artifacts

    def make(out: Path) -> dict[str, Path]:
        with artifacts.scratch() as scratch:
            run_task(exporter, request, task, {}, scratch, progress, cancel)
            files = {path.name: path for path in scratch.glob("*.npy")}
            return dataset_files.unpack(name, FOLDER, files, out)

    made_by = [
        maker["upload"]["entry"],
        maker["upload"]["files"],
        maker.get("toolchain"),
        request.requirements,
        task_version(),
    ]
    return name, stored_sets.cached(artifacts, [made_by, task], make)


def noise_for_blanks(example: Mapping[int, Values]) -> dict[int, Values]:
    """Gives noise for each real input that is one value throughout, which would hide weights and swapped channels.

    The noise keeps that value's sign and stays clear of 0, since the model may take a logarithm or divide.
    """
    chance = np.random.default_rng(0)
    return {
        position: (chance.uniform(0.05, 1, values.shape) * (values.flat[0] or 1)).astype(values.dtype)
        for position, values in sorted(example.items())
        if evaluation.is_blank(values)
    }


def _calibrated_on_all(side: Side) -> bool:
    """Releases up to 0.2.0 calibrated on a whole data set, and kept no fingerprints."""
    if not (side.export and side.model) or CALIBRATED in side.export_files:
        return False
    used, given = side.model.get("calibration") or side.model.get("dataset"), side.subject.get("dataset")
    is_same = used is not None and given is not None and used["files"] == given["files"]
    warned = any(one["code"] == "calibrated-on-dataset" for one in side.export["warnings"])
    return is_same and (warned or "calibration" in side.model)
