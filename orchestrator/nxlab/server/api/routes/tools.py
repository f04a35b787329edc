"""Serves images, runners and their builds, Model Explorer, and the analysis of captures made by hand."""

import json
import threading

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from nxlab.cycles import mlia
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Images, Inspection, Runners
from nxlab.documents.requests import AnalyzeRequest, InspectRequest, RunnerBuildRequest, RunnerRequest
from nxlab.errors import CancelledError
from nxlab.jobs import inspections
from nxlab.runners import builds, registry
from nxlab.server.api import answers
from nxlab.server.api.answers import Lines, stream
from nxlab.server.api.gate import Admin, Submitter, TheLab, Viewer
from nxlab_agent.contract import Progress

tool_routes = APIRouter(tags=["tools"])


@tool_routes.get("/images")
def list_images(lab: TheLab, _: Viewer) -> Images:
    """Lists the lab's images, with their pins and whether each is built."""
    return {"schema_version": SCHEMA_VERSION, "images": lab.images.describe()}


@tool_routes.post("/images/{name}/build", response_class=Lines)
def build(name: str, lab: TheLab, caller: Admin) -> Lines:
    """Builds an image unless it is built. The answer is streamed."""

    def work(progress: Progress, abandoned: threading.Event) -> Images:
        lab.exporter.lock_packages(name, progress)
        lab.images.ensure(name, progress)
        return list_images(lab, caller)

    return stream(work)


@tool_routes.post("/analyses", response_class=Lines)
def analyze(body: AnalyzeRequest, lab: TheLab, _: Submitter) -> Lines:
    """Decodes an uploaded capture. The answer is streamed."""
    return stream(lambda progress, _: mlia.analyze(lab.artifacts, lab.mlia, body, progress))


inspection_routes = APIRouter(prefix="/inspections", tags=["tools"])


@inspection_routes.post("", response_class=Lines)
def start_inspection(body: InspectRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Opens a Model Explorer for its caller alone, until it is unused for five minutes. The answer is streamed."""

    def work(progress: Progress, abandoned: threading.Event) -> Inspection:
        inspection = inspections.start(lab.library, lab.explorers, body, caller.name, progress)
        if abandoned.is_set():
            lab.explorers.close(caller.name, inspection["id"])
            raise CancelledError
        return inspection

    return stream(work)


@inspection_routes.post("/{key}/requests", response_class=Response)
async def relay(
    key: str, method: str, path: str, request: Request, lab: TheLab, caller: Submitter, content_type: str = ""
) -> Response:
    """Passes one HTTP request on. The header Nxlab-Reply holds the reply's status and headers, as JSON.

    The reply leaves as opaque bytes, so that it never becomes a page of the lab's origin.
    """
    session = lab.explorers.get(caller.name, key)
    status, headers, content = await run_in_threadpool(
        session.request, method, path, {"Content-Type": content_type}, await request.body()
    )
    wrapper = {"Nxlab-Reply": json.dumps([status, headers]), "X-Content-Type-Options": "nosniff"}
    return Response(content, headers=wrapper, media_type="application/octet-stream")


@inspection_routes.delete("/{key}", status_code=204)
def close_inspection(key: str, lab: TheLab, caller: Submitter) -> None:
    """Closes the caller's Model Explorer."""
    lab.explorers.close(caller.name, key)


runner_routes = APIRouter(prefix="/runners", tags=["runners"])


@runner_routes.get("")
def list_runners(lab: TheLab, _: Viewer) -> Runners:
    """Lists the registered runners."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "runners": registry.documents(connection)}


@runner_routes.post("")
def add(body: RunnerRequest, lab: TheLab, caller: Admin) -> Runners:
    """Registers a runner. Only the first becomes the default by itself."""
    registry.add(lab.database, lab.blobs, body.get("name"), body["apk"], body.get("layer"))
    return list_runners(lab, caller)


@runner_routes.get("/{name}/file", response_class=StreamingResponse)
def download_runner(name: str, lab: TheLab, _: Submitter) -> StreamingResponse:
    """Sends a runner's APK or executable."""
    with lab.database.read() as connection:
        runner = registry.get(connection, name)
    return answers.attachment([lab.blobs.kept(runner.sha256, runner.file, reread=True).path])


@runner_routes.post("/{name}/default")
def make_default(name: str, lab: TheLab, caller: Admin) -> Runners:
    """Makes a runner the one that new jobs use unless they name another."""
    with lab.database.write() as connection:
        registry.set_default(connection, name)
    return list_runners(lab, caller)


@runner_routes.delete("/{name}")
def remove(name: str, lab: TheLab, caller: Admin) -> Runners:
    """Forgets a runner. Jobs that were given it keep it."""
    with lab.database.write() as connection:
        registry.remove(connection, name)
    return list_runners(lab, caller)


build_routes = APIRouter(tags=["runners"])


@build_routes.post("/runner-builds", response_class=Lines)
def build_runner(body: RunnerBuildRequest, lab: TheLab, _: Admin) -> Lines:
    """Builds and registers a runner. The answer is streamed, and the build stops if the caller goes."""
    return stream(
        lambda progress, abandoned: builds.build(
            lab.database, lab.artifacts, lab.images, body, progress, abandoned
        )
    )
