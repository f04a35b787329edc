"""Uploads. Files are named by their SHA-256, so one that the lab has is never sent again."""

from contextlib import ExitStack

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Document, MissingBlobs
from nxlab.documents.requests import BlobsRequest
from nxlab.errors import InputError
from nxlab.server.api.access import Submitter, TheLab

router = APIRouter(prefix="/blobs", tags=["uploads"])


@router.post("/missing")
def missing(body: BlobsRequest, lab: TheLab, _: Submitter) -> MissingBlobs:
    return {
        "schema_version": SCHEMA_VERSION,
        "missing": [one for one in body["hashes"] if not lab.blobs.has(one)],
    }


@router.put("/{sha256}")
async def upload(sha256: str, request: Request, lab: TheLab, _: Submitter) -> Document:
    """The body is the file."""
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
