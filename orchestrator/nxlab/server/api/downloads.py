"""Sends users' files so that a browser never shows one as a page of the lab."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fastapi.responses import StreamingResponse

from nxlab.limits import MIB


def size(parts: Sequence[Path]) -> int:
    return sum(part.stat().st_size for part in parts if part.exists())  # a damaged one is set aside


def attachment(parts: Sequence[Path]) -> StreamingResponse:
    """The parts, joined in order."""
    headers = {
        "Content-Length": str(size(parts)),
        "Content-Disposition": "attachment",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(_chunks(parts), media_type="application/octet-stream", headers=headers)


def _chunks(parts: Sequence[Path]) -> Iterator[bytes]:
    for part in parts:
        with part.open("rb") as stream:
            while chunk := stream.read(MIB):
                yield chunk
