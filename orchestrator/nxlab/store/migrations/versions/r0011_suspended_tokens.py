"""A restore suspends every token, as it cannot know which were revoked after the backup."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("suspended", sa.Boolean(), nullable=False, server_default=sa.false()))
