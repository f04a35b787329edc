"""Finds jobs by what people call them."""

import sqlalchemy as sa

from nxlab.documents.convert import iso
from nxlab.documents.lab import Published
from nxlab.errors import InputError
from nxlab.store.tables import Row, jobs, published
from nxlab.userfiles import did_you_mean

_IN_RANGE = sa.select(jobs).where(jobs.c.id.between(sa.bindparam("low"), sa.bindparam("high"))).limit(2)


def job(connection: sa.Connection, name: str) -> Row:
    """By its id, or by the start of it."""
    prefix = name.lower()
    if prefix.isascii() and prefix.isalnum():
        found = connection.execute(_IN_RANGE, {"low": prefix, "high": prefix + "zzzzzzzz"}).all()
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"Several jobs start with {name!r}. Give more of the id.")
    raise InputError(f"There is no job {name!r}. `nxlab jobs` lists them.", "not-found")


def published_job(connection: sa.Connection, reference: str) -> Row:
    name, _, tag = reference.rpartition("@")
    job_id = connection.scalar(
        sa.select(published.c.job_id).where(published.c.name == name, published.c.tag == tag)
    )
    if job_id is None:
        hint = did_you_mean(reference, [f"{one['name']}@{one['tag']}" for one in all_published(connection)])
        raise InputError(
            f"Nothing is published as {reference}, and there is no such file.{hint} "
            "Publish with `nxlab submit PATH --name NAME --publish TAG`.",
            "not-found",
        )
    return job(connection, job_id)


def all_published(connection: sa.Connection) -> list[Published]:
    query = sa.select(published, jobs.c.sides).join(jobs, jobs.c.id == published.c.job_id)
    return [
        {
            "name": row.name,
            "tag": row.tag,
            "workload": row.sides[0]["workload"],
            "job": row.job_id,
            "published_at": iso(row.published_at),
        }
        for row in connection.execute(query.order_by(published.c.name, published.c.tag))
    ]
