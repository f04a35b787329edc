"""Stored nights and errors no longer quote a log where a viewer can read it."""

import re
from typing import Any

import sqlalchemy as sa
from alembic import op

from nxlab.store.rewriting import rewrite

revision = "0018"
down_revision = "0017"

_QUOTING = (
    *("runner-failed", "crash", "broken-runner", "storage", "start-refused", "log-lost"),
    *("bad-toolchain", "image-build-failed", "internal"),
)
_COMPARISONS_ERROR = re.compile(r"(in speed, or not as good\.) .*( See job \S+\.)\Z", re.DOTALL)


def upgrade() -> None:
    rewrite("nights", "report", _leave_errors_to_their_jobs)
    connection = op.get_bind()
    runs, attempts, jobs = (
        sa.table(name, *map(sa.column, keys), sa.column("error", sa.JSON), sa.column("result", sa.JSON))
        for name, keys in {"runs": ("id", "job_id"), "attempts": ("id", "run_id"), "jobs": ("id",)}.items()
    )
    judged = sa.select(runs.c.id).where(runs.c.error.is_not(None), runs.c.result.is_not(None))
    for run in connection.scalars(judged).all():
        query = sa.select(runs.c.job_id, runs.c.error, runs.c.result).where(runs.c.id == run)
        job, error, result = connection.execute(query).one()
        if not (error and result):
            continue
        message = error["message"]
        for check in result["checks"]:
            if check["code"] in _QUOTING:
                message = message.replace(" " + check["message"], "\n" + check["message"])
        if message == error["message"]:
            continue
        for table, its in (
            (runs, runs.c.id == run),
            (attempts, attempts.c.run_id == run),
            (jobs, jobs.c.id == job),
        ):
            for row, stored in connection.execute(sa.select(table.c.id, table.c.error).where(its)).all():
                if stored == error:
                    change = table.update().where(table.c.id == row)
                    connection.execute(change.values(error={**error, "message": message}))


def _leave_errors_to_their_jobs(report: dict[str, Any]) -> None:
    for failure in report["failed"]:
        failure["message"] = _COMPARISONS_ERROR.sub(r"\1\2", failure["message"])
