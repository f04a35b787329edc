"""Turns what a user asked to run into a checked workload."""

import hashlib
import json
import threading
from collections.abc import Mapping
from typing import cast

from nxlab.coordinator.lab import Lab
from nxlab.documents.requests import Subject
from nxlab.errors import InputError
from nxlab.export import ExportError, ExportRequest
from nxlab.jobs import library, lookup
from nxlab.jobs.sides import Side, sides_of
from nxlab.runners import registry
from nxlab.store.artifacts import files_under
from nxlab.workloads.sources import kind_of
from nxlab_agent.contract import Progress

_SCENARIO = "scenario.json"


def resolve(lab: Lab, subject: Subject) -> Side:
    """Does all that is quick, so that bad input is refused at once. A model is left for `export`."""
    if sum(key in subject for key in ("upload", "published", "job")) != 1:
        raise InputError("A subject needs exactly one of `upload`, `published` and `job`.")
    with lab.database.read() as connection:
        if "runner_of" in subject:
            runner = sides_of(lookup.job(connection, subject["runner_of"]))[-1].runner
        else:
            runner = registry.pin(connection, subject.get("runner"))
    if "upload" not in subject:
        return _from_earlier(lab, subject).model_copy(update={"runner": runner})
    upload = subject["upload"]
    if upload["entry"] not in upload["files"]:
        raise InputError(f"{upload['entry']} is not among the uploaded files.")
    side = Side(name=upload["name"], subject=dict(subject), runner=runner)
    side.source = _source([upload["entry"], upload["files"]], subject)
    if kind_of(upload["entry"]) == "model":
        if subject.get("shapes"):
            raise InputError(
                f"--shape cannot change {upload['entry']}: a model's shapes are its example inputs'."
            )
        lab.exporter.resolve(_export_request(lab, subject, validate=False))
    else:
        _refuse_export_options(subject, upload["entry"])
        _adopt(lab, side, upload["files"], upload["entry"])
    return side


def export(lab: Lab, side: Side, progress: Progress, cancel: threading.Event, *, validate: bool) -> None:
    """Fills in the side. Whatever a failed export left for debugging is kept there too."""
    try:
        exported = lab.exporter.export(
            _export_request(lab, cast(Subject, side.subject), validate), progress, cancel
        )
    except ExportError as error:
        if error.folder is not None:
            side.export_files = {
                name: lab.blobs.put(path) for name, path in files_under(error.folder).items()
            }
        raise
    if exported.cached:
        progress(f"{side.name} was exported before; using that")
    side.export = dict(exported.report)
    side.export_files = {name: lab.blobs.put(path) for name, path in files_under(exported.folder).items()}
    _adopt(lab, side, side.export_files, _SCENARIO)


def _export_request(lab: Lab, subject: Subject, validate: bool) -> ExportRequest:
    upload = subject["upload"]
    files = library.uploaded(lab, upload["files"])
    return ExportRequest(files, upload["entry"], subject.get("precision"), subject.get("toolchain"), validate)


def _adopt(lab: Lab, side: Side, manifest: Mapping[str, str], entry: str) -> None:
    workload = library.add(lab, manifest, entry, cast(Subject, side.subject))
    side.workload = workload.hash
    side.name = workload.info.name or side.name
    side.input_shapes = {uid: list(dims) for uid, dims in workload.info.input_shapes.items()}
    side.notes = list(workload.info.notes)


def _from_earlier(lab: Lab, subject: Subject) -> Side:
    with lab.database.read() as connection:
        if "published" in subject:
            job, name = lookup.published_job(connection, subject["published"]), subject["published"]
        else:
            job = lookup.job(connection, subject["job"])
            name = job.name
    _refuse_export_options(subject, name)
    *others, side = sides_of(job)
    if others or side.workload is None:
        raise InputError(
            f"Job {job.id} has no single workload to run: it is a comparison, or its export never ended."
        )
    side.subject = dict(subject)
    files = library.get(lab, side.workload).files
    if any(subject.get(key) for key in ("shapes", "inputs", "replace")):
        _adopt(lab, side, {path: file.sha256 for path, file in files.items()}, _SCENARIO)
        side.source = _source(side.source, subject)
    side.name = name
    return side


def _source(origin: object, subject: Subject) -> str:
    changes = [subject.get(key) for key in ("shapes", "inputs", "replace")]
    return hashlib.sha256(json.dumps([origin, changes], sort_keys=True).encode()).hexdigest()


def _refuse_export_options(subject: Subject, name: str) -> None:
    for option in ("precision", "toolchain"):
        if option in subject:
            raise InputError(f"--{option} has no effect on {name}, which is already exported. Leave it out.")
