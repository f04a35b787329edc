"""Runs the coordinator process and its logs, alike for a private lab and for `nxlab serve`."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import re
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Generator, Sequence
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nxlab.documents.convert import iso
from nxlab.errors import InputError
from nxlab.fleet.hosts import Host
from nxlab.home import Home, keep_private
from nxlab.jobs.people import lab_owner
from nxlab.limits import MIB
from nxlab.names import is_loopback
from nxlab.server.api import app as application
from nxlab.server.api import sockets
from nxlab.server.api.gate import CALLER, Caller
from nxlab.server.coordinator.lab import Lab
from nxlab.server.coordinator.worker import Worker
from nxlab.settings import load, resolve
from nxlab.store.database import UNAVAILABLE, Database

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ACCESS_FILE_BYTES = 20 * MIB
_ACCESS_FILES = 10
_log = logging.getLogger("nxlab")
_GRACE_S = 2
_PR_FUTEX_HASH, _SET_SLOTS = 78, 1


class PlainFormatter(logging.Formatter):
    """Lines after a record's first are indented, so that no name can pass for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], super().format(record)).replace("\n", "\n  ")


class _AccessFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk would otherwise add a traceback to the other log for each request."""


class AccessLog:
    """Logs each request's time, address, user, method, path, status and milliseconds."""

    def __init__(self, app: ASGIApp, path: Path) -> None:
        self._app = app
        self._file = _AccessFile(path, "a", _ACCESS_FILE_BYTES, _ACCESS_FILES - 1, "utf-8")
        self._file.setFormatter(PlainFormatter())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.monotonic(), "-"

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            # The path is as it was sent, so it has no space. The query is left out: a token may be in it.
            path = scope["raw_path"].partition(b"?")[0].decode(errors="replace")
            user, address = scope[CALLER].name if CALLER in scope else "-", (scope.get("client") or ["-"])[0]
            line = f"{iso(time.time())} {address} {user} {scope['method']} {path} {status}"
            self._file.handle(
                logging.makeLogRecord({"msg": f"{line} {1000 * (time.monotonic() - started):.0f}"})
            )


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # there are two servers, and `serve` stops both


class _Owner:
    """Whoever can open the private socket is the lab's owner."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._caller = Caller(lab_owner(), "admin")
        self._open_requests = 0
        self._last_at = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open_requests += 1
        try:
            await self._app({**scope, CALLER: self._caller}, receive, send)
        finally:
            self._open_requests -= 1
            self._last_at = time.monotonic()

    def idle_s(self) -> float:
        return 0 if self._open_requests else time.monotonic() - self._last_at


def serve(
    home: Home, address: tuple[str, int] | None, more_hosts: Sequence[Host] = (), *, plain_http: bool = False
) -> None:
    """Runs until it is stopped. With no address the lab is private, and also stops when it is idle."""
    private, url = address is None, os.environ.get("NXLAB_DATABASE_URL") or None
    if address and not (plain_http or is_loopback(address[0]) or load(home).server.tls_certificate):
        raise InputError(
            f"On {address[0] or 'every address'}, tokens would cross the network in the clear. Set"
            f" server.tls_certificate and server.tls_key in {home.settings}, or stay on loopback behind a TLS proxy."
            " On a network that you trust, add --plain-http.",
            "plain-http",
        )
    home.make_private()
    with contextlib.closing(Database(url, home.database)) as database:
        if not database.shared and database.url.database:
            keep_private(Path(database.url.database + end) for end in ("", "-wal", "-shm"))
        # Before the port and the home are taken, so that callers are refused and do not hang.
        if not private:  # whose user is waiting for an answer
            database.wait_for_server()
    tcp = sockets.tcp_socket(*address) if address else None
    lock = sockets.claim(home, private=private)
    if lock is None and private:
        return
    if lock is None and not database.shared:
        raise InputError(
            f"`nxlab serve` is already running for {home.root}. Several workers need PostgreSQL."
        )
    lab, stop = Lab(home, url, private=private, more_hosts=more_hosts), threading.Event()
    app = application.create(lab, stop.set)
    owner, worker = _Owner(app), Worker(lab)
    listeners = [(_public_server(app, lab), tcp)] if tcp else []
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, lambda *_: stop.set())
    _tune_process(is_shared=lab.database.shared)
    worker.start()
    if lock is not None:
        listeners.append((_server(owner), sockets.private_socket(home.socket())))
    if tcp is None:
        threading.Thread(target=_exit_when_idle, args=(lab, owner, worker, stop), daemon=True).start()
    else:
        _announce(lab, tcp)
    asyncio.run(_run(listeners, stop))
    worker.stop()
    logging.shutdown()
    # Steps still blocked on a phone would hold up a normal exit. They resume in the next coordinator.
    os._exit(0)


def _tune_process(*, is_shared: bool) -> None:
    gc.freeze()  # or every full collection would walk all that has been imported
    gc.set_threshold(10_000)
    if is_shared:
        # Every worker waits for the one that writes, which needs Python's lock again after each statement.
        sys.setswitchinterval(0.0003)
    if sys.platform == "linux":
        # Since Linux 6.17 a process's waiting threads share a few hash slots for each core, and here each run
        # has a thread, so every wake-up would walk a long list. Older kernels refuse the call.
        ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_PR_FUTEX_HASH, _SET_SLOTS, 4096, 0, 0)))


async def _run(listeners: Sequence[tuple[uvicorn.Server, socket.socket]], stop: threading.Event) -> None:
    serving = [asyncio.create_task(server.serve([listener])) for server, listener in listeners]
    for task in serving:
        task.add_done_callback(lambda _: stop.set())
    await asyncio.to_thread(stop.wait)
    for server, _ in listeners:
        server.should_exit = True
    await asyncio.gather(*serving)


def _public_server(app: ASGIApp, lab: Lab) -> uvicorn.Server:
    settings, (certificate, key) = lab.settings.server, _tls(lab)
    return _server(
        AccessLog(app, lab.home.root / "access.log") if settings.access_log else app,
        http=sockets.with_deadline(settings.idle_connection_s),
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )


def _server(app: ASGIApp, **more: Any) -> uvicorn.Server:
    return _Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=_GRACE_S,
            **more,
        )
    )


def _tls(lab: Lab) -> tuple[str | None, str | None]:
    settings = lab.settings.server
    certificate, key = (
        str(resolve(lab.home, path)) if path else None
        for path in (settings.tls_certificate, settings.tls_key)
    )
    try:
        if certificate or key:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
    except OSError as error:
        raise InputError(
            f"{lab.home.settings}: cannot load server.tls_certificate ({certificate}) with server.tls_key ({key}): "
            f"{error.strerror}. Give both, as PEM files that belong together."
        ) from error
    return certificate, key


def _announce(lab: Lab, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    secure = lab.settings.server.tls_certificate is not None
    _log.info(
        "Serving %s at %s://%s:%d",
        lab.home.root,
        "https" if secure else "http",
        f"[{host}]" if ":" in host else host,
        port,
    )
    _log.info("Give each user a token: nxlab token create NAME --role submitter")


def _exit_when_idle(lab: Lab, owner: _Owner, worker: Worker, stop: threading.Event) -> None:
    limit_s, needed_at = lab.settings.server.idle_exit_s, time.monotonic()
    while not stop.wait(min(limit_s / 4, 5)):
        if not lab.home.lock.exists():
            break  # its home was deleted
        with contextlib.suppress(*UNAVAILABLE):
            if worker.is_needed():
                needed_at = time.monotonic()
            elif min(owner.idle_s(), time.monotonic() - needed_at) > limit_s:
                break
    stop.set()
