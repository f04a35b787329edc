"""Decides whether a job may be bundled, and writes its bundle as a zip."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from nxlab import __version__
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.bundles import MANIFEST, BundledGraph, BundledResult, BundleManifest
from nxlab.documents.jobs import Job
from nxlab.errors import InputError
from nxlab.jobs import files, naming, publishing, views
from nxlab.jobs.bundles import header
from nxlab.jobs.bundles.layout import GOLDEN, Layout
from nxlab.jobs.library import Library
from nxlab.jobs.pipelines.exports import SOURCES
from nxlab.report import outcome_wording
from nxlab.store.records import JobRecord, Side
from nxlab.userfiles import load_json
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, SCENARIO, SETTINGS
from nxlab_agent.contract import OUTPUTS, File

_HEADER = "model.h"


def write(library: Library, name: str, out: IO[bytes]) -> BundleManifest:
    """`name` is a job's id or NAME@TAG."""
    with library.database.read() as connection:
        record = publishing.job_of(connection, name) if "@" in name else naming.job_called(connection, name)
        job = views.document(connection, record)
    if why := _refusal(record, job):
        raise InputError(why, "not-bundled")
    side, blobs = record.sides[0], library.artifacts.blobs
    workload = library.get(side.workload or "", reread=True)
    sources = {
        key.removeprefix(f"{SOURCES}/"): blobs.kept(blob, key, reread=True).path
        for key, blob in side.export_files.items()
        if key.startswith(f"{SOURCES}/")
    }
    layout, results = Layout(workload, sources), list(_results(job))
    device = results[0]["device"]["id"]
    contents: dict[str, Path | bytes] = {
        **layout.files(),
        _HEADER: header.write(layout, job["name"], job["id"]).encode(),
        **{
            f"{GOLDEN}/{key}": file.path
            for key, file in workload.files.items()
            if key in (*workload.info.shipped, SETTINGS)
        },
        **dict(_golden_outputs(library, record, device, workload.info.outputs)),
    }
    commit, dirty = _commit(job, side)
    # The workload's own record also serves an exported folder, and is gone once a graph is replaced.
    export = load_json(workload.files[EXPORT_RECORD].path, EXPORT_RECORD) if layout.record else {}
    manifest = BundleManifest(
        schema_version=SCHEMA_VERSION,
        nxlab=__version__,
        name=job["name"],
        job=job["id"],
        published=name if "@" in name else job["published"],
        finished_at=job["finished_at"],
        commit=commit,
        dirty=dirty,
        workload=workload.hash,
        toolchain=export.get("toolchain"),
        outcome=outcome_wording.headline(job),
        cautions=list(dict.fromkeys(_cautions(job, results))),
        graphs=list(_graphs(layout, export)),
        results=results,
        golden={
            "scenario": f"{GOLDEN}/{SCENARIO}",
            "device": device,
            "outputs": {dst: f"{GOLDEN}/{EXPECTED}/{dst}" for dst in workload.info.outputs},
        },
        files={key: _sha256(contents[key]) for key in sorted(contents)},
    )
    contents[MANIFEST] = (json.dumps(manifest, indent=2, ensure_ascii=False) + "\n").encode()
    _zip(contents, out)
    return manifest


def _refusal(record: JobRecord, job: Job) -> str | None:
    start, side = f"Job {job['id']} cannot be bundled", record.sides[0]
    if job["kind"] != "run":
        what = "a comparison" if job["kind"] == "compare" else "an export, which ran on no device"
        return f"{start}: it is {what}. Submit the model, and bundle that job."
    if job["finished_at"] is None:
        return f"{start} yet: it is {job['state']}. Wait with `nxlab status {job['id']} --wait`."
    if job["state"] != "passed":
        return f"{start}: it did not pass ({job['state']}). `nxlab status {job['id']}` says why."
    if job["over_budget"]:
        return f"{start}: it did not pass its suite's budget. {job['over_budget']}"
    if "only_metrics" in record.options:
        return (
            f"{start}: only some of its checks counted. Run `nxlab submit {job['id']}`, and bundle that job."
        )
    if side.backend != "nx":
        return (
            f"{start}: it ran on the backend {side.backend}, which has no VGF. `nxlab fetch` saves its .pte."
        )
    if side.left_out:
        return f"{start}: only the parts of its model that NX can run were run. Replace the other operators."
    return None


