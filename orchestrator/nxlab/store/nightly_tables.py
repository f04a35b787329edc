"""The tables of suites, series and regressions. They name jobs without holding them: gc may remove a job."""

import sqlalchemy as sa

from nxlab.store.tables import Json, Serial, column, metadata

suites = sa.Table(
    "suites",
    metadata,
    column("name", primary_key=True),
    column("user"),
    column("definition", Json),  # documents.nightly.SuiteRequest
    column("added_at", sa.Double),
    column("planned_at", sa.Double),  # when `next_at` was worked out
    column("next_at", sa.Double, null=True),  # null: it has no schedule
    column("measured_at", sa.Double, null=True),  # the end of the last night on which anything ran
    column("stale_at", sa.Double, null=True),
    column("stale_told", sa.Boolean, default=False),
)

nights = sa.Table(
    "nights",
    metadata,
    column("id", Serial, primary_key=True),
    column("suite", index=True),
    column("key", unique=True),  # its date or its request, so that neither runs twice
    column("date"),  # in the suite's zone
    column("user", null=True),  # null: started by the schedule
    column("started_at", sa.Double),
    column("finished_at", sa.Double, null=True, index=True),
    column("report", Json, null=True),  # documents.nightly.Report
    sqlite_autoincrement=True,
)

# One job of a night.
entries = sa.Table(
    "entries",
    metadata,
    column("id", Serial, primary_key=True),
    sa.Column("night_id", sa.ForeignKey("nights.id", ondelete="CASCADE"), nullable=False, index=True),
    column("cell", Json),  # nightly.cells.Cell
    column("request_id", unique=True),
    column("job_id", null=True),
    column("error", Json, null=True),  # why there is no job
    column("budgets", Json, default=dict),  # run id -> its comparison's "job", or the "error"
    sqlite_autoincrement=True,
)

# It holds the latest result, so that a scrape costs the same at any history.
series = sa.Table(
    "series",
    metadata,
    column("id", primary_key=True),  # a hash of all that makes it one series
    column("suite", null=True),
    column("name"),
    column("cell"),  # nightly.cells.Cell.key
    column("variant"),
    column("model"),
    column("kind"),
    column("shapes", Json),
    column("options", Json),
    column("conditions", Json),
    column("min_effect_percent", sa.Double),
    column("latest", Json),  # documents.nightly.Latest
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
    column("latency_ms", sa.Double),
    column("samples", Json),
    column("cycles", sa.Double, null=True),
    column("disputed", sa.Boolean),  # MLIA and the decoder disagreed on the cycles
    column("provenance", Json),  # documents.nightly.PointProvenance
    column("labels", Json),
    column("late", sa.Boolean),  # older artifacts that ended after newer ones: kept, but never judged
    column("pending", sa.Boolean, index=True),  # still to be judged
    column("latency_mark", null=True),  # results.detect.Mark
    column("cycles_mark", null=True),
    sa.Index("ix_points_series", "series_id", "id"),
    sqlite_autoincrement=True,
)

# The reruns under way for a series' suspects.
inquiries = sa.Table(
    "inquiries",
    metadata,
    column("id", Serial, primary_key=True),
    column("series_id", unique=True),
    column("point_id", sa.BigInteger),  # the last point that it takes into account
    column("suspects", Json),  # metric -> results.detect.Suspect
    column("reruns", Json, default=list),  # nightly.reruns.Rerun
    sqlite_autoincrement=True,
)

findings = sa.Table(
    "findings",
    metadata,
    column("id", Serial, primary_key=True),
    sa.Column("series_id", sa.ForeignKey("series.id"), nullable=False, index=True),
    column("direction"),
    column("state"),
    column("point_id", sa.BigInteger, index=True),  # where it was last tried, or first confirmed
    column("suspects", Json),  # metric -> results.detect.Suspect
    column("evidence", Json),  # metric -> documents.nightly.Evidence
    column("waiting_for", Json, null=True),  # phones that were away
    column("retakes", sa.Integer, default=0),  # since the last point
    column("raised_at", sa.Double),
    column("confirmed_at", sa.Double, null=True),
    column("closed_at", sa.Double, null=True, index=True),
    column("closed_by", null=True),
    column("reason", null=True),
    sqlite_autoincrement=True,
)
