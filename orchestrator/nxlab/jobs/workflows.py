"""How jobs ask for durable work. The coordinator supplies it."""

from typing import NamedTuple, Protocol

from nxlab.store.database import Connection

# Stored names. A released workflow's steps never change either: new steps need a new name.
PREPARE = "prepare_v1"
ATTEMPT = "attempt_v1"


class Work(NamedTuple):
    workflow: str
    argument: str

    @property
    def id(self) -> str:
        return f"{self.workflow}:{self.argument}"


class Workflows(Protocol):
    def enqueue(self, connection: Connection, work: Work) -> None:
        """In the same transaction as the rows that call for it. Call `wake` after the commit."""

    def wake(self) -> None: ...
