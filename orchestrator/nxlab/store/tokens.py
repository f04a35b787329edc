"""API tokens. Only their hashes are stored; being long and random, they need no salt."""

import hashlib
import secrets
import time
from typing import Any

import sqlalchemy as sa

from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.lab import Role, TokenInfo
from nxlab.errors import InputError
from nxlab.store.tables import tokens
from nxlab.userfiles import did_you_mean

_ROLE = sa.select(tokens.c.role).where(tokens.c.name == sa.bindparam("name"))


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def create(
    connection: sa.Connection, name: str, role: Role, lifetime_s: float | None = None
) -> tuple[str, TokenInfo]:
    if connection.scalar(sa.select(tokens.c.name).where(tokens.c.name == name)):
        raise InputError(
            f"A token named {name!r} exists. Revoke it first, or choose another name.", "conflict"
        )
    token = "nx_" + secrets.token_urlsafe(32)
    values = {"name": name, "role": role, "sha256": _hashed(token), "created_at": time.time()}
    values["expires_at"] = lifetime_s and time.time() + lifetime_s
    return token, _info(connection.execute(tokens.insert().returning(*tokens.c), values).one())


def find(connection: sa.Connection, token: str) -> TokenInfo | None:
    row = connection.execute(sa.select(tokens).where(tokens.c.sha256 == _hashed(token))).first()
    return None if row is None else _info(row)


def role_of(connection: sa.Connection, name: str) -> Role | None:
    role: Role | None = connection.scalar(_ROLE, {"name": name})
    return role


def note_use(connection: sa.Connection, name: str) -> None:
    connection.execute(tokens.update().where(tokens.c.name == name).values(used_at=time.time()))


def listed(connection: sa.Connection) -> list[TokenInfo]:
    return [_info(row) for row in connection.execute(sa.select(tokens).order_by(tokens.c.name))]


def revoke(connection: sa.Connection, name: str) -> None:
    if not connection.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
        raise _unknown(connection, name)


def resume(connection: sa.Connection, name: str) -> None:
    if not connection.execute(tokens.update().where(tokens.c.name == name).values(suspended=False)).rowcount:
        raise _unknown(connection, name)


def _unknown(connection: sa.Connection, name: str) -> InputError:
    hint = did_you_mean(name, [token["name"] for token in listed(connection)])
    return InputError(f"There is no token {name!r}.{hint} `nxlab token list` shows them.", "not-found")


def _info(row: sa.Row[*tuple[Any, ...]]) -> TokenInfo:
    return {
        "name": row.name,
        "role": row.role,
        "created_at": iso(row.created_at),
        "expires_at": iso_or_none(row.expires_at),
        "expired": row.expires_at is not None and row.expires_at <= time.time(),
        "suspended": row.suspended,
        "last_used_at": iso_or_none(row.used_at),
    }
