"""Finds whether anything that is stored names a file."""

import sqlalchemy as sa

from nxlab.store.database import Connection
from nxlab.store.nightly_tables import suites
from nxlab.store.tables import jobs, workloads


def is_named(connection: Connection, sha256: str) -> bool:
    """Any mention counts, as for gc, so that a field added later is safe by default."""
    columns = (jobs.c.sides, suites.c.definition, workloads.c.files)
    return any(
        connection.scalar(sa.select(sa.exists().where(sa.cast(column, sa.Text).contains(sha256))))
        for column in columns
    )
