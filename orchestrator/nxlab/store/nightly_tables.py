"""The tables of suites, series and regressions. nightly_records.py says what each column means.

They have no foreign key to jobs, which gc may remove.
"""

from dataclasses import asdict

import sqlalchemy as sa

from nxlab.stats.detect import Suspect
from nxlab.store.columns import Json, JsonOf, Serial, State, column, metadata
from nxlab.store.enums import CellOutcome, RegressionState
from nxlab.store.nightly_records import Cell

_Suspects = JsonOf(
    lambda stored: {metric: Suspect(**one) for metric, one in stored.items()},
    lambda suspects: {metric: asdict(one) for metric, one in suspects.items()},
)

suites = sa.Table(
    "suites",
    metadata,
    column("name", primary_key=True),
    column("user"),
    column("definition", Json),
    column("added_at", sa.Double),
    column("planned_at", sa.Double),
    column("next_at", sa.Double, null=True),
    column("measured_at", sa.Double, null=True),
    column("stale_at", sa.Double, null=True),
    column("stale_told", sa.Boolean, default=False),
)

nights = sa.Table(
    "nights",
    metadata,
    column("id", Serial, primary_key=True),
    column("suite", index=True),
    column("key", unique=True),
    column("date"),
    column("user", null=True),
    column("started_at", sa.Double),
    column("finished_at", sa.Double, null=True, index=True),
    column("state", server_default="running"),
    column("report", Json, null=True),
    sqlite_autoincrement=True,
)

entries = sa.Table(
    "entries",
    metadata,
    column("id", Serial, primary_key=True),
    sa.Column("night_id", sa.ForeignKey("nights.id", ondelete="CASCADE"), nullable=False, index=True),
    column("cell", JsonOf(lambda stored: Cell(**stored))),
    column("request_id", unique=True),
    column("job_id", null=True),
    column("error", Json, null=True),
    column("budgets", Json, default=dict),
    sqlite_autoincrement=True,
)

series = sa.Table(
    "series",
    metadata,
    column("id", primary_key=True),
    column("suite", null=True),
    column("name"),
    column("cell"),
    column("variant"),
    column("model"),
    column("kind"),
    column("shapes", Json),
    column("options", Json),
    column("conditions", Json),
    column("min_effect_percent", sa.Double),
    column("latest", Json),
    column("retired_at", sa.Double, null=True, index=True),
)

points = sa.Table(
    "points",
    metadata,
    column("id", Serial, primary_key=True),
    sa.Column("series_id", sa.ForeignKey("series.id"), nullable=False),
    column("job_id", index=True),
    column("job_seq", sa.BigInteger),
    column("run_id", sa.BigInteger, unique=True),
    column("device"),
    column("measured_at", sa.Double),
    column("provenance", Json),
    column("labels", Json),
    column("late", sa.Boolean),
    column("pending", sa.Boolean, index=True),
    sa.Index("ix_points_series", "series_id", "id"),
    sqlite_autoincrement=True,
)

readings = sa.Table(
    "readings",
    metadata,
    sa.Column("point_id", sa.ForeignKey("points.id", ondelete="CASCADE"), primary_key=True),
    column("metric", primary_key=True),
    column("value", sa.Double),
    column("samples", Json, null=True),  # null: the value is the only one
    column("disputed", sa.Boolean),
    column("mark", null=True),
)

confirmations = sa.Table(
    "inquiries",
    metadata,
    column("id", Serial, primary_key=True),
    column("series_id", unique=True),
    column("point_id", sa.BigInteger),
    column("suspects", _Suspects),
    column("reruns", Json, default=list),
    sqlite_autoincrement=True,
)

regressions = sa.Table(
    "findings",
    metadata,
    column("id", Serial, primary_key=True),
    sa.Column("series_id", sa.ForeignKey("series.id"), nullable=False, index=True),
    column("direction"),
    column("state", State(RegressionState)),
    column("point_id", sa.BigInteger, index=True),
    column("suspects", _Suspects),
    column("evidence", Json),
    column("waiting_for", Json, null=True),
    column("retakes", sa.Integer, default=0),
    column("raised_at", sa.Double),
    column("confirmed_at", sa.Double, null=True),
    column("closed_at", sa.Double, null=True, index=True),
    column("closed_by", null=True),
    column("reason", null=True),
    sqlite_autoincrement=True,
)

outcomes = sa.Table(
    "outcomes",
    metadata,
    column("id", Serial, primary_key=True),
    column("suite"),
    column("name"),
    column("cell"),
    column("label"),
    column("model"),
    column("kind"),
    column("outcome", State(CellOutcome)),
    column("output_wrong", sa.Boolean),
    column("at", sa.Double),
)

# Each series' latest point over its baseline, kept so that a scrape reads no point.
changes = sa.Table(
    "changes",
    metadata,
    sa.Column("series_id", sa.ForeignKey("series.id"), primary_key=True),
    column("metric", primary_key=True),
    column("ratio", sa.Double),
)
