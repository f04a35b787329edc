"""Turns what a user asked to run into a checked workload."""

import hashlib
import json
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from nxlab.cycles import placement
from nxlab.documents.export import ExportReport
from nxlab.errors import InputError
from nxlab.export.exporter import Exporter
from nxlab.export.request import CalibrationSet, ExportRequest
from nxlab.jobs import naming, publishing
from nxlab.jobs.library import Library, StoredWorkload
from nxlab.jobs.pipelines import drafts
from nxlab.jobs.quality import evaluation, stored_sets
from nxlab.runners import registry
from nxlab.runners.linked import PteRunners
from nxlab.runtimes.scenario.reference import ReferenceRunner
from nxlab.spec import measurement
from nxlab.spec.options import OPTIONS, Subject, Upload
from nxlab.store.artifacts import files_under
from nxlab.store.blobs import Blobs
from nxlab.store.database import Database
from nxlab.store.records import Side
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.fitting import Fitted, feeds
from nxlab.workloads.folders import suffix
from nxlab.workloads.formats import format_of
from nxlab.workloads.program import entry_of
from nxlab.workloads.scenario import CALIBRATED
from nxlab.workloads.sources import kind_of
from nxlab_agent.contract import Progress


@dataclass(frozen=True)
class Subjects:
    database: Database
    blobs: Blobs
    library: Library
    exporter: Exporter
    reference: ReferenceRunner
    pte_runners: PteRunners

    def resolve(self, subject: Subject) -> Side:
        """Does all that is quick, so that bad input is refused at once. A model is left for `export`."""
        side, dataset = self._resolve(subject), subject.get("dataset")
        if (asked := subject.get("backend", side.backend)) != side.backend:
            raise InputError(
                f"{side.name} is already exported, for {side.backend}. For --backend {asked}, give its model."
            )
        return self.with_dataset(
            replace(without_samples(side), dataset_name=dataset["name"] if dataset else None)
        )

    def with_dataset(self, side: Side) -> Side:
        """Unpacks the side's --dataset, if need be. Where the workload is known, the shapes are checked first."""
        dataset = side.subject.get("dataset")
        if side.dataset_files or side.left_out or not dataset or suffix(dataset["entry"]) == ".py":
            return side

        def fits(outline: Dataset) -> None:
            if side.workload:
                boundary = evaluation.boundary_of(self.library.get(side.workload))
                Fitted(outline, boundary, feeds(side.subject.get("feed", ()), boundary)).check_shapes()

        return replace(side, dataset_files=stored_sets.unpacked(self.library.artifacts, dataset, fits))

    def keeping_no_refusal(self) -> AbstractContextManager[stored_sets.Drop]:
        return stored_sets.dropped_if_refused(self.database, self.library.artifacts)

    def _resolve(self, subject: Subject) -> Side:
        if sum(key in subject for key in ("upload", "published", "job")) != 1:
            raise InputError("A subject needs exactly one of `upload`, `published` and `job`.")
        with self.database.read() as connection:
            if "runner_of" in subject:
                runner = naming.job_called(connection, subject["runner_of"]).sides[-1].runner
            else:
                runner = registry.pin(connection, subject.get("runner"))
        if "upload" not in subject:
            return replace(self._from_earlier(subject), runner=runner)
        upload = subject["upload"]
        if upload["entry"] not in upload["files"]:
            raise InputError(f"{upload['entry']} is not among the uploaded files.")
        side = Side(
            upload["name"], subject, runner, source=_source([upload["entry"], upload["files"]], subject)
        )
        if pipeline := self._as_pipeline(side, subject):
            return pipeline
        if kind_of(upload["entry"]) != "model":
            _refuse_export_options(subject, upload["entry"])
            if prints := upload["files"].get(CALIBRATED):
                # They are kept beside the workload, whose hash has to be that of the model's own export.
                side = replace(side, export_files={CALIBRATED: self.blobs.file(prints, CALIBRATED).sha256})
            return self._with_workload(side, upload["files"], upload["entry"])
        self.exporter.resolve(self.export_request(subject, validate=False))
        return replace(side, model=_model_of(subject), backend=subject.get("backend", "nx"))

    def _as_pipeline(self, side: Side, subject: Subject) -> Side | None:
        """A scenario with models is exported as a model is, by jobs/pipelines. Its inputs are part of that."""
        if not (draft := drafts.of(self.blobs, subject)):
            return None
        if subject.get("precision") == "mixed":
            raise InputError(
                "--precision mixed searches one model, and not a scenario. Give --layer-precision UID.MODULE=int16."
            )
        for uid, model in draft.models.items():
            if (form := format_of(model["upload"]["entry"])) and form.takes_layers:
                model = draft.quantising(uid)
            self.exporter.resolve(self.export_request(model, validate=False))
        model = cast(
            Subject, {key: one for key, one in subject.items() if key not in ("runner", "runner_of")}
        )
        return replace(side, model=model, workload=None, export=None, export_files={})

    def export(
        self, side: Side, progress: Progress, cancel: threading.Event, *, validate: bool, only_cached: bool
    ) -> Side | None:
        """Gives the side its export. `adopt_export` then makes a workload of that."""
        assert side.model
        get = self.exporter.find if only_cached else self.exporter.export
        if (exported := get(self.export_request(side.model, validate), progress, cancel)) is None:
            return None
        if exported.cached:
            progress(f"{side.name} was exported before; using that")
        return self.with_export(self.with_export_files(side, exported.folder), exported.report)

    def with_export(self, side: Side, report: ExportReport) -> Side:
        if report["calibrated_by"] == "dataset" and side.model and "dataset" in side.model:
            side = replace(side, source=_source([side.source, side.model["dataset"]["files"]], {}))
        return replace(side, export=report)

    def with_export_files(self, side: Side, folder: Path) -> Side:
        return replace(
            side, export_files={name: self.blobs.put(path) for name, path in files_under(folder).items()}
        )

    def adopt_export(self, side: Side) -> Side:
        applied = ("shapes", "inputs", "replace") if drafts.is_pipeline(side.model) else ("shapes",)
        shaped = replace(
            side, subject=cast(Subject, {key: one for key, one in side.subject.items() if key not in applied})
        )
        entry = entry_of(side.export_files)
        adopted = replace(self._with_workload(shaped, side.export_files, entry), subject=side.subject)
        if "upload" in side.subject:
            return adopted
        if drafts.is_pipeline(side.model) and side.subject.get("replace"):
            return replace(adopted, name=side.name)
        note = f"{side.name} was exported again from its files, so that both sides are calibrated alike."
        return replace(adopted, name=side.name, notes=[*adopted.notes, note])

    def export_request(self, subject: Subject, validate: bool) -> ExportRequest:
        upload = subject["upload"]
        files = self.blobs.files(upload["files"])
        return ExportRequest(
            files,
            upload["entry"],
            subject.get("precision"),
            subject.get("toolchain"),
            validate,
            subject.get("params", {}),
            subject.get("function"),
            subject.get("shapes", ()),
            subject.get("requirements", ()),
            self._samples(subject.get("calibration")),
            self._samples(subject.get("dataset")),
            subject.get("feed", ()),
            subject.get("default_precision", "int8"),
            subject.get("backend", "nx"),
            subject.get("layer_precision", ()),
        )

    def _samples(self, upload: Upload | None) -> CalibrationSet | None:
        if upload is None:
            return None
        is_code = suffix(upload["entry"]) == ".py"
        if is_code and upload["entry"] not in upload["files"]:
            raise InputError(f"{upload['entry']} is not among the uploaded files.")
        files = upload["files"] if is_code else stored_sets.unpacked(self.library.artifacts, upload)
        return CalibrationSet(upload["name"], upload["entry"], self.blobs.files(files))

    def _with_workload(self, side: Side, manifest: Mapping[str, str], entry: str) -> Side:
        workload = self.library.add(manifest, entry, side.subject)
        return replace(
            side,
            workload=workload.hash,
            backend=workload.info.backend,
            left_out=record.left_out if (record := evaluation.record_of(workload)) else [],
            name=workload.info.name or side.name,
            input_shapes={uid: list(dims) for uid, dims in workload.info.input_shapes.items()},
            notes=_notes(side, workload),
        )

    def _from_earlier(self, subject: Subject) -> Side:
        with self.database.read() as connection:
            if "published" in subject:
                job, name = publishing.job_of(connection, subject["published"]), subject["published"]
            else:
                job = naming.job_called(connection, subject["job"])
                name = job.name
        *others, side = job.sides
        if others or side.workload is None:
            raise InputError(
                f"Job {job.id} has no single workload to run: it is a comparison, or its export never ended."
            )
        files = self.library.get(side.workload).files
        if drafts.brings_a_model(subject) or (drafts.is_pipeline(side.model) and subject.get("replace")):
            model = drafts.revised(side, subject, {path: file.sha256 for path, file in files.items()})
            revised = replace(side, name=name, subject=subject, source=_source(side.source, subject))
            if pipeline := self._as_pipeline(revised, model):
                return pipeline
        _refuse_export_options(subject, name)
        side = replace(side, subject=subject, notes=_notes(side, self.library.get(side.workload)))
        if any(subject.get(key) for key in ("shapes", "inputs", "replace", "threads")):
            side = self._with_workload(
                side, {path: file.sha256 for path, file in files.items()}, entry_of(files)
            )
            side = replace(side, source=_source(side.source, subject))
        return replace(side, name=name, timing_only=job.options.get("timing_only", False))


