"""Keeps a sandboxed container up to answer requests over its stdin and stdout.

It needs no network. The engine closes its stdin when this process dies, and it then ends and is removed.
"""

import contextlib
import struct
import threading
import time
from pathlib import Path
from typing import Any

import docker

from nxlab.containers import engine, sandbox, worker_channel
from nxlab.containers.worker_channel import Message

_FRAME = struct.Struct(">BxxxI")  # the engine's: which stream, and how many bytes
_STDOUT = 1
_CHUNK_BYTES = 1024**2
_KEPT_BYTES = 4000


class WorkerLostError(Exception):
    """The container exited, or was killed after a timeout or a malformed reply."""

    def __init__(self, reason: str, *, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.timed_out = timed_out


class Worker:
    """Runs `script` with `python`; the script calls `worker_channel.serve`. `limits.timeout_s` is per request."""

    def __init__(
        self,
        client: docker.DockerClient,
        image: str,
        python: str,
        script: Path,
        limits: sandbox.Limits,
        idle_s: float,
        inputs: sandbox.Inputs,
    ) -> None:
        self._client = client
        self._timeout_s = limits.timeout_s
        self._lock = threading.Lock()
        self._stdout, self._stderr = bytearray(), b""
        self._closed = False
        code = {"code/main.py": script, "code/worker_channel.py": Path(worker_channel.__file__)}
        timers = {"NXLAB_IDLE_S": str(idle_s), "NXLAB_STUCK_S": str(limits.timeout_s + 30)}
        with (
            engine.engine_errors(f"starting {image}"),
            sandbox.packed({**inputs, **code}) as archive,
            contextlib.ExitStack() as undo,
        ):
            self.container = sandbox.create(
                client, image, [python, "code/main.py"], limits, timers, serving=True
            )
            undo.callback(sandbox.remove, client, self.container)
            client.api.put_archive(self.container, "/work", archive)
            self._attached = client.api.attach_socket(
                self.container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            )
            undo.callback(self._attached.close)
            # Over a Unix socket or plain TCP it comes wrapped as a read-only file.
            self._socket = getattr(self._attached, "_sock", self._attached)
            client.api.start(self.container)
            undo.pop_all()

    def call(self, header: dict[str, Any], body: bytes = b"") -> Message:
        """Sends one request and waits for its reply. After WorkerLostError the worker is closed."""
        with self._lock:
            if self._closed:
                raise WorkerLostError("it has ended")
            self._deadline = time.monotonic() + self._timeout_s
            try:
                self._socket.settimeout(self._timeout_s)
                # If the container died, its last output can still be read.
                with contextlib.suppress(ConnectionError):
                    request = worker_channel.encode(header, body)
                    for start in range(0, len(request), _CHUNK_BYTES):
                        self._socket.sendall(request[start : start + _CHUNK_BYTES])
                return worker_channel.decode(self._read_stdout)
            except TimeoutError:
                self.close()
                raise WorkerLostError(
                    f"it gave no answer in {self._timeout_s:.0f} s", timed_out=True
                ) from None
            except (OSError, EOFError, ValueError, RecursionError) as error:
                self.close()
                said = [line for line in map(sandbox.printable, self._stderr.splitlines()) if line.strip()]
                raise WorkerLostError("\n".join([str(error), *said[-8:]])) from error
            except BaseException:
                self.close()  # half an exchange would give the next caller this one's reply
                raise

    def close(self) -> None:
        """Removes the container. Any thread may do so, which interrupts a call."""
        if not self._closed:
            self._closed = True
            sandbox.remove(self._client, self.container)
            with contextlib.suppress(OSError):
                self._socket.close()
                self._attached.close()

    def _read_stdout(self, count: int) -> bytes:
        while len(self._stdout) < count:
            stream, size = _FRAME.unpack(self._receive(_FRAME.size))
            if stream == _STDOUT:
                self._stdout += self._receive(size)
            else:
                self._stderr = (self._stderr + self._receive(size))[-_KEPT_BYTES:]
        data = bytes(self._stdout[:count])
        del self._stdout[:count]
        return data

    def _receive(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            left_s = self._deadline - time.monotonic()
            if left_s <= 0:
                raise TimeoutError
            self._socket.settimeout(left_s)
            if not (more := self._socket.recv(count - len(data))):
                raise EOFError("it has ended")
            data += more
        return data
