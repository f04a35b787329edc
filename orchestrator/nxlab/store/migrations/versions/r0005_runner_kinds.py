"""A runner is an APK or a plain executable."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runners", sa.Column("kind", sa.Text(), nullable=False, server_default="apk"))
