"""The coordinator's log and the access log. Neither holds a control character, which a terminal would obey."""

import logging
import re
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nxlab.documents.convert import iso
from nxlab.limits import MIB
from nxlab.server.api.gate import CALLER

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ACCESS_FILE_BYTES = 20 * MIB
_ACCESS_FILES = 10


class Plain(logging.Formatter):
    """Lines after a record's first are indented, so that no name can pass for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], super().format(record)).replace("\n", "\n  ")


class _AccessFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk would otherwise add a traceback to the other log for each request."""


class AccessLog:
    """A line for each request: time, address, user, method, path, status and milliseconds."""

    def __init__(self, app: ASGIApp, path: Path) -> None:
        self._app = app
        self._file = _AccessFile(path, "a", _ACCESS_FILE_BYTES, _ACCESS_FILES - 1, "utf-8")
        self._file.setFormatter(Plain())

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
