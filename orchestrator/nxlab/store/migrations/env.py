"""Alembic's entry point. `store.schema` supplies the connection and its transaction."""

from alembic import context

from nxlab.store import nightly_tables  # noqa: F401  (its tables join the metadata)
from nxlab.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
