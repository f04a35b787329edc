"""What a shared lab keeps of its people and its store: the audit trail, tags' history, and damage."""

from typing import Any, Literal

from typing_extensions import TypedDict

from nxlab.documents.lab import DamagedFile, Document, Published, Tokens


class AuditEntry(TypedDict):
    id: int
    at: str
    user: str
    action: str  # such as jobs.cancel
    subject: str
    details: dict[str, Any]  # the request's short values


class Audit(Document):
    entries: list[AuditEntry]  # the newest first


class TagMove(TypedDict):
    job: str  # gc may have removed it
    workload: str
    user: str
    published_at: str


class TagHistory(Document, Published):
    history: list[TagMove]  # the newest first


class Holdings(TypedDict):
    reservations: list[str]  # the devices
    suites: list[str]
    jobs: list[str]  # those that are unfinished
    published: list[str]  # never ended: an admin can hand them over


class Revoked(Tokens):
    holdings: Holdings
    ended: bool


class Verified(Document):
    checked: int
    damaged: list[DamagedFile]
    database: Literal["ok", "damaged", "unchecked"]  # PostgreSQL has no such check built in


class CancelledNights(Document):
    suite: str
    nights: list[int]
