"""Renders the lab's pages. Each also stands alone as one file. Their only script is a sequence's player."""

import base64
import hashlib
import time
from collections.abc import Sequence
from typing import Any

from nxlab import __version__
from nxlab.documents import NO_SUITE
from nxlab.documents.jobs import Measurement, Run
from nxlab.documents.results import Looks, Reel
from nxlab.errors import InputError, LabError
from nxlab.fleet import views as fleet
from nxlab.jobs import naming, people, sweeps, viewers
from nxlab.jobs import views as job_views
from nxlab.jobs.library import Library
from nxlab.jobs.pipelines import drafts
from nxlab.jobs.quality import playback
from nxlab.jobs.quality.kept_outputs import looks
from nxlab.limits import MIB
from nxlab.report import (
    html,
    layer_wording,
    nightly_wording,
    sweeps_and_nights,
)
from nxlab.report import jobs as job_report
from nxlab.report.charts import Sources
from nxlab.server.web import attention, job_lists, models, side_by_side
from nxlab.server.web.buttons import NOBODY, Reader
from nxlab.store import devices, events, jobs
from nxlab.store.blobs import Blobs
from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, JobState
from nxlab.store.records import Side
from nxlab.tracking.regressions import incident_views
from nxlab.tracking.regressions import views as regression_views
from nxlab.tracking.suites import views as suite_views

POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data: 'self'; base-uri 'none'; form-action 'self';"
    f" script-src 'sha256-{base64.b64encode(hashlib.sha256(html.PLAYER.encode()).digest()).decode()}'"
)
_ROWS = 30
_LISTED = 50
_RECENT = 10
_NAMED_FROM = 200  # the newest jobs, whose names the list of models offers
_LOG_LINES = 500
_POINTS = 400
_MAX_SOURCE_BYTES = MIB

_templates = html.environment("nxlab.server.web")
_templates.globals.update(
    draw=html.text,
    nightly_words=nightly_wording,
    version=__version__,
    policy=POLICY,
    model_path=models.path,
    model_of=models.name_of,
)


def _render(template: str, root: str | None, reader: Reader = NOBODY, **values: Any) -> str:
    """`root` leads from the page to the lab's front page, so links work behind a proxy's prefix. A file has none."""
    return _templates.get_template(template).render(root=root, reader=reader, **values)


def overview(connection: Connection, reader: Reader = NOBODY) -> str:
    queued = jobs.newest(connection, _ROWS, state=JobState.QUEUED)
    active = [*jobs.newest(connection, _ROWS, state=JobState.RUNNING), *reversed(queued)]
    known = devices.everything(connection)
    return _render(
        "overview.html",
        "./",
        reader,
        devices=[fleet.document(device) for device in known],
        drained={device.id for device in known if device.drained},
        hosts=fleet.host_documents(connection),
        active=[job_views.document(connection, jobs.get(connection, job.id)) for job in active],
        counts={state: jobs.count(connection, state) for state in UNFINISHED_JOBS},
        finished=job_lists.folded(connection, jobs.Filter(), _RECENT, finished_only=True).families,
        morning=attention.of_lab(connection, is_viewer=reader.role == "viewer"),
    )


def job_list(connection: Connection, wanted: jobs.Filter, notice: str = "") -> str:
    named = {key: getattr(wanted, key) for key in ("user", "name", "kind", "commit", "parent")}
    narrowed = [(key, value) for key, value in named.items() if value]
    narrowed += [("label", f"{key}={value}") for key, value in wanted.labels.items()]
    if wanted.since is not None:
        narrowed.append(("within_s", str(round(time.time() - wanted.since))))
    return _render(
        "jobs.html",
        "./",
        listing=job_lists.folded(connection, wanted, _LISTED),
        wanted=wanted,
        narrowed=narrowed,
        states=list(JobState),
        notice=notice,
    )


def pair(connection: Connection, names: Sequence[str], reader: Reader = NOBODY) -> str:
    """The older of the two jobs is A."""
    picked = {one.id: one for one in (naming.job_called(connection, name) for name in names[:_LISTED])}
    if len(picked) != 2 or any(one.kind != "run" for one in picked.values()):
        return job_list(
            connection, jobs.Filter(), "Tick two jobs that each ran one model, and then compare them."
        )
    records = sorted(picked.values(), key=lambda one: one.seq)
    a, b = (job_views.document(connection, one) for one in records)
    a, b = (viewers.job(one) if reader.role == "viewer" else one for one in (a, b))
    return _render(
        "pair.html",
        "./",
        reader,
        a=a,
        b=b,
        report=side_by_side.report(a, b, is_scored_alike=side_by_side.is_scored_alike(*records)),
        command=side_by_side.command(*records),
    )


def all_models(connection: Connection) -> str:
    tracked = models.overviews(connection)
    others = dict.fromkeys(
        one.name
        for one in jobs.matching(connection, _NAMED_FROM, jobs.Filter(kind="run"))
        if not one.is_the_lab
    )
    known = {one.name for one in tracked}
    return _render(
        "all_models.html", "./", models=tracked, others=[name for name in others if name not in known]
    )


def model(connection: Connection, name: str, reader: Reader = NOBODY) -> str:
    recent = job_lists.folded(connection, jobs.Filter(name=name), _RECENT).families
    found = models.detail(connection, name)
    if not (recent or found.overview.places or found.overview.troubles):
        raise InputError(f"No suite, published name or job has a model called {name!r}.", "not-found")
    return _render("model.html", "../", reader, found=found, recent=recent)


