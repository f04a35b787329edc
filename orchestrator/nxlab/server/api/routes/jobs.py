"""Jobs, their logs and their files."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.jobs import Events, Job, JobFiles, JobList
from nxlab.documents.requests import JobRequest, RerunRequest
from nxlab.errors import InputError
from nxlab.jobs import files, naming, people, viewers, views
from nxlab.server.api import downloads
from nxlab.server.api.access import Submitter, TheLab, Viewer
from nxlab.server.api.gate import Caller
from nxlab.server.api.job_filter import JobFilter
from nxlab.server.coordinator.lab import Lab
from nxlab.store import jobs
from nxlab.store.records import JobRecord

router = APIRouter(tags=["jobs"])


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


def _run_again(lab: Lab, job: JobRecord, user: str, request_id: str | None) -> str:
    side = job.sides[0]
    if side.source or "sweep" not in job.options.get("labels", {}):
        return lab.submissions.rerun(job.id, user, request_id)
    # A sweep's refused variant has only what was asked for: no workload, runner or data set.
    request: JobRequest = {"subjects": [side.subject], "options": job.options}
    if request_id:
        request["request_id"] = request_id
    return lab.submissions.submit(request, user)


@router.post("/jobs")
def submit(body: JobRequest, lab: TheLab, caller: Submitter) -> Job:
    """Upload the files first. Sending the same `request_id` again gives the same job."""
    return _document(lab, lab.submissions.submit(body, caller.name))


@router.get("/jobs")
def recent(
    lab: TheLab,
    caller: Viewer,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 20,
    *,
    wanted: JobFilter,
) -> JobList:
    with lab.database.read() as connection:
        found = views.listed_jobs(connection, jobs.matching(connection, limit, wanted))
    shown = list(map(viewers.listed, found)) if caller.role == "viewer" else found
    return {"schema_version": SCHEMA_VERSION, "jobs": shown}


@router.get("/jobs/{job}")
def status(job: str, lab: TheLab, caller: Viewer) -> Job:
    found = _document(lab, job)
    return viewers.job(found) if caller.role == "viewer" else found


@router.get("/jobs/{job}/events")
async def log(
    job: str,
    request: Request,
    lab: TheLab,
    caller: Viewer,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
    wait_s: Annotated[float, Query(ge=0, le=30)] = 0,
) -> Events:
    """The log lines after the one with id `after`. Waits up to `wait_s` for one to come. A viewer gets none."""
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


@router.post("/jobs/{job}/cancel")
def cancel(job: str, lab: TheLab, caller: Submitter) -> Job:
    _require_owner(lab, job, caller)
    return _document(lab, lab.submissions.cancel(job, caller.name))


@router.post("/jobs/{job}/rerun")
def rerun(job: str, body: RerunRequest, lab: TheLab, caller: Submitter) -> Job:
    """A new job or, with `missing`, this one reopened for the runs that gave no result."""
    if not body.get("missing"):
        return _document(lab, _run_again(lab, _find(lab, job), caller.name, body.get("request_id")))
    _require_owner(lab, job, caller)
    with lab.database.read() as connection:
        if naming.job_called(connection, job).finished:
            lab.allowances.require_queue_room(connection, caller.name)
    return _document(lab, lab.submissions.complete(job))


@router.get("/jobs/{job}/files")
def list_files(job: str, lab: TheLab, _: Submitter) -> JobFiles:
    found = files.of_job(lab.library, _find(lab, job))
    return {
        "schema_version": SCHEMA_VERSION,
        "files": [{"path": name, "size": downloads.size(parts)} for name, parts in found.items()],
    }


@router.get("/jobs/{job}/files/{path:path}", response_class=StreamingResponse)
def download(job: str, path: str, lab: TheLab, _: Submitter) -> StreamingResponse:
    if (parts := files.of_job(lab.library, _find(lab, job)).get(path)) is None:
        raise InputError(f"Job {job} has no file {path!r}.", "not-found")
    files.require_sound(lab.library, path, parts)
    return downloads.attachment(parts)
