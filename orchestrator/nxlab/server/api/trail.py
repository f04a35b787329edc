"""Puts each change that a caller makes in the audit trail. A new route is covered unless `NOT_CHANGES` names it."""

import contextlib
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nxlab.server.api.answers import Lines
from nxlab.server.api.gate import CALLER, FORMS, READING
from nxlab.store import audit
from nxlab.store.database import UNAVAILABLE, Connection, Database, cause

T = TypeVar("T")

# An upload counts once a job names it, and the others only look at things.
NOT_CHANGES = ("blobs", "inspections", "analyses")
_log = logging.getLogger(__name__)
_MAX_DETAIL_CHARS = 2000
_MAX_SUBJECT_CHARS = 200


class Trail:
    """Writes each change's audit entry before its caller is answered."""

    def __init__(self, app: ASGIApp, database: Database) -> None:
        self._app = app
        self._database = database

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in READING and CALLER in scope and _resource(scope) not in NOT_CHANGES:
            change = _Change(self._database, scope, receive, send)
            receive, send = change.receive, change.send
        await self._app(scope, receive, send)


class _Change:
    def __init__(self, database: Database, scope: Scope, receive: Receive, send: Send) -> None:
        self._database, self._scope, self._receive, self._send = database, scope, receive, send
        self._body = bytearray()
        self._withheld: Message | None = None
        self._begun: int | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self._body += message.get("body", b"")
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] < 400:
            if Headers(raw=message.get("headers", [])).get("content-type") != Lines.media_type:
                self._withheld = message  # until the body says what was made
                return
            # Streamed work goes on if its caller leaves, so it is entered as it begins.
            self._begun = await self._enter({})
        elif self._withheld is not None:
            await self._enter(_object(message.get("body", b"")))
            await self._send(self._withheld)
            self._withheld = None
        elif self._begun and (line := _object(message.get("body", b""))).keys() & {"result", "error"}:
            entry, subject = self._begun, None if "error" in line else self._subject(line["result"])
            await self._write(lambda connection: audit.settle(connection, entry, subject))
        await self._send(message)

    async def _enter(self, answer: dict[str, Any]) -> int | None:
        details = {key: value for key, value in self._asked().items() if _is_short(value)}
        if answer.get("dry_run"):
            return None
        subject = self._subject(answer)
        if answer.get("id", subject) != subject:  # such as a rerun's new job
            details["id"] = answer["id"]
        user, action = self._scope[CALLER].name, action_of(self._scope)
        return await self._write(lambda connection: audit.add(connection, user, action, subject, details))

    def _asked(self) -> dict[str, Any]:
        asked = dict(parse_qsl(self._scope["query_string"].decode(errors="replace")))
        if not self._scope["path"].startswith(FORMS):
            return {key: value for key, value in (asked | _object(self._body)).items() if key != "request_id"}
        return {key: value for key, value in parse_qsl(self._body.decode(errors="replace")) if key != "key"}

    def _subject(self, answer: object) -> str:
        made, asked = answer if isinstance(answer, dict) else {}, self._asked()
        named = [str(value) for value in self._scope.get("path_params", {}).values()]
        if (
            len(named) == 1
            and str(made.get("id")).startswith(named[0])
            and "job" in self._scope["path_params"]
        ):
            named = [made["id"]]  # it may have been given by its start
        found = " ".join(named) or made.get("id") or made.get("name") or asked.get("name")
        found = found or " ".join(str(device.get("id")) for device in made.get("devices", []))
        text = str(found or asked.get("device") or "")[:_MAX_SUBJECT_CHARS]
        return text.replace("\0", "").encode(errors="replace").decode()

    async def _write(self, change: Callable[[Connection], T]) -> T | None:
        def write() -> T:
            with self._database.write() as connection:
                return change(connection)

        try:
            return await run_in_threadpool(write)
        except UNAVAILABLE as error:  # the change has been made, so its caller must still be told so
            _log.error(
                "%s by %s is not in the audit trail: %s",
                self._scope["path"],
                self._scope[CALLER].name,
                cause(error),
            )
            return None


def action_of(scope: Scope) -> str:
    """Names an action by resource and function: `cancel` under /jobs is jobs.cancel, and `add_suite` is suites.add."""
    resource = _resource(scope)
    verb: str = scope["endpoint"].__name__
    return f"{resource}.{verb.removesuffix('_' + resource.removesuffix('s'))}"


def _resource(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix("/api/v1/").removeprefix(FORMS).partition("/")[0]


def _object(content: bytes | bytearray) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}


def _is_short(value: object) -> bool:
    try:
        return len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode()) <= _MAX_DETAIL_CHARS
    except ValueError:
        return False
