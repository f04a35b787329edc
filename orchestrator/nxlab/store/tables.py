"""Every table. Most take their columns from their record, and the rest have no record. A change needs a migration."""

import sqlalchemy as sa

from nxlab.store import nightly_records, records
from nxlab.store.columns import JSON, SERIAL, metadata, table_of

workers = table_of(records.WorkerRecord, "workers")
audit = table_of(records.AuditRecord, "audit")
notices = table_of(records.NoticeRecord, "notices")
hosts = table_of(records.HostRecord, "hosts")
devices = table_of(
    records.DeviceRecord, "devices", sa.Index("ix_devices_route", "host", "serial"), without=["host_drained"]
)
runners = table_of(records.RunnerRecord, "runners")
workloads = table_of(records.WorkloadRecord, "workloads")
mlia_checks = table_of(records.MliaCheckRecord, "confirmations")
published = table_of(records.PublishedRecord, "published")
published_moves = table_of(
    records.MoveRecord, "published_moves", sa.Index("ix_published_moves_tag", "name", "tag")
)

_UNPLANNED = sa.text("plan IS NULL")
jobs = table_of(
    records.JobRecord,
    "jobs",
    sa.Index("ix_jobs_of_user", "state", "user"),
    sa.Index("ix_jobs_of_suite", "state", "suite"),
    sa.Index("ix_jobs_of_parent", "role", "parent"),
    sa.Index("ix_jobs_unplanned", "state", sqlite_where=_UNPLANNED, postgresql_where=_UNPLANNED),
)
runs = table_of(
    records.RunRecord,
    "runs",
    sa.Index("ix_runs_lane", "lane", "id"),
    sa.Index("ix_runs_waiting", "state", "queued_at"),
)
lanes = table_of(records.LaneRecord, "lanes")
usage = table_of(records.UsageRecord, "usage")
attempts = table_of(records.AttemptRecord, "attempts")
events = table_of(records.EventRecord, "events")

suites = table_of(nightly_records.SuiteRecord, "suites")
nights = table_of(nightly_records.NightRecord, "nights")
entries = table_of(nightly_records.EntryRecord, "entries")
outcomes = table_of(nightly_records.OutcomeRecord, "outcomes", sa.Column("id", SERIAL, primary_key=True))
series = table_of(nightly_records.SeriesRecord, "series")
points = table_of(
    nightly_records.PointRecord,
    "points",
    sa.Index("ix_points_series", "series_id", "id"),
    without=["readings", "marks"],
)
confirmations = table_of(nightly_records.ConfirmationRecord, "inquiries")
regressions = table_of(nightly_records.RegressionRecord, "findings")
incidents = table_of(nightly_records.IncidentRecord, "incidents")
phones = table_of(nightly_records.PhoneRecord, "phones")
phone_nights = table_of(nightly_records.PhoneNightRecord, "phone_nights")

lab = sa.Table(
    "lab",
    metadata,
    sa.Column("epoch", sa.Text, primary_key=True),
    sa.Column("fence", sa.BigInteger, nullable=False),
    sa.Column("default_runner", sa.Text),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("sha256", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double),
    sa.Column("used_at", sa.Double),
    sa.Column("suspended", sa.Boolean, nullable=False, server_default=sa.false()),
)

readings = sa.Table(
    "readings",
    metadata,
    sa.Column("point_id", sa.ForeignKey("points.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("metric", sa.Text, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("samples", JSON),  # null: the value is the only one
    sa.Column("disputed", sa.Boolean, nullable=False),
    sa.Column("mark", sa.Text),
)

# Each series' latest point over its baseline is kept, so that a scrape reads no point.
changes = sa.Table(
    "changes",
    metadata,
    sa.Column("series_id", sa.ForeignKey("series.id"), primary_key=True),
    sa.Column("metric", sa.Text, primary_key=True),
    sa.Column("ratio", sa.Double, nullable=False),
)

# These totals outlive the jobs that they count, and reading them costs the same at any history.
counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("labels", sa.Text, primary_key=True),  # a JSON object with sorted keys
    sa.Column("value", sa.Double, nullable=False),
)