def _results(job: Job) -> Iterator[BundledResult]:
    """A real phone's comes first, so that it gives the golden outputs."""
    for run in sorted(job["runs"], key=lambda run: not run["device"] or run["device"]["kind"] != "android"):
        if run["device"]:
            yield BundledResult(
                device=run["device"],
                readings=run["readings"],
                latency_ms=run["latency_ms"],
                dispatches=run["dispatches"],
                quality=run["quality"],
                checks=run["checks"],
                provenance=run["provenance"],
            )


def _cautions(job: Job, results: list[BundledResult]) -> Iterator[str]:
    if job["timing_only"]:
        yield "It was only timed: its quality was not judged."
    yield from (one["message"] for result in results for one in result["checks"] if one["result"] != "held")
    if all(one["latency_ms"] and one["latency_ms"]["source"] != "measured" for one in results):
        yield "It has not run on a phone: its times are emulated, and any cycles are synthetic."


def _golden_outputs(
    library: Library, record: JobRecord, device: str, outputs: list[str]
) -> Iterator[tuple[str, Path]]:
    """These are the device's own, since a correct runner may differ from PyTorch by a step."""
    saved = files.of_job(library, record)
    for dst in outputs:
        if (parts := saved.get(name := f"{device}/{OUTPUTS}/{dst}")) is None:
            message = f"The lab no longer has {name} of job {record.id}. Bundle the job that `nxlab rerun` makes of it."
            raise InputError(message, "not-bundled")
        files.require_sound(library, name, parts)
        yield f"{GOLDEN}/{EXPECTED}/{dst}", parts[0]


def _commit(job: Job, side: Side) -> tuple[str | None, bool | None]:
    """A job that ran an earlier one's workload has no label of its own."""
    labels = job["labels"]
    is_changed = any(
        one.get(key) for one in (side.subject, side.model or {}) for key in ("inputs", "replace")
    )
    if "commit" in labels:
        return labels["commit"], is_changed or (labels["dirty"] == "true" if "dirty" in labels else None)
    if not (origin := side.model and side.model["upload"].get("origin")):
        return None, None
    return origin["commit"], origin["dirty"] or is_changed


def _graphs(layout: Layout, export: Mapping[str, Any]) -> Iterator[BundledGraph]:
    models = {model.graph: model for model in layout.models}
    reports = {one["uid"]: one["report"] for one in export.get("graphs", ())}
    for entry in layout.graphs:
        model = models.get(entry.uid)
        report = reports.get(entry.uid, export) if model else {}
        yield BundledGraph(
            uid=entry.uid,
            file=layout.places[entry.uid],
            include=model.include if model else None,
            model=report.get("model"),
            precision=report.get("precision"),
            layer_precision=report.get("layer_precision", {}),
            toolchain=report.get("toolchain"),
            calibrated_on=report.get("calibrated_on"),
            warnings=export.get("warnings", []) if model else [],
        )


def _sha256(content: Path | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else File.of(content).sha256


def _zip(contents: Mapping[str, Path | bytes], out: IO[bytes]) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        for name in sorted(contents):
            entry = zipfile.ZipInfo(name)  # with no time or mode of the lab's own files
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            with archive.open(entry, "w", force_zip64=True) as stream:
                if isinstance(content := contents[name], bytes):
                    stream.write(content)
                else:
                    with content.open("rb") as source:
                        shutil.copyfileobj(source, stream)
