"""These commands serve a team's lab: published, audit, verify and token."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, get_args

import click

from nxlab.cli import output
from nxlab.cli.common import FAILED, PASSED, Duration, connect, json_option, runs_alone
from nxlab.documents.lab import Revoked, Role, Tokens
from nxlab.report import outcome_wording, wording
from nxlab.report.nightly_wording import minute

if TYPE_CHECKING:
    from nxlab.documents.lab import Audit, PublishedList, TagHistory, Verified

_reference = click.argument("reference", metavar="NAME@TAG")
_DETAILS_CHARS = 100
_NAMED = 20


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def published(context: click.Context, as_json: bool) -> None:
    """List the published names."""
    if runs_alone(context, as_json):
        output.report(connect().published(), as_json, _show_published)


@published.command()
@_reference
@click.option("--owner", metavar="USER", help="Also hand it to this user.")
@json_option
def protect(reference: str, owner: str | None, as_json: bool) -> None:
    """Let only its owner, or an admin, move it, as for a new tag."""
    output.report(connect().protect(reference, owner=owner), as_json, _show_guard)


@published.command()
@_reference
@json_option
def unprotect(reference: str, as_json: bool) -> None:
    """Let any submitter move it."""
    output.report(connect().unprotect(reference), as_json, _show_guard)


@published.command()
@_reference
@json_option
def history(reference: str, as_json: bool) -> None:
    """Show each job that it has named, the newest first."""
    output.report(connect().published_history(reference), as_json, _show_history)


def _show_published(document: PublishedList) -> None:
    if not document["published"]:
        output.line("Nothing is published. Use `nxlab submit PATH --name NAME --publish TAG`.")
        return
    rows = [
        [
            outcome_wording.marked(f"{one['name']}@{one['tag']}", one["timing_only"]),
            one["job"],
            minute(one["published_at"]),
            one["owner"],
            "protected" if one["protected"] else "unprotected",
            " ".join(one["baseline_of"]),
        ]
        for one in document["published"]
    ]
    output.table(["name", "job", "published", "owner", "", "baseline of"], rows)


def _show_guard(one: TagHistory) -> None:
    who = f"Only {one['owner']} or an admin" if one["protected"] else "Any submitter"
    reference = outcome_wording.marked(f"{one['name']}@{one['tag']}", one["timing_only"])
    output.line(f"{reference} is {one['owner']}'s. {who} can move it.")


def _show_history(document: TagHistory) -> None:
    rows = [
        [minute(one["published_at"]), one["user"], one["job"], one["workload"][:12]]
        for one in document["history"]
    ]
    output.table(["published", "by", "job", "workload"], rows)
    _show_guard(document)


@click.command()
@click.option("--user", metavar="NAME", help="Only this user's changes.")
@click.option("--action", metavar="START", help="Such as jobs.cancel, or tokens.")
@click.option("--subject", metavar="START", help="Such as a job, a device or NAME@TAG.")
@click.option("--before", type=click.IntRange(1, 2**62), metavar="ID", help="Only older entries.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, show_default=True)
@json_option
def audit(
    user: str | None, action: str | None, subject: str | None, before: int | None, limit: int, as_json: bool
) -> None:
    """Show who changed what, the newest first."""
    output.report(
        connect().audit(limit, user=user, action=action, subject=subject, before=before), as_json, _show_audit
    )


def _show_audit(document: Audit) -> None:
    rows = []
    for one in document["entries"]:
        flat = {
            **one["details"],
            **(options if isinstance(options := one["details"].get("options"), dict) else {}),
        }
        details = " ".join(
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in flat.items()
            if not isinstance(value, dict)
            and value not in ([], one["subject"])
            and key not in ("subjects", "workloads")
        )
        cut = details if len(details) <= _DETAILS_CHARS else details[: _DETAILS_CHARS - 1] + "…"
        rows.append([str(one["id"]), minute(one["at"]), one["user"], one["action"], one["subject"], cut])
    output.table([">id", "at", "user", "action", "subject", "details"], rows)


@click.command()
@json_option
def verify(as_json: bool) -> int:
    """Read every stored file and the database, and set aside what is damaged. Exits with 1 if anything is."""
    done = connect().verify()
    output.report(done, as_json, _show_verified)
    return FAILED if done["damaged"] or done["database"] == "damaged" else PASSED


def _show_verified(done: Verified) -> None:
    damaged = done["damaged"]
    if damaged:
        rows = [[one["problem"], one["name"] or "", one["path"], " ".join(one["jobs"])] for one in damaged]
        output.table(["problem", "sent as", "path", "jobs"], rows)
    output.line(f"Checked {wording.count(done['checked'], 'file')}: {len(damaged) or 'none'} damaged.")
    if any(one["sha256"] for one in damaged):
        output.line("To mend a file, repeat the `nxlab submit`, `suite add` or `runner add` that sent it.")
    if not all(one["sha256"] for one in damaged):
        output.line(
            "A file under jobs/ came from a device. Copy it back from a backup, or run its job again."
        )
    if done["database"] == "damaged":
        output.line("The database is damaged. Restore a backup.")


def _show_tokens(document: Tokens) -> None:
    rows = [
        [
            one["name"],
            one["role"],
            minute(one["created_at"]),
            minute(one["last_used_at"]),
            "expired" if one["expired"] else "suspended" if one["suspended"] else minute(one["expires_at"]),
        ]
        for one in document["tokens"]
    ]
    output.table(["token", "role", "created", "last used", "expires"], rows)


def _show_revoked(name: str, done: Revoked) -> None:
    held = done["holdings"]
    work = {"reservations": held["reservations"], "suites": held["suites"], "jobs": held["jobs"]}
    output.line(f"The token {name} is revoked.")
    for kind, names in work.items():
        if names:
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            output.line(
                f"{'Ended' if done['ended'] else 'Still has'} {kind}: {', '.join(names[:_NAMED])}{more}"
            )
    if any(work.values()) and not done["ended"]:
        output.line(f"End them with: nxlab token revoke {name} --end-work")
    for reference in held["published"]:
        output.line(
            f"Still owns {reference}. Hand it over with: nxlab published protect {reference} --owner USER"
        )


@click.group()
def token() -> None:
    """Tokens for `nxlab serve`. A token's name is the user that its jobs belong to."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(get_args(Role)), default="submitter", show_default=True)
@click.option("--expires", type=Duration(), metavar="TIME", help="Such as 90d. [default: never]")
@json_option
def create(name: str, role: Role, expires: float | None, as_json: bool) -> None:
    """Print a new token, for NXLAB_TOKEN. It cannot be shown again."""
    output.report(
        connect().create_token(name, role, expires_in_s=expires),
        as_json,
        lambda document: click.echo(document["token"]),
    )


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens' names, roles, last uses and expiry."""
    output.report(connect().tokens(), as_json, _show_tokens)


@token.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@json_option
def resume(names: tuple[str, ...], as_json: bool) -> None:
    """Let tokens work again that a restore has suspended."""
    client = connect()
    output.report([client.resume_token(name) for name in names][-1], as_json, _show_tokens)


@token.command()
@click.argument("name")
@click.option(
    "--end-work", is_flag=True, help="Also release their devices, remove their suites and cancel their jobs."
)
@json_option
def revoke(name: str, end_work: bool, as_json: bool) -> None:
    """Make a token useless, at once, and list what its user still holds."""
    output.report(
        connect().revoke_token(name, end_work=end_work), as_json, lambda done: _show_revoked(name, done)
    )
