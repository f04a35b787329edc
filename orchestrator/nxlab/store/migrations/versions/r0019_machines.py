"""A device's health names its processor, which its next probe finds."""

from nxlab.store.rewriting import fill, rewrite

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    rewrite("devices", "health", lambda health: fill(health or {}, machine=None))
