"""Claims the lab's home, and opens the sockets that the coordinator listens on."""

import socket
import time
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home

_CLAIM_S = 60


def claim(home: Home, *, private: bool) -> FileLock | None:
    """None if another coordinator serves this home. `nxlab serve` replaces one that was started on demand."""
    path = home.socket()
    lock, deadline = FileLock(home.lock, thread_local=False), time.monotonic() + _CLAIM_S
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(path)), base_url="http://nxlab/api/v1") as other:
        while time.monotonic() < deadline:
            try:
                lock.acquire(timeout=0.1)
            except Timeout:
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
