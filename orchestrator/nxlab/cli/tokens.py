"""token."""

from typing import get_args

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option
from nxlab.documents.lab import Role, Tokens


def _show(document: Tokens) -> None:
    output.table(
        ["token", "role", "created"],
        [[one["name"], one["role"], one["created_at"]] for one in document["tokens"]],
    )


@click.group()
def token() -> None:
    """Tokens for `nxlab serve`. A token's name is the user that its jobs belong to."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(get_args(Role)), default="submitter", show_default=True)
@json_option
def create(name: str, role: Role, as_json: bool) -> None:
    """Print a new token, for NXLAB_TOKEN. It cannot be shown again."""
    output.report(connect().create_token(name, role), as_json, lambda document: click.echo(document["token"]))


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens' names and roles."""
    output.report(connect().tokens(), as_json, _show)


@token.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Make a token useless, at once."""
    output.report(connect().revoke_token(name), as_json, _show)
