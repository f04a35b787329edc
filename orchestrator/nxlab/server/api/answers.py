"""Forms the API's special answers: refusals, streamed lines and downloads."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document
from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs.faults import as_lab_error
from nxlab.limits import MIB
from nxlab.server.web import pages
from nxlab_agent.contract import Progress

_STATUS_BY_CODE = {
    "unauthenticated": 401,
    "forbidden": 403,
    "not-found": 404,
    "wrong-method": 405,
    "conflict": 409,
    "too-large": 413,
    "too-many-requests": 429,
    "internal": 500,
    "database-error": 500,
    "lab-disk-full": 507,
}
_CAUSES = {"extra_forbidden": "there is no such key", "predicate_failed": "it holds a NUL character"}
_KEEP_ALIVE_S = 10


def response(error: LabError) -> JSONResponse:
    """Gives every refusal one form: {"error": {"kind", "code", "message"}}."""
    status = _STATUS_BY_CODE.get(error.code, 400 if error.kind in (Fault.INPUT, Fault.WORKLOAD) else 503)
    # Basic, so that a browser asks for the token.
    headers = {401: {"WWW-Authenticate": 'Basic realm="nxlab"'}, 429: {"Retry-After": "1"}}.get(status)
    document = error_document(error)
    document["message"] = document["message"].encode(errors="replace").decode()
    return JSONResponse({"schema_version": SCHEMA_VERSION, "error": document}, status, headers)


async def handle(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        where = ".".join(str(part) for part in problem["loc"][1:]) or "the body"
        cause = _CAUSES.get(problem["type"], problem["msg"])
        return response(InputError(f"In the request, {where}: {cause}."))
    if isinstance(error, HTTPException):
        code = {404: "not-found", 405: "wrong-method", 413: "too-large"}.get(error.status_code, "bad-input")
        return response(InputError(f"{request.method} {request.url.path}: {error.detail}.", code))
    refusal = as_lab_error(error)
    answer = response(refusal)
    if request.method == "POST" and "text/html" in request.headers.get("accept", ""):  # a page's button
        return HTMLResponse(pages.refusal(refusal.message, "Not done", "../../../"), answer.status_code)
    return answer


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


def stream(work: Callable[[Progress, threading.Event], object]) -> Lines:
    """Answers in JSON lines: {"progress": text} any number of times, then {"result": ...} or {"error": ...}.

    The event that `work` is given is set when the caller has gone.
    """

    async def lines() -> AsyncIterator[str]:
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        messages: asyncio.Queue[dict[str, object]] = asyncio.Queue()

        def send(**message: object) -> None:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(messages.put_nowait, message)

        def run() -> None:
            try:
                send(result=work(lambda text: send(progress=text), abandoned))
            except Exception as error:
                send(error=error_document(as_lab_error(error)))

        threading.Thread(target=run, daemon=True).start()
        try:
            while True:
                try:
                    message = await asyncio.wait_for(messages.get(), _KEEP_ALIVE_S)
                except TimeoutError:
                    message = {}
                yield json.dumps(message) + "\n"
                if "result" in message or "error" in message:
                    return
        finally:
            abandoned.set()

    return Lines(lines())


def size(parts: Sequence[Path]) -> int:
    return sum(part.stat().st_size for part in parts if part.exists())  # a damaged one is set aside


def attachment(parts: Sequence[Path]) -> StreamingResponse:
    """Sends the parts joined in order, and so that a browser never shows a user's file as a page of the lab."""
    headers = {
        "Content-Length": str(size(parts)),
        "Content-Disposition": "attachment",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(_chunks(parts), media_type="application/octet-stream", headers=headers)


def archive(file: IO[bytes], name: str) -> StreamingResponse:
    """Sends a zip that has just been written, and closes it. `name` must be plain ASCII."""
    headers = {"Content-Length": str(file.tell()), "Content-Disposition": f'attachment; filename="{name}"'}

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(MIB), b"")

    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)


def _chunks(parts: Sequence[Path]) -> Iterator[bytes]:
    for part in parts:
        with part.open("rb") as stream:
            while chunk := stream.read(MIB):
                yield chunk
