"""A user's unfinished jobs, and jobs that have no plan yet, are found without reading the whole queue."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_index("ix_jobs_of_user", "jobs", ["state", "user"])
    unplanned = sa.text("plan IS NULL")
    op.create_index(
        "ix_jobs_unplanned", "jobs", ["state"], sqlite_where=unplanned, postgresql_where=unplanned
    )
