"""`nxlab incidents` lists, shows, accepts and dismisses incidents."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option, runs_alone
from nxlab.report import nightly_wording, wording

if TYPE_CHECKING:
    from nxlab.documents.nightly import Incident, Incidents

_id_argument = click.argument("number", metavar="ID", type=int)


@click.group(invoke_without_command=True)
@click.option("--all", "closed", is_flag=True, help="Also closed ones and improvements.")
@json_option
@click.pass_context
def incidents(context: click.Context, closed: bool, as_json: bool) -> None:
    """List the open incidents. Each is one cause, such as a slow phone, that has moved several series."""
    if runs_alone(context, as_json):
        output.report(connect().incidents(closed=closed), as_json, _show_list)


@incidents.command()
@_id_argument
@json_option
def show(number: int, as_json: bool) -> None:
    """Show its cause, and each series that it has moved."""
    output.report(connect().incident(number), as_json, _show)


@incidents.command()
@_id_argument
@click.option("--reason", required=True, help="Why the new levels are right.")
@json_option
def accept(number: int, reason: str, as_json: bool) -> None:
    """Close it and its regressions, with the new levels as the baselines."""
    output.report(connect().accept_incident(number, reason), as_json, _show_head)


@incidents.command()
@_id_argument
@click.option("--reason", help="Kept with it.")
@json_option
def dismiss(number: int, reason: str | None, as_json: bool) -> None:
    """Close it and its regressions. It is not raised again."""
    output.report(connect().dismiss_incident(number, reason), as_json, _show_head)


def _show_list(document: Incidents) -> None:
    if not document["incidents"]:
        output.line("There is no incident to show.")
        return
    rows: list[list[output.Cell]] = [
        [
            str(one["id"]),
            output.state(one["direction"]),
            one["state"],
            nightly_wording.minute(one["first_bad_at"]),
            one["summary"],
        ]
        for one in document["incidents"]
    ]
    output.table([">id", "change", "state", "since", "what"], rows)


def _show_head(found: Incident) -> None:
    output.line((f"Incident {found['id']}", "bold"), nightly_wording.standing(found))
    output.line(found["summary"])


def _show(found: Incident) -> None:
    _show_head(found)
    output.line((f"since {nightly_wording.minute(found['first_bad_at'])}", "dim"))
    output.line()
    rows = [
        [
            one["series"]["id"],
            nightly_wording.series_name(one["series"]),
            one["device"],
            one["metric"],
            wording.change(one["ratio"]) if one["ratio"] else "-",
            str(one["regression"] or ""),
        ]
        for one in found["series"]
    ]
    output.table(["series", "name", "device", "metric", ">change", ">regression"], rows, indent=2)
    if found["virtual"]:
        output.line()
        output.line((wording.VIRTUAL_NOTICE, "yellow"))
    if found["open"]:
        output.line()
        output.line(
            f"It closes when they recover, or with: nxlab incidents accept {found['id']} --reason WHY"
        )
