"""Slow calls answer in JSON lines: {"progress": text} any number of times, then {"result": ...} or {"error": ...}."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable

from fastapi.responses import StreamingResponse

from nxlab.documents.convert import error_document
from nxlab.jobs.faults import as_lab_error
from nxlab_agent.contract import Progress

_KEEP_ALIVE_S = 10


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


def stream(work: Callable[[Progress, threading.Event], object]) -> Lines:
    """The event is set when the caller has gone."""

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
