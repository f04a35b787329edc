"""The audit trail, tags' owners and history, expiring tokens, devices' recovery, and what dashboards show."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _text(name: str, *, null: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=null)


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", _Serial, primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        *map(_text, ("user", "action", "subject")),
        sa.Column("details", sa.JSON(none_as_null=True), nullable=False),
        sqlite_autoincrement=True,
    )
    op.add_column("tokens", sa.Column("expires_at", sa.Double()))
    op.add_column("tokens", sa.Column("used_at", sa.Double()))

    op.add_column("devices", sa.Column("unwell_since", sa.Double()))
    op.add_column("devices", sa.Column("remedies", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("devices", sa.Column("remedied_at", sa.Double()))

    op.create_table(
        "outcomes",
        sa.Column("id", _Serial, primary_key=True),
        *map(_text, ("suite", "name", "cell", "label", "model", "kind", "outcome")),
        sa.Column("output_wrong", sa.Boolean(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_table(
        "changes",
        sa.Column("series_id", sa.Text(), sa.ForeignKey("series.id"), primary_key=True),
        sa.Column("metric", sa.Text(), primary_key=True),
        sa.Column("ratio", sa.Double(), nullable=False),
    )
    _give_tags_owners_and_history()


def _give_tags_owners_and_history() -> None:
    op.add_column("published", sa.Column("owner", sa.Text(), nullable=False, server_default=""))
    op.add_column(
        "published", sa.Column("protected", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    moves = op.create_table(
        "published_moves",
        sa.Column("id", _Serial, primary_key=True),
        *map(_text, ("name", "tag", "job_id", "workload", "user")),
        sa.Column("published_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_published_moves_tag", "published_moves", ["name", "tag"])
    op.execute('UPDATE published SET owner = (SELECT j."user" FROM jobs j WHERE j.id = published.job_id)')
    holders = sa.text(
        "SELECT p.name, p.tag, p.job_id, p.published_at, p.owner, j.sides "
        "FROM published p JOIN jobs j ON j.id = p.job_id ORDER BY p.published_at"
    ).columns(sides=sa.JSON)
    op.bulk_insert(
        moves,
        [
            {key: row[key] for key in ("name", "tag", "job_id", "published_at")}
            | {"user": row["owner"], "workload": row["sides"][0]["workload"]}
            for row in op.get_bind().execute(holders).mappings()
        ],
    )
