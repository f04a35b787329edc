"""Model Explorer. Its replies leave here as opaque bytes, so they never become pages of the lab's origin."""

import json
import threading

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from nxlab.documents.lab import Inspection
from nxlab.documents.requests import InspectRequest
from nxlab.errors import CancelledError
from nxlab.jobs import inspections
from nxlab.server.api.access import Submitter, TheLab
from nxlab.server.api.streaming import Lines, stream
from nxlab_agent.contract import Progress

router = APIRouter(prefix="/inspections", tags=["tools"])


@router.post("", response_class=Lines)
def start_inspection(body: InspectRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Streams. The inspection is its caller's alone, and ends when it has not been used for five minutes."""

    def work(progress: Progress, abandoned: threading.Event) -> Inspection:
        inspection = inspections.start(lab.library, lab.explorers, body, caller.name, progress)
        if abandoned.is_set():
            lab.explorers.close(caller.name, inspection["id"])
            raise CancelledError
        return inspection

    return stream(work)


@router.post("/{key}/requests", response_class=Response)
async def relay(
    key: str, method: str, path: str, request: Request, lab: TheLab, caller: Submitter, content_type: str = ""
) -> Response:
    """Passes one HTTP request on. The header Nxlab-Reply holds the reply's status and headers, as JSON."""
    session = lab.explorers.get(caller.name, key)
    status, headers, content = await run_in_threadpool(
        session.request, method, path, {"Content-Type": content_type}, await request.body()
    )
    wrapper = {"Nxlab-Reply": json.dumps([status, headers]), "X-Content-Type-Options": "nosniff"}
    return Response(content, headers=wrapper, media_type="application/octet-stream")


@router.delete("/{key}", status_code=204)
def close_inspection(key: str, lab: TheLab, caller: Submitter) -> None:
    lab.explorers.close(caller.name, key)
