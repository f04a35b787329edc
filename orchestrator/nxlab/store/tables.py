"""The lab's tables. Times are seconds since the epoch. A change here needs a migration."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

Row = sa.Row[*tuple[Any, ...]]
Json = sa.JSON(none_as_null=True)
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def column(name: str, kind: Any = sa.Text, *, null: bool = False, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=null, **more)


def job_id() -> sa.Column[Any]:
    return sa.Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False, index=True)


lab = sa.Table(
    "lab",
    metadata,
    column("epoch", primary_key=True),
    column("fence", sa.BigInteger),
    column("default_runner", null=True),
)

workers = sa.Table(
    "workers",
    metadata,
    column("id", primary_key=True),
    column("started_at", sa.Double),
    column("beat", sa.BigInteger),
)

tokens = sa.Table(
    "tokens",
    metadata,
    column("name", primary_key=True),
    column("role"),
    column("sha256", unique=True),
    column("created_at", sa.Double),
)

hosts = sa.Table(
    "hosts",
    metadata,
    column("name", primary_key=True),
    column("up", sa.Boolean),
    column("reason", null=True),
    column("drained", null=True),  # the reason
)

devices = sa.Table(
    "devices",
    metadata,
    column("id", primary_key=True),
    column("identified", sa.Boolean),  # false: only adb's serial is known so far
    column("host"),
    column("serial"),
    column("kind"),
    column("model", null=True),
    column("gpu", null=True),
    column("android", null=True),
    column("firmware", null=True),
    column("tags", Json, default=list),
    column("condition"),  # scheduling.health.Condition
    column("reason", null=True),
    column("health", Json, null=True),
    column("probed_at", sa.Double, null=True),  # null: a probe is due
    column("drained", null=True),  # the reason
    column("attention", null=True),  # a cure learnt from an attempt, which no probe can see
    column("attention_until", sa.Double, null=True),
    column("strikes", Json, default=list),  # the jobs that met a device fault here since the last good run
    column("quarantine", null=True),  # the reason
    column("quarantine_until", sa.Double, null=True),
    column("quarantines", sa.Integer, default=0),
    column("attempt_id", null=True, unique=True),  # the lease
    column("holder", null=True),
    column("reservation", Json, null=True),
    column("busy_s", sa.Double, default=0.0),
    sa.Index("ix_devices_route", "host", "serial"),
)

runners = sa.Table(
    "runners",
    metadata,
    column("name", primary_key=True),
    column("file"),
    column("sha256"),
    column("layer_sha256", null=True),
    column("installable", sa.Boolean),
    column("revision", null=True),
    column("image", null=True),
    column("created_at", sa.Double),
)

workloads = sa.Table(
    "workloads",
    metadata,
    column("hash", primary_key=True),
    column("files", Json),
    column("info", Json),
    column("proven", sa.Boolean, default=False),  # it has passed somewhere, capture included
    column("used_at", sa.Double),
)

published = sa.Table(
    "published",
    metadata,
    column("name", primary_key=True),
    column("tag", primary_key=True),
    column("job_id"),
    column("published_at", sa.Double),
)

jobs = sa.Table(
    "jobs",
    metadata,
    column("seq", Serial, primary_key=True),
    column("id", unique=True),
    column("request_key", null=True, unique=True),
    column("kind"),
    column("name"),
    column("user"),
    column("state", index=True),
    column("options", Json),
    column("sides", Json),  # jobs.sides.Side, one per subject
    column("plan", Json, null=True),
    column("cancel", sa.Boolean, default=False),
    column("virtual", sa.Boolean, default=False),
    column("error", Json, null=True),
    column("verdict", null=True),
    column("created_at", sa.Double),
    column("finished_at", sa.Double, null=True, index=True),
    sqlite_autoincrement=True,
)

runs = sa.Table(
    "runs",
    metadata,
    column("id", Serial, primary_key=True),
    job_id(),
    column("state"),
    column("target"),  # scheduling.selectors.Target
    column("lane", null=True),  # set only while it waits
    column("avoid", Json, default=list),  # the device of each attempt that met a fault
    column("queued_at", sa.Double),
    column("deadline", sa.Double, null=True, index=True),  # set only while it waits
    column("device", Json, null=True),
    column("error", Json, null=True),
    column("result", Json, null=True),
    column("finished_at", sa.Double, null=True),
    sa.Index("ix_runs_lane", "lane", "id"),
    sa.Index("ix_runs_waiting", "state", "queued_at"),
    sqlite_autoincrement=True,
)

# One row per target, user and priority with runs waiting, so that matching never reads the whole queue.
lanes = sa.Table(
    "lanes",
    metadata,
    column("key", primary_key=True),
    column("target"),
    column("user"),
    column("priority", sa.Integer),
    column("served_at", sa.Double),
)

usage = sa.Table(
    "usage",
    metadata,
    column("user", primary_key=True),
    column("device_s", sa.Double),  # decayed up to `at`
    column("at", sa.Double),
)

attempts = sa.Table(
    "attempts",
    metadata,
    column("id", primary_key=True),
    job_id(),
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    column("number", sa.Integer),
    column("user"),
    column("device", Json),
    column("state", index=True),  # running, judging, then how it ended
    column("fence", sa.BigInteger, null=True),  # of the execution that may write its outcome
    column("error", Json, null=True),
    column("needs_person", sa.Boolean, default=False),
    column("started_at", sa.Double),
    column("released_at", sa.Double, null=True),
    column("finished_at", sa.Double, null=True),
)

events = sa.Table(
    "events",
    metadata,
    column("id", Serial, primary_key=True),
    job_id(),
    column("at", sa.Double),
    column("device", null=True),
    column("text"),
    sqlite_autoincrement=True,
)

# What MLIA said of the first capture of each set of VGFs, phone model, firmware and mode.
confirmations = sa.Table(
    "confirmations",
    metadata,
    column("key", primary_key=True),
    column("capture_digest"),
    column("agreed", sa.Boolean),
    column("report"),  # a blob
    column("created_at", sa.Double),
)

notices = sa.Table(
    "notices",
    metadata,
    column("id", Serial, primary_key=True),
    column("key", null=True, unique=True),  # null once the matter is over, so that it can be told anew
    column("event"),
    column("text"),
    column("details", Json),
    column("created_at", sa.Double),
    column("due_at", sa.Double, null=True, index=True),  # null once sent or given up
    column("tries", sa.Integer, default=0),
)

# Running totals for metrics: they outlive the jobs they count, and reading them costs the same at any history.
counters = sa.Table(
    "counters",
    metadata,
    column("name", primary_key=True),
    column("labels", primary_key=True),  # a JSON object with sorted keys
    column("value", sa.Double),
)
