"""Who is an admin, and whose a suite's jobs are. A user is a name: a token's, or that of the lab's own account."""

import functools
import getpass

from nxlab.errors import InputError
from nxlab.store import suites, tokens
from nxlab.store.database import Connection


@functools.cache
def lab_owner() -> str:
    """Returns the user of the private socket."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "owner"


def is_admin(connection: Connection, user: str) -> bool:
    """A token that has the name of the lab's account keeps its own role."""
    role = tokens.role_of(connection, user)
    return role == "admin" if role else user == lab_owner()


def is_known(connection: Connection, user: str) -> bool:
    return user == lab_owner() or tokens.role_of(connection, user) is not None


def answerable_for(connection: Connection, user: str, suite: str | None) -> str:
    """Returns who answers for a job: its suite's owner, or else its user."""
    record = suites.find(connection, suite) if suite else None
    return record.user if record else user


def require_owner(connection: Connection, user: str, owner: str | None, what: str, verb: str) -> None:
    """Refuses all but the owner and the admins. What has lost its owner is left to the admins."""
    if user != owner and not is_admin(connection, user):
        whose = (
            f"{what} is {owner}'s. Only they or an admin" if owner else f"{what} has no owner. Only an admin"
        )
        raise InputError(f"{whose} can {verb} it.", "forbidden")
