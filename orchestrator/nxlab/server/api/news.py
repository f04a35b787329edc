"""Wakes the requests that wait for a job's next log line. One query serves them all, on any worker's lines."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool

from nxlab.store import events
from nxlab.store.database import UNAVAILABLE, Database

_FIRST_POLL_S = 0.01  # lines tend to follow lines
_POLL_S = 0.1


class News:
    """Watches for new log lines. All its callers share one event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, str] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._pause_s = _FIRST_POLL_S

    async def wait(self, job_id: str, has_news: Callable[[], Awaitable[bool]], timeout_s: float) -> None:
        """Waits for the job's next log line. A job's end is a line too."""
        self._waiting[woken := asyncio.Event()] = job_id
        try:
            # Watching begins before the caller's own look, so that no line can fall between the two.
            async with self._starting:
                if self._watcher is None or self._watcher.done():
                    self._pause_s = _FIRST_POLL_S
                    self._watcher = asyncio.create_task(self._watch(await run_in_threadpool(self._last_id)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while not await has_news():
                        await woken.wait()
                        woken.clear()
        finally:
            del self._waiting[woken]

    async def _watch(self, seen: int) -> None:
        while self._waiting:
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(1.3 * self._pause_s, _POLL_S)
            with contextlib.suppress(*UNAVAILABLE):
                latest = await run_in_threadpool(self._last_ids_after, seen)
                seen = max(latest.values(), default=seen)
                for woken, job_id in self._waiting.items() if latest else ():
                    if job_id in latest:
                        woken.set()
                        self._pause_s = _FIRST_POLL_S

    def _last_id(self) -> int:
        with self._database.read() as connection:
            return events.last_id(connection)

    def _last_ids_after(self, seen: int) -> dict[str, int]:
        with self._database.read() as connection:
            return events.last_ids_after(connection, seen)
