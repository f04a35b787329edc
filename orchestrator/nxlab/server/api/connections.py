"""Closes connections that have stalled. uvicorn limits only the silence after an answer."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol


def with_deadline(limit_s: float) -> type[asyncio.Protocol]:
    """A request's head must come within `limit_s`; its body, and the reading of its answer, may pause that long."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._progressed_at = self.loop.time()
            self._unsent = 0
            self._watch()

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._is_answering():  # so a head that is dripped, or a refused body, gains no time
                self._progressed_at = self.loop.time()

        def on_response_complete(self) -> None:
            self._progressed_at = self.loop.time()
            super().on_response_complete()

        def resume_writing(self) -> None:
            self._progressed_at = self.loop.time()
            super().resume_writing()

        def _is_answering(self) -> bool:
            return self.cycle is not None and not self.cycle.response_complete

        def _waits_for_peer(self) -> bool:
            before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
            if self._unsent:
                return self._unsent >= before > 0
            return not self._is_answering() or (self.cycle.more_body and not self.flow.read_paused)

        def _watch(self) -> None:
            self._timer = self.loop.call_later(limit_s / 4, self._watch)
            if not self._waits_for_peer():
                self._progressed_at = self.loop.time()
            elif self.loop.time() - self._progressed_at >= limit_s:
                self.transport.abort()

    return Protocol
