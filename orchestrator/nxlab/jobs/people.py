"""Who is an admin, and whose a suite's jobs are. A user is a name: a token's, or that of the lab's own account."""

import functools
import getpass

from nxlab.store import suites, tokens
from nxlab.store.database import Connection

SUITE_PREFIX = "suite:"  # of the user of a suite's jobs; no token can have such a name


@functools.cache
def lab_owner() -> str:
    """The user of the private socket."""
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


def answerable_for(connection: Connection, user: str) -> str:
    """The suite's owner, for the user of a suite's jobs."""
    suite = (
        suites.find(connection, user.removeprefix(SUITE_PREFIX)) if user.startswith(SUITE_PREFIX) else None
    )
    return suite.user if suite else user


def with_suites(connection: Connection, user: str) -> list[str]:
    return [user, *(SUITE_PREFIX + name for name in suites.names(connection, user))]
