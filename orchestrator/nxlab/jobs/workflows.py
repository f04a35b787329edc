"""How jobs ask for durable work. The coordinator supplies it."""

from typing import NamedTuple, Protocol

from nxlab.store.database import Connection

# Stored names. A released workflow's steps never change either: new steps need a new name.
PREPARE = "prepare_v1"
EXPORT = "export_v1"  # takes over from PREPARE when a model is not in the cache; only a few run at once
ATTEMPT = "attempt_v1"


class Work(NamedTuple):
    workflow: str
    argument: str

    @property
    def id(self) -> str:
        return f"{self.workflow}:{self.argument}"


class Workflows(Protocol):
    def enqueue(self, connection: Connection, work: Work, rank: int = 0) -> None:
        """In the same transaction as the rows that call for it. The lowest rank starts first."""

    def wake(self, workflow: str) -> None:
        """Call it after the commit, or such work waits for the next poll."""

    def is_full(self) -> bool:
        """Whether this worker is running all the exports that it may."""