def without_samples(side: Side) -> Side:
    return replace(
        side,
        dataset_files={},
        samples_from=None,
        samples_calibrated=False,
        samples_doubt=None,
        float_files={},
    )


def _notes(side: Side, workload: StoredWorkload) -> list[str]:
    """Returns the workload's own notes. What an earlier job noted of its samples does not carry over."""
    report, hashes = side.export, {file.sha256 for file in workload.files.values()}
    is_said = (
        report
        and report["vgf_sha256"] in hashes  # unless --replace has put another graph there
        and any(one["code"] == "float-operators" for one in report["warnings"])
    )
    warning = None if is_said else placement.float_warning(workload.vgfs)
    return [*workload.info.notes, *([warning] if warning else [])]


def _model_of(subject: Subject) -> Subject | None:
    """Returns what it takes to build the float model again."""
    unneeded = ("inputs", "replace", "runner", "runner_of")
    kept = {key: value for key, value in subject.items() if key not in unneeded}
    return cast(Subject, kept) if "upload" in subject else None


def _source(origin: object, subject: Subject) -> str:
    changes = [subject.get(key) for key in ("shapes", "inputs", "replace")]
    changes += [{key: subject.get(key)} for key in ("params", "function", "calibration") if subject.get(key)]
    return hashlib.sha256(json.dumps([origin, changes], sort_keys=True).encode()).hexdigest()


def _refuse_export_options(subject: Subject, name: str) -> None:
    for key, value in measurement.changing(subject, "export").items():
        if value and key != "backend":  # which may state the backend that it has
            flag = OPTIONS[key].flag
            raise InputError(f"{flag} has no effect on {name}, which is already exported. Leave it out.")
