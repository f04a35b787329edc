"""A point's figures become a row per metric, and a device's low battery becomes a field."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_INSERT = "INSERT INTO readings (point_id, metric, value, samples, disputed, mark) "


def upgrade() -> None:
    op.create_table(
        "readings",
        sa.Column("point_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("samples", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("disputed", sa.Boolean(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["point_id"], ["points.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("point_id", "metric"),
    )
    op.execute(_INSERT + "SELECT id, 'latency', latency_ms, samples, FALSE, latency_mark FROM points")
    op.execute(
        _INSERT
        + "SELECT id, 'cycles', cycles, NULL, disputed, cycles_mark FROM points WHERE cycles IS NOT NULL"
    )
    for name in ("latency_ms", "samples", "cycles", "disputed", "latency_mark", "cycles_mark"):
        op.drop_column("points", name)

    op.add_column("devices", sa.Column("recharging", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE devices SET recharging = TRUE WHERE condition = 'held' AND reason LIKE 'battery at%'")
