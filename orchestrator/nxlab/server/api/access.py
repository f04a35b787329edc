"""What a route asks for: the lab, and a caller of at least some role."""

from collections.abc import Awaitable, Callable
from typing import Annotated, get_args

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer

from nxlab.documents.lab import Role
from nxlab.errors import InputError
from nxlab.server.api.gate import CALLER, Caller
from nxlab.server.coordinator.lab import Lab

_ROLES: tuple[Role, ...] = get_args(Role)  # weakest first
# It only describes the scheme in the OpenAPI document; the gate enforces it.
_BEARER = HTTPBearer(auto_error=False)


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
