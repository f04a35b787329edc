"""Copies a lab's tables from one database to another, of either kind."""

import sqlalchemy as sa
from alembic import command
from alembic.runtime.migration import MigrationContext

from nxlab.store.schema import alembic_config

_ROWS_AT_ONCE = 1000


def revision(connection: sa.Connection) -> str | None:
    """None if the database holds no lab."""
    return MigrationContext.configure(connection).get_current_revision()


def copy_tables(source: sa.Connection, empty: sa.Connection) -> None:
    """The copy has the source's schema, which may be an earlier release's. DBOS's tables are left out."""
    before = set(sa.inspect(empty).get_table_names())
    command.upgrade(alembic_config(empty), revision(source) or "base")
    tables = sa.MetaData()
    tables.reflect(empty, only=lambda name, _: name not in before and name != "alembic_version")
    for table in tables.sorted_tables:
        for column in table.columns:
            if isinstance(column.type, sa.JSON):
                column.type = sa.JSON(none_as_null=True)
            elif isinstance(column.type, sa.Float):
                column.type = sa.Double()
        empty.execute(table.delete())  # a migration may have put rows there
        with source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
            for some in rows.mappings().partitions():
                empty.execute(table.insert(), [dict(row) for row in some])
        if (serial := table.autoincrement_column) is not None and empty.dialect.name == "postgresql":
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            empty.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
