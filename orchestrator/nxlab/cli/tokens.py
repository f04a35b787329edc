"""token."""

from typing import get_args

import click

from nxlab.cli import output
from nxlab.cli.common import Duration, connect, json_option
from nxlab.cli.team import minute
from nxlab.documents.lab import Revoked, Role, Tokens

_NAMED = 20


def _show(document: Tokens) -> None:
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
    output.report(connect().tokens(), as_json, _show)


@token.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@json_option
def resume(names: tuple[str, ...], as_json: bool) -> None:
    """Let tokens work again that a restore has suspended."""
    client = connect()
    output.report([client.resume_token(name) for name in names][-1], as_json, _show)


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
