"""The tables of jobs and of the fleet. records.py says what each column means. A change needs a migration."""

from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa

from nxlab.store.columns import Json, JsonOf, Serial, State, column, metadata
from nxlab.store.enums import AttemptState, Condition, JobState, RunState
from nxlab.store.records import Reservation, RunnerPin, Side
from nxlab.workloads.info import WorkloadInfo
from nxlab_agent.contract import Health


def _sides(stored: list[dict[str, Any]]) -> tuple[Side, ...]:
    return tuple(replace(Side(**one), runner=one["runner"] and RunnerPin(**one["runner"])) for one in stored)


def _job_id() -> sa.Column[Any]:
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
    column("expires_at", sa.Double, null=True),
    column("used_at", sa.Double, null=True),
    column("suspended", sa.Boolean, server_default=sa.false()),
)

audit = sa.Table(
    "audit",
    metadata,
    column("id", Serial, primary_key=True),
    column("at", sa.Double),
    column("user"),
    column("action"),
    column("subject"),
    column("details", Json),
    sqlite_autoincrement=True,
)

hosts = sa.Table(
    "hosts",
    metadata,
    column("name", primary_key=True),
    column("up", sa.Boolean),
    column("reason", null=True),
    column("drained", null=True),
)

devices = sa.Table(
    "devices",
    metadata,
    column("id", primary_key=True),
    column("identified", sa.Boolean),
    column("host"),
    column("serial"),
    column("kind"),
    column("model", null=True),
    column("gpu", null=True),
    column("android", null=True),
    column("firmware", null=True),
    column("tags", Json, default=list),
    column("condition", State(Condition)),
    column("reason", null=True),
    column("recharging", sa.Boolean, server_default=sa.false()),
    column("health", JsonOf(Health.from_stored), null=True),
    column("probed_at", sa.Double, null=True),
    column("drained", null=True),
    column("attention", null=True),
    column("attention_until", sa.Double, null=True),
    column("strikes", Json, default=list),
    column("quarantine", null=True),
    column("quarantine_until", sa.Double, null=True),
    column("quarantines", sa.Integer, default=0),
    column("attempt_id", null=True, unique=True),
    column("holder", null=True),
    column("reservation", JsonOf(lambda stored: Reservation(**stored)), null=True),
    column("busy_s", sa.Double, default=0.0),
    column("unwell_since", sa.Double, null=True),
    column("remedies", sa.Integer, server_default="0"),
    column("remedied_at", sa.Double, null=True),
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
    column("kind"),
    column("revision", null=True),
    column("image", null=True),
    column("created_at", sa.Double),
)

workloads = sa.Table(
    "workloads",
    metadata,
    column("hash", primary_key=True),
    column("files", Json),
    column("info", JsonOf(WorkloadInfo.model_validate, lambda info: info.model_dump(mode="json"))),
    column("proven", sa.Boolean, default=False),
    column("used_at", sa.Double),
)

published = sa.Table(
    "published",
    metadata,
    column("name", primary_key=True),
    column("tag", primary_key=True),
    column("job_id"),
    column("published_at", sa.Double),
    column("owner", server_default=""),
    column("protected", sa.Boolean, server_default=sa.false()),
)

# It has no foreign key to jobs, which gc may remove.
published_moves = sa.Table(
    "published_moves",
    metadata,
    column("id", Serial, primary_key=True),
    column("name"),
    column("tag"),
    column("job_id"),
    column("workload"),
    column("user"),
    column("published_at", sa.Double),
    sa.Index("ix_published_moves_tag", "name", "tag"),
    sqlite_autoincrement=True,
)

_UNPLANNED = sa.text("plan IS NULL")
jobs = sa.Table(
    "jobs",
    metadata,
    column("seq", Serial, primary_key=True),
    column("id", unique=True),
    column("request_key", null=True, unique=True),
    column("kind"),
    column("name"),
    column("user"),
    column("suite", null=True),
    column("state", State(JobState), index=True),
    column("options", Json),
    column("sides", JsonOf(_sides, lambda sides: [asdict(side) for side in sides])),
    column("plan", Json, null=True),
    column("cancel", sa.Boolean, default=False),
    column("virtual", sa.Boolean, default=False),
    column("error", Json, null=True),
    column("verdict", null=True),
    column("created_at", sa.Double),
    column("finished_at", sa.Double, null=True, index=True),
    sa.Index("ix_jobs_of_user", "state", "user"),
    sa.Index("ix_jobs_of_suite", "state", "suite"),
    sa.Index("ix_jobs_unplanned", "state", sqlite_where=_UNPLANNED, postgresql_where=_UNPLANNED),
    sqlite_autoincrement=True,
)

runs = sa.Table(
    "runs",
    metadata,
    column("id", Serial, primary_key=True),
    _job_id(),
    column("state", State(RunState)),
    column("target"),
    column("lane", null=True),
    column("avoid", Json, default=list),
    column("queued_at", sa.Double),
    column("deadline", sa.Double, null=True, index=True),
    column("device", Json, null=True),
    column("error", Json, null=True),
    column("result", Json, null=True),
    column("finished_at", sa.Double, null=True),
    sa.Index("ix_runs_lane", "lane", "id"),
    sa.Index("ix_runs_waiting", "state", "queued_at"),
    sqlite_autoincrement=True,
)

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
    column("device_s", sa.Double),
    column("at", sa.Double),
)

attempts = sa.Table(
    "attempts",
    metadata,
    column("id", primary_key=True),
    _job_id(),
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    column("number", sa.Integer),
    column("user"),
    column("device", Json),
    column("state", State(AttemptState), index=True),
    column("fence", sa.BigInteger, null=True),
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
    _job_id(),
    column("at", sa.Double),
    column("device", null=True),
    column("text"),
    sqlite_autoincrement=True,
)

mlia_checks = sa.Table(
    "confirmations",
    metadata,
    column("key", primary_key=True),
    column("capture_digest"),
    column("agreed", sa.Boolean),
    column("report"),
    column("created_at", sa.Double),
)

notices = sa.Table(
    "notices",
    metadata,
    column("id", Serial, primary_key=True),
    column("key", null=True, unique=True),
    column("event"),
    column("text"),
    column("details", Json),
    column("created_at", sa.Double),
    column("due_at", sa.Double, null=True, index=True),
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
