"""Tokens."""

from fastapi import APIRouter

from nxlab.admin import leavers
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import NewToken, Revoked, Tokens
from nxlab.documents.requests import TokenRequest
from nxlab.names import check_name
from nxlab.server.api.access import Admin, TheLab
from nxlab.store import tokens

router = APIRouter(prefix="/tokens", tags=["tokens"])


@router.get("")
def list_tokens(lab: TheLab, _: Admin) -> Tokens:
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "tokens": tokens.listed(connection)}


@router.post("")
def create(body: TokenRequest, lab: TheLab, _: Admin) -> NewToken:
    """The token is shown this once. Its name is the user that its jobs belong to."""
    with lab.database.write() as connection:
        token, info = tokens.create(
            connection,
            check_name("token name", body["name"]),
            body.get("role", "submitter"),
            body.get("expires_in_s"),
        )
    return {"schema_version": SCHEMA_VERSION, "token": token, **info}


@router.post("/{name}/resume")
def resume(name: str, lab: TheLab, caller: Admin) -> Tokens:
    """Lets a token work again that a restore has suspended."""
    with lab.database.write() as connection:
        tokens.resume(connection, name)
    return list_tokens(lab, caller)


@router.delete("/{name}")
def revoke(name: str, lab: TheLab, caller: Admin, end_work: bool = False) -> Revoked:
    """Lists what its user holds. `end_work` ends that, also for a token that was revoked earlier."""
    with lab.database.write() as connection:
        holdings = leavers.holdings_of(connection, name)
        if tokens.role_of(connection, name) or not (end_work and any(holdings.values())):
            tokens.revoke(connection, name)
    if end_work:
        leavers.end_work(lab.database, lab.submissions, name, caller.name)
        if holdings["reservations"]:
            lab.fleet.refresh(phones=False)
    return {**list_tokens(lab, caller), "holdings": holdings, "ended": end_work}
