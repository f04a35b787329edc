"""Alembic's entry point. `store.schema` supplies the connection and its transaction."""

from alembic import context

from nxlab.store import tables  # noqa: F401  (it fills the metadata)
from nxlab.store.columns import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
