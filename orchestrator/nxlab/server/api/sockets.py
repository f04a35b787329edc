"""Claims the lab's home, and opens the sockets that the coordinator listens on."""

import asyncio
import socket
import time
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock, Timeout
from uvicorn.protocols.http.h11_impl import H11Protocol

from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home

_CLAIM_S = 60


def claim(home: Home, *, private: bool) -> FileLock | None:
    """Locks the home, or returns None if another coordinator serves it. `nxlab serve` replaces a private one."""
    path = home.socket()
    lock, deadline = FileLock(home.lock, thread_local=False), time.monotonic() + _CLAIM_S
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(path)), base_url="http://nxlab/api/v1") as other:
        while time.monotonic() < deadline:
            try:
                lock.acquire(timeout=0.1)
            except Timeout:
                if home.upgrading.exists():
                    deadline = time.monotonic() + _CLAIM_S
                try:
                    if not other.get("/lab").json().get("private") or private:
                        return None
                    other.post("/lab/stop")
                except httpx.HTTPError:
                    continue  # it is starting or stopping
            else:
                return lock
    message = (
        f"A coordinator holds {home.lock} but does not answer. End that process; {home.log} may say why."
    )
    raise LabError(Fault.LAB, "coordinator-stuck", message)


def private_socket(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def tcp_socket(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def with_deadline(limit_s: float) -> type[asyncio.Protocol]:
    """Makes a protocol that closes stalled connections, as uvicorn limits only the silence after an answer.

    A request's head must come within `limit_s`. Its body, and the reading of its answer, may pause that long.
    """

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
