"""A stored bound that can only have been against the float model now says so."""

import re
from typing import Any

import sqlalchemy as sa
from alembic import op

from nxlab.store.rewriting import rewrite

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    rewrite("suites", "definition", _of_suite, key="name")
    rewrite("entries", "cell", lambda cell: _of_subject(cell["subject"], cell["options"]))
    documents = (sa.column(name, sa.JSON) for name in ("options", "sides", "plan"))
    jobs = sa.table("jobs", sa.column("seq"), sa.column("state"), *documents)
    connection = op.get_bind()
    for job in connection.execute(sa.select(jobs).where(jobs.c.state.in_(["queued", "running"]))).all():
        names = [name for side in job.sides for name in side["dataset_files"]]
        if job.plan and not any(name.startswith("target_") for name in names):
            _spell_out(options := job.options)
            connection.execute(jobs.update().where(jobs.c.seq == job.seq).values(options=options))


def _of_suite(definition: dict[str, Any]) -> None:
    for workload in definition["workloads"]:
        for options in workload.get("options", ()):
            _of_subject(workload["subject"], options)


def _of_subject(subject: dict[str, Any], options: dict[str, Any]) -> None:
    """A Python file, which a published name may be too, could have a dataset() with targets."""
    is_python = "upload" not in subject or subject["upload"]["entry"].lower().endswith(".py")
    if not (is_python or "dataset" in subject):
        _spell_out(options)


def _spell_out(options: dict[str, Any]) -> None:
    for at, bound in enumerate(options.get("require_scores", ())):
        if "@" not in bound and not bound.strip().lower().startswith("cosine"):
            options["require_scores"][at] = re.sub(r"\s*(?=>=|<=|≥|≤)", "@float", bound, count=1)
