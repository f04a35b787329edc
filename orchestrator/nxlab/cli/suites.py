"""The `suite` commands add, run and report on suites."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nxlab.cli import output
from nxlab.cli.common import (
    FAILED,
    LAB_FAILED,
    PASSED,
    PATH,
    UNDECIDED,
    connect,
    interrupt_put_off,
    json_option,
)
from nxlab.client import Client
from nxlab.report import nightly_wording, sweeps_and_nights, terminal, wording

if TYPE_CHECKING:
    from nxlab.documents.nightly import AddedSuite, Night, Suites

_EXIT_CODES = {
    "running": PASSED,
    "passed": PASSED,
    "failed": FAILED,
    "error": LAB_FAILED,
    "partial": UNDECIDED,
}


@click.group()
def suite() -> None:
    """Suites: workloads that run every night, and are watched for regressions."""


@suite.command()
@click.argument("file", type=PATH)
@json_option
def add(file: Path, as_json: bool) -> None:
    """Add the suite in FILE, or replace the one of the same name. The files that it names are uploaded now."""
    added = connect().add_suite(file)
    for warning in added["warnings"]:
        output.warn(warning)
    output.report(added, as_json, _show_added)


@suite.command("list")
@json_option
def list_suites(as_json: bool) -> None:
    """List the suites."""
    output.report(connect().suites(), as_json, _show_suites)


@suite.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove NAME, cancel its jobs and retire its series. Their history stays."""
    output.report(connect().remove_suite(name), as_json, _show_suites)


@suite.command()
@click.argument("name")
@click.option("--detach", is_flag=True, help="Start it and return at once.")
@json_option
def run(name: str, detach: bool, as_json: bool) -> int:
    """Run NAME now, confirm what looks changed, and report."""
    client = connect()
    night = None
    try:
        with interrupt_put_off():
            night = client.run_suite(name)
        if not detach:
            night = _follow(client, night)
    except KeyboardInterrupt:
        if night and client.cancel_suite(name, night=night["id"])["nights"]:
            output.note(f"\nNight {night['id']} of {name} is cancelled.")
        raise
    if not detach:
        return _report(night, as_json)
    output.report(night, as_json, lambda night: click.echo(night["id"]))
    output.note(f"Follow it with: nxlab suite report {name} --wait")
    return PASSED


@suite.command()
@click.argument("name")
@json_option
def cancel(name: str, as_json: bool) -> None:
    """Cancel NAME's running nights. Its schedule stays."""
    done = connect().cancel_suite(name)
    said = (
        f"Cancelled {wording.count(len(done['nights']), 'night')}"
        if done["nights"]
        else "No night is running"
    )
    output.report(done, as_json, lambda _: output.line(f"Suite {name}: {said.lower()}."))


@suite.command()
@click.argument("name")
@click.option("--wait", is_flag=True, help="If the night is still running, wait for its end.")
@json_option
def report(name: str, wait: bool, as_json: bool) -> int:
    """Show the report of NAME's latest night."""
    client = connect()
    night = client.last_night(name)
    try:
        night = _follow(client, night) if wait else night
    except KeyboardInterrupt:
        output.note(f"\nThe night goes on. `nxlab suite cancel {name}` stops it.")
        raise
    return _report(night, as_json)


def _follow(client: Client, night: Night) -> Night:
    told: set[str] = set()

    def tell(progress: list[str]) -> None:
        for line in progress:
            if line not in told:
                output.note(line)
                told.add(line)

    return client.wait_night(night["id"], tell)


def _report(night: Night, as_json: bool) -> int:
    output.report(night, as_json, lambda night: terminal.show(sweeps_and_nights.of_night(night)))
    return _EXIT_CODES[night["state"]]


def _show_added(added: AddedSuite) -> None:
    when = (
        f"Its next night is at {nightly_wording.minute(added['next_at'])}"
        if added["next_at"]
        else "It has no cron time"
    )
    output.line(f"Suite {added['name']}: {wording.count(added['jobs_per_night'], 'job')} a night. {when}.")
    output.line(f"Run it now with: nxlab suite run {added['name']}")


def _show_suites(document: Suites) -> None:
    if not document["suites"]:
        output.line(
            "There is no suite. Add one with `nxlab suite add FILE`; `nxlab init DIR` writes an example."
        )
        return
    rows: list[list[output.Cell]] = [
        [
            one["name"],
            str(one["jobs_per_night"]),
            f"{one['cron']} ({one['zone']})" if one["cron"] else "-",
            nightly_wording.minute(one["next_at"]) if one["next_at"] else "-",
            one["last_night"]["date"] if one["last_night"] else "-",
            output.state(one["last_night"]["state"]) if one["last_night"] else "-",
            output.state("stale") if one["stale"] else "",
        ]
        for one in document["suites"]
    ]
    output.table(["suite", ">jobs", "cron", "next night", "last night", "state", ""], rows)
