"""Incidents, what a suite's series share on each phone, and each series' sensitivity and timing-only mark."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from nxlab.store.rewriting import fill, rewrite

revision = "0018"
down_revision = "0017"

_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", _Serial, primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cause", "subject", "direction", "state")),
        sa.Column("moves", _JSON, nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("first_bad_at", "raised_at")),
        sa.Column("closed_at", sa.Double(), index=True),
        *(sa.Column(name, sa.Text()) for name in ("closed_by", "reason")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "phones",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("suite", "device", "metric")),
        sa.Column("phone", _JSON, nullable=False),
        sa.Column("incident_id", sa.BigInteger()),
    )
    op.create_table(
        "phone_nights",
        sa.Column("night_id", _Serial, sa.ForeignKey("nights.id", ondelete="CASCADE"), primary_key=True),
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("device", "metric")),
        *(sa.Column(name, _JSON, nullable=False) for name in ("shared", "witnesses")),
    )
    op.add_column("findings", sa.Column("untold", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("findings", sa.Column("incident_id", sa.BigInteger()))
    op.create_index("ix_findings_incident_id", "findings", ["incident_id"])
    op.add_column("points", sa.Column("shared", _JSON))
    op.add_column("series", sa.Column("timing_only", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("series", sa.Column("sensitivity", _JSON))
    rewrite("nights", "report", _of_night)
    rewrite("entries", "cell", lambda cell: fill(cell, closing=False))
    _mark_timing_only()


def _of_night(report: dict[str, Any] | None) -> None:
    if report:
        fill(report, incidents=[], spells=[])
        for part in ("regressed", "improved", "unconfirmed", "still_open"):
            for finding in report[part]:
                fill(finding, incident=None)


def _mark_timing_only() -> None:
    connection = op.get_bind()
    series = sa.table("series", sa.column("id"), sa.column("latest", sa.JSON), sa.column("timing_only"))
    jobs = sa.table("jobs", sa.column("id"), sa.column("options", sa.JSON))
    for series_id, latest in connection.execute(sa.select(series.c.id, series.c.latest)).all():
        options = connection.scalar(sa.select(jobs.c.options).where(jobs.c.id == latest.get("job")))
        if options and options.get("timing_only"):
            connection.execute(series.update().where(series.c.id == series_id).values(timing_only=sa.true()))
