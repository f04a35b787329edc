"""`nxlab regressions` lists, shows, accepts and dismisses regressions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option, runs_alone
from nxlab.report import nightly_wording, wording

if TYPE_CHECKING:
    from nxlab.documents.nightly import Evidence, Finding, Findings, Point

_INDENT = 2
_TOP_LAYERS = 10
_id_argument = click.argument("number", metavar="ID", type=int)


@click.group(invoke_without_command=True)
@click.option("--all", "closed", is_flag=True, help="Also closed ones, improvements and cleared suspects.")
@json_option
@click.pass_context
def regressions(context: click.Context, closed: bool, as_json: bool) -> None:
    """List the open regressions of suites and published names."""
    if runs_alone(context, as_json):
        client = connect()
        output.report(client.regressions(closed=closed), as_json, _show_list)
        for one in [] if as_json else client.incidents()["incidents"]:
            output.line(
                f"Incident {one['id']} is open: {one['summary']} (`nxlab incidents show {one['id']}`)"
            )


@regressions.command()
@_id_argument
@json_option
def show(number: int, as_json: bool) -> None:
    """Show the evidence, the layers that moved, and the last good and first bad job."""
    output.report(connect().regression(number), as_json, _show)


@regressions.command()
@_id_argument
@click.option("--reason", required=True, help="Why the new level is right.")
@json_option
def accept(number: int, reason: str, as_json: bool) -> None:
    """Close it, with the new level as the baseline."""
    output.report(connect().accept(number, reason), as_json, _show_head)


@regressions.command()
@_id_argument
@click.option("--reason", help="Kept with it.")
@json_option
def dismiss(number: int, reason: str | None, as_json: bool) -> None:
    """Close it. It is not raised again."""
    output.report(connect().dismiss(number, reason), as_json, _show_head)


def _show_list(document: Findings) -> None:
    if not document["regressions"]:
        output.line("There is no regression to show.")
        return
    rows: list[list[output.Cell]] = [
        [
            str(one["id"]),
            output.state(one["direction"]),
            "watched" if one["watched"] else one["state"],
            nightly_wording.minute(one["first_bad_at"]),
            one["summary"] + (f" (incident {one['incident']})" if one["incident"] else ""),
        ]
        for one in document["regressions"]
    ]
    output.table([">id", "change", "state", "since", "what"], rows)


def _show_head(found: Finding) -> None:
    kind = "Regression" if found["direction"] == "regressed" else "Improvement"
    output.line((f"{kind} {found['id']}", "bold"), nightly_wording.standing(found))
    output.line(found["summary"])
    if found["incident"]:
        output.line(f"It is part of incident {found['incident']}: nxlab incidents show {found['incident']}")


def _show(found: Finding) -> None:
    _show_head(found)
    output.line((f"series {found['series']['id']}: {found['series']['variant']}", "dim"))
    for evidence in found["evidence"]:
        output.line()
        _show_evidence(evidence)
    first = found["evidence"][0]
    if first["layers"]:
        output.line()
        output.table(
            wording.MOVE_HEADERS, map(wording.move_row, first["layers"][:_TOP_LAYERS]), indent=_INDENT
        )
    output.line()
    if found["series"]["virtual"]:
        is_host = found["series"]["kind"] == "host"
        output.line((wording.HOST_NOTICE if is_host else wording.VIRTUAL_NOTICE, "yellow"))
    if found["waiting_for"]:
        output.line(f"It is tried again when {' or '.join(found['waiting_for'])} is back.")
    output.line(f"Check it with: {first['compare']}")
    if (line := first["bisect"]) and found["direction"] == "regressed":
        output.line(f"Find the commit, from the repository's root: {line}")


def _show_evidence(evidence: Evidence) -> None:
    def told(point: Point) -> str:
        value = nightly_wording.value_at(evidence, point)
        when = nightly_wording.minute(point["measured_at"])
        labels = [f"{key}={text}" for key, text in point["labels"].items()]
        return ", ".join([f"{value} on {point['device']}", f"job {point['job']}", when, *labels])

    head = f"{nightly_wording.what_moved(evidence)} {nightly_wording.how_far(evidence)}"
    output.line((head, "bold"), f" ({evidence['kind']}), {evidence['state']}")
    facts = [
        ("last good", told(evidence["last_good"])),
        ("first bad", told(evidence["first_bad"])),
        ("changed since", ", ".join(evidence["changed"]) or "nothing that nxlab records"),
        *([("reruns", "jobs " + " ".join(evidence["jobs"]))] if evidence["jobs"] else []),
        *(("note", note) for note in evidence["notes"]),
    ]
    output.table(["", ""], [[(label, "dim"), value] for label, value in facts], indent=_INDENT)
    if evidence["tests"]:
        rows = [nightly_wording.test_row(test, evidence["metric"]) for test in evidence["tests"]]
        output.table(nightly_wording.TEST_HEADERS, rows, indent=_INDENT)
