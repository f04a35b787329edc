"""Checks each caller's token, limits and role, so that nothing is read from one who should be refused."""

import base64
import contextlib
import hmac
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, get_args

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nxlab.documents.lab import Role, TokenInfo
from nxlab.errors import InputError
from nxlab.jobs.faults import as_lab_error
from nxlab.limits import MAX_FILE_BYTES, MAX_JSON_BYTES, MAX_REQUEST_BURST, MAX_REQUESTS_PER_S, in_units
from nxlab.server.api import answers
from nxlab.server.coordinator.lab import Lab
from nxlab.store import tokens
from nxlab.store.database import UNAVAILABLE, Database

CALLER = "nxlab.caller"  # in the ASGI scope; the private socket sets it beforehand
HEALTH = "/api/v1/health"
FORMS = "/actions/"  # what the pages' buttons post to
READING = ("GET", "HEAD")
_UPLOADS = "/api/v1/blobs/"
_USE_NOTED_S = 60
_ROLES: tuple[Role, ...] = get_args(Role)  # weakest first
# It only describes the scheme in the OpenAPI document; the gate enforces it.
_BEARER = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    form_key: str | None = None  # for a browser: what the lab's own forms hold, and other sites cannot know


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        database: Database,
        burst: int = MAX_REQUEST_BURST,
        per_s: float = MAX_REQUESTS_PER_S,
    ) -> None:
        self._burst, self._per_s = burst, per_s
        self._app = app
        self._database = database
        self._use_noted: dict[str, float] = {}
        self._allowance: dict[str, tuple[float, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers = Headers(scope=scope)
        limit = (
            MAX_FILE_BYTES
            if scope["method"] == "PUT" and scope["path"].startswith(_UPLOADS)
            else MAX_JSON_BYTES
        )
        too_large = f"the request is over the limit of {in_units(limit)}"
        try:
            if scope["path"] != HEALTH and CALLER not in scope:
                scope[CALLER] = await run_in_threadpool(self._authenticate, headers, scope)
                self._count(scope[CALLER].name)
            if int(headers.get("content-length", 0)) > limit:
                raise InputError(f"Refused: {too_large}.", "too-large")
            if b"%00" in scope["query_string"] or "\0" in scope["path"]:
                raise InputError("The address holds a NUL character.")
        except Exception as error:
            await answers.response(as_lab_error(error))(scope, receive, send)
            return
        received = 0

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        await self._app(scope, bounded, send)

    def _authenticate(self, headers: Headers, scope: Scope) -> Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # A browser repeats Basic credentials for any page that asks, so they may only read or post our forms.
        is_form = (
            scope["path"].startswith(FORMS)
            and headers.get("content-type") == "application/x-www-form-urlencoded"
        )
        form_key = None
        if scheme.lower() == "basic" and (scope["method"] in READING or is_form):
            token = _basic_token(token)
            form_key = hmac.digest(token.encode(), b"form", "sha256").hex()
        elif scheme.lower() != "bearer":
            message = "This lab needs a token. Set NXLAB_TOKEN to one from `nxlab token create NAME`."
            raise InputError(message, "unauthenticated")
        with self._database.read() as connection:
            found = tokens.find(connection, token.strip())
        if found is None:
            raise InputError(
                "The token is unknown or revoked. Ask the lab's admin for a new one.", "unauthenticated"
            )
        if found["expired"]:
            message = f"The token expired at {found['expires_at']}. Ask the lab's admin for a new one."
            raise InputError(message, "unauthenticated")
        if found["suspended"]:
            message = (
                "The token is suspended, as the lab was restored from a backup. "
                f"Ask the lab's admin to run `nxlab token resume {found['name']}`."
            )
            raise InputError(message, "unauthenticated")
        self._note_use(found)
        return Caller(found["name"], found["role"], form_key)

    def _note_use(self, token: TokenInfo) -> None:
        """Notes a token's use at most once a minute, so that reading seldom waits for a write."""
        key, now = token["name"] + token["created_at"], time.monotonic()
        if now - self._use_noted.get(key, -math.inf) >= _USE_NOTED_S:
            self._use_noted[key] = now
            with contextlib.suppress(*UNAVAILABLE), self._database.write() as connection:
                tokens.note_use(connection, token["name"])

    def _count(self, name: str) -> None:
        now = time.monotonic()
        left, at = self._allowance.get(name, (self._burst, now))
        left = min(left + (now - at) * self._per_s, self._burst)
        if left < 1:
            raise InputError(
                f"Over the limit of {self._per_s:g} requests a second. Slow down.", "too-many-requests"
            )
        self._allowance[name] = left - 1, now


def _basic_token(credentials: str) -> str:
    try:
        user, _, password = base64.b64decode(credentials).decode().partition(":")
    except ValueError:
        return ""
    return password or user


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


def _at_least(role: Role) -> Callable[..., Awaitable[Caller]]:
    async def check(request: Request, _: Annotated[object, Security(_BEARER)]) -> Caller:
        caller: Caller = request.scope[CALLER]
        if _ROLES.index(caller.role) < _ROLES.index(role):
            message = (
                f"This needs the {role} role, and the token {caller.name!r} is a {caller.role}. Ask an admin."
            )
            raise InputError(message, "forbidden")
        return caller

    return check


TheLab = Annotated[Lab, Depends(_lab)]
Viewer = Annotated[Caller, Depends(_at_least("viewer"))]
Submitter = Annotated[Caller, Depends(_at_least("submitter"))]
Admin = Annotated[Caller, Depends(_at_least("admin"))]
