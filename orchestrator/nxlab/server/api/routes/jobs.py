"""Serves jobs with their logs and files, and uploads, sweeps and published names."""

import tempfile
import time
from contextlib import ExitStack
from typing import Annotated, Literal

from annotated_types import MaxLen
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Base64Bytes
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.jobs import Events, Job, JobFiles, JobKind, JobList, JobState
from nxlab.documents.lab import Document, MissingBlobs, PublishedList, TagHistory
from nxlab.documents.requests import BlobsRequest, JobRequest, ProtectRequest, RerunRequest
from nxlab.documents.sweeps import Sweep, SweepRequest
from nxlab.errors import InputError
from nxlab.jobs import files, naming, people, publishing, sweeps, viewers, views
from nxlab.jobs.bundles import contents as bundles
from nxlab.jobs.quality import playback
from nxlab.limits import MAX_FILES
from nxlab.names import check_name
from nxlab.server.api import answers
from nxlab.server.api.gate import Caller, Submitter, TheLab, Viewer
from nxlab.server.coordinator.lab import Lab
from nxlab.store import enums, jobs
from nxlab.store.jobs import Filter
from nxlab.store.records import JobRecord
from nxlab.workloads.scenario_models import identifier


def _filter(
    state: JobState | Literal[""] | None = None,  # a form sends a choice that was left open as empty
    user: str | None = None,
    name: str | None = None,
    kind: JobKind | None = None,
    search: Annotated[
        str | None, Query(description="Words, each in the name, user, a label or the id", max_length=200)
    ] = None,
    commit: Annotated[str | None, Query(description="The start of the label `commit`")] = None,
    label: Annotated[list[str] | None, Query(description="KEY=VALUE; all must match")] = None,
    within_s: Annotated[float | None, Query(gt=0, le=1e12, description="Submitted this recently")] = None,
    parent: Annotated[str | None, Query(description="The id of a sweep, night, bisection or job")] = None,
    before: Annotated[str | None, Query(description="Only jobs older than this one: the next page")] = None,
) -> Filter:
    pairs = [one.partition("=") for one in label or ()]
    if malformed := [key for key, equals, _ in pairs if not equals]:
        raise InputError(f"The label {malformed[0]!r} is not KEY=VALUE.")
    return Filter(
        state=enums.JobState(state) if state else None,
        user=user,
        name=name,
        kind=kind,
        search=search,
        commit=commit,
        labels={key: value for key, _, value in pairs},
        since=time.time() - within_s if within_s else None,
        parent=parent,
        before=before,
    )


JobFilter = Annotated[Filter, Depends(_filter)]


job_routes = APIRouter(tags=["jobs"])


def _find(lab: Lab, name: str) -> JobRecord:
    with lab.database.read() as connection:
        return naming.job_called(connection, name)


def _document(lab: Lab, name: str) -> Job:
    with lab.database.read() as connection:
        return views.document(connection, naming.job_called(connection, name))


def _require_owner(lab: Lab, name: str, caller: Caller) -> None:
    with lab.database.read() as connection:
        job = naming.job_called(connection, name)
        owner = people.answerable_for(connection, job.user, job.suite)
        people.require_owner(connection, caller.name, owner, f"Job {job.id}", "change")


@job_routes.post("/jobs")
def submit(body: JobRequest, lab: TheLab, caller: Submitter) -> Job:
    """Submits a job whose files have been uploaded. Sending the same `request_id` again gives the same job."""
    return _document(lab, lab.submissions.submit(body, caller.name))


@job_routes.get("/jobs")
def recent(
    lab: TheLab,
    caller: Viewer,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 20,
    *,
    wanted: JobFilter,
) -> JobList:
    """Lists the jobs that match the query, newest first."""
    with lab.database.read() as connection:
        found = views.listed_jobs(connection, jobs.matching(connection, limit, wanted))
    shown = list(map(viewers.listed, found)) if caller.role == "viewer" else found
    return {"schema_version": SCHEMA_VERSION, "jobs": shown}


@job_routes.get("/jobs/{job}")
def status(job: str, lab: TheLab, caller: Viewer) -> Job:
    """Gives a job's state and results."""
    found = _document(lab, job)
    return viewers.job(found) if caller.role == "viewer" else found


@job_routes.get("/jobs/{job}/events")
async def log(
    job: str,
    request: Request,
    lab: TheLab,
    caller: Viewer,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
    wait_s: Annotated[float, Query(ge=0, le=30)] = 0,
) -> Events:
    """Gives the log lines after the id `after`, waiting up to `wait_s` for one. A viewer gets none."""
    log_of = viewers.log if caller.role == "viewer" else views.log

    def read() -> Events:
        with lab.database.read() as connection:
            return log_of(connection, naming.job_called(connection, job), after)

    def has_news() -> bool:
        with lab.database.read() as connection:
            found = naming.job_called(connection, job)
            return found.finished if caller.role == "viewer" else views.has_news(connection, found, after)

    if wait_s:
        job_id = (await run_in_threadpool(_find, lab, job)).id
        await request.app.state.news.wait(job_id, lambda: run_in_threadpool(has_news), wait_s)
    return await run_in_threadpool(read)


@job_routes.post("/jobs/{job}/cancel")
def cancel(job: str, lab: TheLab, caller: Submitter) -> Job:
    """Stops a job, for its owner or an admin."""
    _require_owner(lab, job, caller)
    return _document(lab, lab.submissions.cancel(job, caller.name))


@job_routes.post("/jobs/{job}/rerun")
def rerun(job: str, body: RerunRequest, lab: TheLab, caller: Submitter) -> Job:
    """Makes a new job or, with `missing`, reopens this one for the runs that gave no result."""
    if not body.get("missing"):
        return _document(lab, lab.submissions.rerun(job, caller.name, body.get("request_id")))
    _require_owner(lab, job, caller)
    with lab.database.read() as connection:
        if naming.job_called(connection, job).finished:
            lab.allowances.require_queue_room(connection, caller.name)
    return _document(lab, lab.submissions.complete(job))


