"""Speaks adb's protocol, and its shell-v2 stream, over one connection. Every wait has a true deadline.

adbutils frames the requests to the server. Its own connections are never used, because they start a server
when one refuses, and wait without limit.
"""

import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import adbutils

from nxlab_agent.errors import CancelledError, LabError

_POLL_S = 0.2  # how soon a blocked call notices a cancel
_CHUNK_BYTES = 256 * 1024
_MAX_PACKET_BYTES = 16 * 1024 * 1024
_STDIN, _STDOUT, _STDERR, _EXIT = range(4)
_HEADER = struct.Struct("<BI")


class Socket(Protocol):
    """This may be a TCP socket or an SSH channel."""

    def send(self, data: bytes, /) -> int: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, timeout: float, /) -> None: ...
    def close(self) -> None: ...


def close_quietly(link: Socket | None) -> None:
    if link is not None:
        with suppress(OSError, EOFError):
            link.close()


class Wire:
    """On this connection every wait ends at `deadline` or on `cancel`, and writes are never short."""

    def __init__(
        self, link: Socket, deadline: float, cancel: threading.Event | None, count: Callable[[int, int], None]
    ) -> None:
        link.settimeout(_POLL_S)
        self.deadline = deadline
        self.close = link.close
        self._link = link
        self._cancel = cancel
        self._count = count
        self._received = memoryview(b"")

    def send(self, data: bytes) -> int:
        done = 0
        while done < len(data):
            self._check()
            with suppress(TimeoutError):
                if not (sent := self._link.send(data[done : done + _CHUNK_BYTES])):
                    raise ConnectionError("the connection closed")
                done += sent
        self._count(done, 0)
        return done

    def recv(self, size: int) -> bytes:
        while not self._received:
            self._check()
            with suppress(TimeoutError):
                if not (data := self._link.recv(_CHUNK_BYTES)):
                    raise ConnectionError("the connection closed")
                self._count(0, len(data))
                self._received = memoryview(data)
        head, self._received = self._received[:size], self._received[size:]
        return bytes(head)

    def _check(self) -> None:
        if self._cancel and self._cancel.is_set():
            raise CancelledError
        if time.monotonic() > self.deadline:
            raise TimeoutError("no answer in time")


class Connection(adbutils.AdbConnection):  # type: ignore[misc]
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        super().__init__("", 0)

    def _safe_connect(self) -> Wire:
        return self.wire

    def request(self, service: str) -> None:
        self.send_command(service)
        self.check_okay()


# adbutils' own errors, a length that is not a number, and what sockets and channels raise.
BROKEN = (adbutils.AdbError, ValueError, OSError, EOFError)


class Shell:
    """This is a running command. Only `finish` proves that its output was whole."""

    def __init__(
        self, wire: Wire, blame: Callable[[Exception], LabError], silence_s: float, deadline: float
    ) -> None:
        self.silence_s = silence_s  # the longest that one packet may take
        self.deadline = deadline  # by time.monotonic(), for the whole command
        self.stderr = b""
        self._wire = wire
        self._blame = blame
        self._stdout = bytearray()
        self._exit_code: int | None = None

    def write(self, data: bytes) -> int:
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            with self._waiting():
                self._wire.send(_HEADER.pack(_STDIN, len(chunk)) + chunk)
        return len(data)

    def read(self, size: int) -> bytes:
        """Returns fewer bytes than `size` only once the command has exited."""
        while len(self._stdout) < size and self._pump():
            pass
        data = bytes(self._stdout[:size])
        del self._stdout[:size]
        return data

    def readline(self, limit: int) -> bytes:
        while (end := self._stdout.find(b"\n", 0, limit)) < 0 and len(self._stdout) < limit and self._pump():
            pass
        return self.read(limit if end < 0 else end + 1)

    def finish(self) -> int:
        """Drops the rest of the output and returns the exit code."""
        while self._exit_code is None:
            self._stdout.clear()
            self._pump()
        return self._exit_code

    def _pump(self) -> bool:
        if self._exit_code is not None:
            return False
        with self._waiting():
            kind, size = _HEADER.unpack(self._exactly(_HEADER.size))
            if size > _MAX_PACKET_BYTES or (kind == _EXIT and size != 1):
                raise ConnectionError("the stream is garbled")
            data = self._exactly(size)
        if kind == _STDOUT:
            self._stdout += data
        elif kind == _STDERR:
            self.stderr = (self.stderr + data)[-4096:]
        elif kind == _EXIT:
            self._exit_code = data[0]
        return True

    def _exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += self._wire.recv(size - len(data))
        return bytes(data)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._wire.deadline = min(time.monotonic() + self.silence_s, self.deadline)
        try:
            yield
        except BROKEN as error:
            raise self._blame(error) from error
