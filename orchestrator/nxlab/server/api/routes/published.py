"""Published names."""

from fastapi import APIRouter

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import PublishedList, TagHistory
from nxlab.documents.requests import ProtectRequest
from nxlab.jobs import publishing
from nxlab.names import check_name
from nxlab.server.api.access import Submitter, TheLab, Viewer

router = APIRouter(prefix="/published", tags=["jobs"])


@router.get("")
def published(lab: TheLab, _: Viewer) -> PublishedList:
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "published": publishing.documents(connection)}


@router.get("/{reference}")
def tag_history(reference: str, lab: TheLab, _: Viewer) -> TagHistory:
    """`reference` is NAME@TAG."""
    with lab.database.read() as connection:
        return publishing.history(connection, reference)


@router.post("/{reference}/protect")
def protect(reference: str, body: ProtectRequest, lab: TheLab, caller: Submitter) -> TagHistory:
    """It then moves only for its owner or an admin, who alone may call this."""
    owner = check_name("owner", body["owner"]) if "owner" in body else None
    with lab.database.write() as connection:
        publishing.protect(connection, reference, caller.name, on=True, owner=owner)
        return publishing.history(connection, reference)


@router.post("/{reference}/unprotect")
def unprotect(reference: str, lab: TheLab, caller: Submitter) -> TagHistory:
    with lab.database.write() as connection:
        publishing.protect(connection, reference, caller.name, on=False)
        return publishing.history(connection, reference)
