"""A job names its suite, and a tag is its owner's unless they have opened it."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("suite", sa.Text()))
    op.execute("""UPDATE jobs SET suite = substr("user", 7) WHERE substr("user", 1, 6) = 'suite:'""")
    op.create_index("ix_jobs_of_suite", "jobs", ["state", "suite"])
    _protect_tags()


def _protect_tags() -> None:
    """One that was unprotected by hand stays so, unless it was guarded all the same as a suite's baseline."""
    connection = op.get_bind()
    choices = sa.text(
        "SELECT subject, action FROM audit WHERE action IN ('published.protect', 'published.unprotect') ORDER BY id"
    )
    last_choice = {row.subject: row.action for row in connection.execute(choices)}
    definitions = connection.scalars(sa.text("SELECT definition FROM suites").columns(definition=sa.JSON))
    baselines = {workload.get("baseline") for one in definitions for workload in one["workloads"]}
    opened = {tag for tag, action in last_choice.items() if action == "published.unprotect"} - baselines
    tags = sa.table(
        "published", sa.column("name", sa.Text), sa.column("tag"), sa.column("protected", sa.Boolean)
    )
    op.execute(tags.update().where((tags.c.name + "@" + tags.c.tag).not_in(opened)).values(protected=True))