def night(connection: Connection, night_id: int, reader: Reader = NOBODY) -> str:
    found = suite_views.night(connection, night_id)
    found = viewers.night(connection, found) if reader.role == "viewer" else found
    return _render(
        "night.html",
        "../",
        night=found,
        report=sweeps_and_nights.of_night(found),
        listing=job_lists.folded(connection, jobs.Filter(parent=str(night_id)), _LISTED),
    )


def job(
    connection: Connection, library: Library, name: str, reader: Reader = NOBODY, *, as_file: bool = False
) -> str:
    artifacts = library.artifacts
    record = naming.job_called(connection, name)
    is_viewer = reader.role == "viewer"
    left_out_up_to = 0 if is_viewer else events.id_before_last(connection, record.id, _LOG_LINES)
    document = job_views.document(connection, record)
    document = viewers.job(document) if is_viewer else document

    def looks_of(run: Run, side: str) -> Looks:
        found = looks(artifacts.jobs / record.id / run["attempts"][-1]["id"], side)
        return {**found, "worst": []} if is_viewer else found

    address = None if as_file else f"../api/v1/jobs/{record.id}/frames"
    reels = {
        attempt: list(playback.reels(library, record.id, attempt, address=address))
        for run in document["runs"]
        if run["frames"] and not is_viewer and (attempt := run["attempts"][-1]["id"])
    }

    def reels_of(run: Run) -> list[Reel]:
        return reels.get(run["attempts"][-1]["id"], []) if run["attempts"] else []

    compared = [run["comparison"] for run in document["runs"] if run["comparison"]]
    results: list[list[Measurement]] = [[one["a"] for one in compared], list(document["runs"])]
    sources = [
        {} if is_viewer else _sources(artifacts.blobs, side, own)
        for side, own in zip(record.sides, results[-len(record.sides) :], strict=True)
    ]
    return _render(
        "job.html",
        None if as_file else "../",
        NOBODY if as_file else reader,
        job=document,
        owner=people.answerable_for(connection, record.user, record.suite),
        report=job_report.report(document, job_report.Kept(looks_of, sources, reels_of)),
        script=html.PLAYER if any(reels.values()) else None,
        log=(viewers.log if is_viewer else job_views.log)(connection, record, left_out_up_to)["events"],
        log_is_cut=bool(left_out_up_to),
        children=job_lists.folded(connection, jobs.Filter(parent=record.id), _RECENT).families,
        fed=regression_views.series_of_job(connection, record.id),
    )


def _sources(blobs: Blobs, side: Side, results: list[Measurement]) -> Sources:
    """Reads the uploaded Python files that some layer names, as far as the lab still has them."""
    uploaded = side.subject["upload"]["files"] if "upload" in side.subject else {}
    if side.model and drafts.is_pipeline(side.model):
        uploaded = drafts.model_files(blobs, side.model)
    named = {row["file"] for one in results if one["cycles"] for row in layer_wording.rows(one["cycles"])}
    sources = {}
    for name, sha256 in uploaded.items():
        if name in named and name.endswith(".py"):
            try:
                file = blobs.file(sha256, name)
                content = file.path.read_bytes() if file.size <= _MAX_SOURCE_BYTES else b""
            except (LabError, OSError):
                continue
            # Bytes split where Python's own lines end; text would also split at a form feed.
            sources[name] = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
    return sources


def sweep(connection: Connection, sweep_id: str, reader: Reader = NOBODY, *, as_file: bool = False) -> str:
    found = sweeps.document(connection, sweep_id)
    found = viewers.sweep(found) if reader.role == "viewer" else found
    return _render(
        "sweep.html",
        None if as_file else "../",
        sweep=found,
        report=sweeps_and_nights.of_sweep(found),
    )


def all_series(connection: Connection, suite: str | None, workload: str | None, model: str | None) -> str:
    def wanted(series: Any) -> bool:
        given = ((suite, series["suite"] or NO_SUITE), (workload, series["name"]), (model, series["model"]))
        return all(not asked or asked == value for asked, value in given)

    listed = [one for one in regression_views.all_series(connection) if wanted(one)]
    return _render(
        "all_series.html",
        "./",
        series=listed,
        suites=suite_views.all_suites(connection),
        findings=attention.findings(
            connection, {one["id"] for one in listed} if suite or workload or model else None
        ),
        filters=[value for value in (suite, workload, model) if value],
    )


def series(connection: Connection, series_id: str) -> str:
    found = regression_views.history(connection, series_id, _POINTS)
    incidents = [one for one in attention.findings(connection, [series_id]) if one.state == "incident"]
    return _render("series.html", "../", incidents=incidents, **found)


def regression(connection: Connection, regression_id: int, reader: Reader = NOBODY) -> str:
    found = regression_views.regression(connection, regression_id)
    return _render(
        "regression.html",
        "../",
        reader,
        regression=found,
        **regression_views.history(connection, found["series"]["id"], _POINTS),
    )


def incident(connection: Connection, incident_id: int, reader: Reader = NOBODY) -> str:
    return _render("incident.html", "../", reader, incident=incident_views.incident(connection, incident_id))


def refusal(message: str, heading: str = "Not found", root: str = "../") -> str:
    return _render("refusal.html", root, message=message, heading=heading)
