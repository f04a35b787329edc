"""Alembic's entry point. `store.schema` supplies the connection and its transaction."""

from alembic import context

from nxlab.store import nightly_tables, tables  # noqa: F401  (they fill the metadata)
from nxlab.store.columns import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
