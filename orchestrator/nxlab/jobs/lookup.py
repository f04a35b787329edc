"""Finds a job by what people call it."""

from nxlab.errors import InputError
from nxlab.store import jobs
from nxlab.store.database import Connection
from nxlab.store.records import JobRecord


def job(connection: Connection, name: str) -> JobRecord:
    """By its id, or by the start of it."""
    prefix = name.lower()
    found = jobs.starting_with(connection, prefix) if prefix.isascii() and prefix.isalnum() else []
    if len(found) > 1:
        raise InputError(f"Several jobs start with {name!r}. Give more of the id.")
    if not found:
        raise InputError(f"There is no job {name!r}. `nxlab jobs` lists them.", "not-found")
    return found[0]