@job_routes.get("/jobs/{job}/files")
def list_files(job: str, lab: TheLab, _: Submitter) -> JobFiles:
    """Lists a job's files with their sizes."""
    found = files.of_job(lab.library, _find(lab, job))
    return {
        "schema_version": SCHEMA_VERSION,
        "files": [{"path": name, "size": answers.size(parts)} for name, parts in found.items()],
    }


@job_routes.get("/jobs/{job}/files/{path:path}", response_class=StreamingResponse)
def download(job: str, path: str, lab: TheLab, _: Submitter) -> StreamingResponse:
    """Sends one of a job's files."""
    if (parts := files.of_job(lab.library, _find(lab, job)).get(path)) is None:
        raise InputError(f"Job {job} has no file {path!r}.", "not-found")
    files.require_sound(lab.library, path, parts)
    return answers.attachment(parts)


@job_routes.get("/jobs/{job}/frames/{attempt}/{output}/{track}/{number}.png", response_class=Response)
def frame(
    job: str, attempt: str, output: int, track: str, number: int, lab: TheLab, _: Submitter
) -> Response:
    """Draws a frame of a sequence at full size. The track is `target`, `float` or `device`, or else `a` or `b`."""
    png = playback.frame(lab.library, _find(lab, job).id, attempt, output, track, number)
    return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=3600"})


@job_routes.get("/jobs/{job}/bundle", response_class=StreamingResponse)
def bundle(job: str, lab: TheLab, _: Submitter) -> StreamingResponse:
    """Sends, as a zip, what an engine needs of a job that passed. `job` may also be NAME@TAG."""
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile(dir=lab.artifacts.scratch_root))
        manifest = bundles.write(lab.library, job, file)
        stack.pop_all()
    return answers.archive(file, f"{identifier(manifest['name'])}-{manifest['job']}.zip")


blob_routes = APIRouter(prefix="/blobs", tags=["uploads"])


@blob_routes.post("/missing")
def missing(body: BlobsRequest, lab: TheLab, _: Submitter) -> MissingBlobs:
    """Says which of these SHA-256 hashes the lab has no file for."""
    return {
        "schema_version": SCHEMA_VERSION,
        "missing": [one for one in body["hashes"] if not lab.blobs.has(one)],
    }


class SmallFiles(TypedDict):
    files: Annotated[dict[str, Base64Bytes], MaxLen(MAX_FILES)]  # by SHA-256


@blob_routes.post("")
def upload_many(body: SmallFiles, lab: TheLab, _: Submitter) -> Document:
    """Stores several small files, each given in base64 under its SHA-256."""
    lab.artifacts.require_room(sum(map(len, body["files"].values())))
    lab.blobs.put_all(body["files"])
    return {"schema_version": SCHEMA_VERSION}


@blob_routes.put("/{sha256}")
async def upload(sha256: str, request: Request, lab: TheLab, _: Submitter) -> Document:
    """Stores the body as a file. Files are named by their SHA-256, so one that the lab has is never sent again."""
    lab.blobs.path(sha256)
    lab.artifacts.require_room(int(request.headers.get("content-length", 0)))
    with ExitStack() as stack:
        writer = stack.enter_context(lab.blobs.writer(sha256))
        try:
            async for chunk in request.stream():
                await run_in_threadpool(writer.write, chunk)
        except ClientDisconnect as error:
            raise InputError("The upload was cut short.") from error
        await run_in_threadpool(stack.close)  # syncing a large file takes a while
    return {"schema_version": SCHEMA_VERSION}


published_routes = APIRouter(prefix="/published", tags=["jobs"])


@published_routes.get("")
def published(lab: TheLab, _: Viewer) -> PublishedList:
    """Lists the published names."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "published": publishing.documents(connection)}


@published_routes.get("/{reference}")
def tag_history(reference: str, lab: TheLab, _: Viewer) -> TagHistory:
    """Lists each job that NAME@TAG has named."""
    with lab.database.read() as connection:
        return publishing.history(connection, reference)


@published_routes.post("/{reference}/protect")
def protect(reference: str, body: ProtectRequest, lab: TheLab, caller: Submitter) -> TagHistory:
    """Lets a published name move only for its owner or an admin, who alone may call this."""
    owner = check_name("owner", body["owner"]) if "owner" in body else None
    with lab.database.write() as connection:
        publishing.protect(connection, reference, caller.name, on=True, owner=owner)
        return publishing.history(connection, reference)


@published_routes.post("/{reference}/unprotect")
def unprotect(reference: str, lab: TheLab, caller: Submitter) -> TagHistory:
    """Lets any submitter move a published name."""
    with lab.database.write() as connection:
        publishing.protect(connection, reference, caller.name, on=False)
        return publishing.history(connection, reference)


sweep_routes = APIRouter(tags=["sweeps"])


@sweep_routes.post("/sweeps")
def start_sweep(body: SweepRequest, lab: TheLab, caller: Submitter) -> Sweep:
    """Submits a job for each variant. Upload the files first; follow or cancel the jobs as any others."""
    sweep_id = sweeps.submit(lab.submissions, body, caller.name)
    return sweep_status(sweep_id, lab, caller)


@sweep_routes.get("/sweeps/{sweep}")
def sweep_status(sweep: str, lab: TheLab, caller: Viewer) -> Sweep:
    """Gives a sweep's state and each variant's job."""
    with lab.database.read() as connection:
        found = sweeps.document(connection, sweep)
    return viewers.sweep(found) if caller.role == "viewer" else found
