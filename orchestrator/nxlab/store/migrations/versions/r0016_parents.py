"""A job names its parent and its role there, which its user, labels and request key used to imply.

Nothing stored names the job that a user's rerun repeated, or the bisection that a step belonged to.
"""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_ROWS_AT_ONCE = 500
_jobs = sa.table(
    "jobs",
    *map(sa.column, ("seq", "request_key", "suite", "role", "parent", "position")),
    *(sa.column(name, sa.JSON) for name in ("options", "sides", "variant")),
)
_entries = sa.table("entries", sa.column("id"), sa.column("request_id"))


def upgrade() -> None:
    op.add_column("jobs", sa.Column("role", sa.Text()))
    op.add_column("jobs", sa.Column("parent", sa.Text()))
    op.add_column("jobs", sa.Column("position", sa.BigInteger()))
    op.add_column("jobs", sa.Column("variant", sa.JSON(none_as_null=True)))
    connection = op.get_bind()
    first = sa.select(_jobs.c.seq, _jobs.c.request_key, _jobs.c.suite).where(_jobs.c.request_key.is_not(None))
    query = first = first.order_by(_jobs.c.seq).limit(_ROWS_AT_ONCE)
    while found := connection.execute(query).all():
        for seq, key, suite in found:
            if values := _place(connection, seq, key, suite):
                connection.execute(_jobs.update().where(_jobs.c.seq == seq).values(values))
        query = first.where(_jobs.c.seq > found[-1].seq)
    op.create_index("ix_jobs_of_parent", "jobs", ["role", "parent"])


def _place(connection: sa.Connection, seq: int, key: str, suite: str | None) -> dict[str, Any]:
    """The first half of a request key was the lab's to write, so no user's label or request id can mislead."""
    sender, request = json.loads(key)

    def stored(column: str) -> Any:
        return connection.scalar(sa.select(_jobs.c[column]).where(_jobs.c.seq == seq))

    if sender == "/sweeps":
        sweep, _, number = request.partition("/")
        variant = _variant(stored("sides")[0]["subject"], json.loads(stored("options")["labels"]["varies"]))
        return {"role": "variant", "parent": sweep, "position": int(number), "variant": variant}
    if sender == "nxlab:confirm":  # which no token could be called; 0.1.0 did not note the cause
        return {"role": "confirmation", "parent": stored("options").get("labels", {}).get("rerun_of")}
    if suite and (cell := re.match(r"night-([0-9]+)-[0-9]+", request)):
        entry = connection.scalar(sa.select(_entries.c.id).where(_entries.c.request_id == cell[0]))
        return {"role": "cell" if request == cell[0] else "baseline", "parent": cell[1], "position": entry}
    return {"role": "bisection"} if re.fullmatch(r"bisect-[0-9a-f]+-[0-9]+", request) else {}


def _variant(subject: dict[str, Any], varied: list[str]) -> dict[str, Any]:
    values = subject | {f"param.{name}": value for name, value in subject.get("params", {}).items()}
    values["shape"] = (subject.get("shapes") or [None])[-1]
    return {key: values.get(key) for key in varied}
