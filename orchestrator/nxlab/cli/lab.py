"""serve, stop, doctor and gc."""

import os
import sys
from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.cli.refusals import LAB_FAILED, PASSED
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Checkup, Collected, Diagnosis
from nxlab.limits import in_units
from nxlab.report import wording


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8470, show_default=True)
@click.option(
    "--plain-http", is_flag=True, help="Listen off loopback with no TLS, so that tokens cross in the clear."
)
def serve(host: str, port: int, plain_http: bool) -> None:
    """Run the lab in NXLAB_HOME for a team, in the foreground. Every route but health needs a token."""
    arguments = [host, str(port), *["--plain-http"] * plain_http]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "nxlab.server.api", *arguments])


@click.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the coordinator. Unfinished jobs resume when it next starts; virtual devices stay."""
    info = connect().stop()
    busy = bool(info and info["busy"])
    message = (
        "Stopped." + " Unfinished jobs resume when it next starts." * busy if info else "It was not running."
    )
    document = {"schema_version": SCHEMA_VERSION, "stopped": info is not None, "unfinished_jobs": busy}
    output.report(document, as_json, lambda _: output.line(message))


@click.command()
@click.option("--phone", metavar="DEVICE", help="Try each step of a run on this phone instead.")
@click.option("--bundle", type=PATH, metavar="FILE", help="With --phone: save all that it showed, as a zip.")
@json_option
def doctor(phone: str | None, bundle: Path | None, as_json: bool) -> int:
    """Check Docker, adb, images, the runner and each device, and give the cure for each failure."""
    if phone is not None:
        checkup = connect().check_phone(phone, bundle)
        output.report(checkup, as_json, lambda _: _show_checkup(checkup, bundle))
        return PASSED if checkup["ok"] else LAB_FAILED
    if bundle:
        raise click.UsageError("--bundle needs --phone DEVICE. `nxlab devices` lists them.")
    diagnosis = connect().doctor()
    output.report(diagnosis, as_json, _show_checks)
    return PASSED if diagnosis["ok"] else LAB_FAILED


def _show_checkup(checkup: Checkup, path: Path | None) -> None:
    _show_checks(checkup)
    if bundle := checkup["bundle"]:
        output.line(f"Saved {wording.count(len(bundle['files']), 'file')} in {path}. It holds:")
        for part in bundle["holds"]:
            output.line(f"  - {part}")
        output.line(f"{bundle['masked']} Look through it before you share it.")


def _show_checks(diagnosis: Diagnosis) -> None:
    rows: list[list[output.Cell]] = []
    for check in diagnosis["checks"]:
        rows.append(
            [
                output.state({True: "ok", False: "FAIL", None: "note"}[check["ok"]]),
                check["name"],
                check["detail"],
            ]
        )
        if check["cure"]:
            rows.append(["", "", (check["cure"], "cyan")])
    output.table(["", "", ""], rows)


@click.command()
@click.option(
    "--keep-days", type=click.FloatRange(0, 100_000), metavar="N", help="[default: lab.toml's, or 90]"
)
@click.option(
    "--max-gb",
    type=click.FloatRange(0, 1e9),
    metavar="N",
    help="Also remove the oldest jobs until the rest fit.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
def gc(keep_days: float | None, max_gb: float | None, dry_run: bool, as_json: bool) -> None:
    """Remove old jobs and unused files, but nothing that a published name, a baseline or a regression needs."""
    output.report(connect().gc(keep_days, dry_run=dry_run, max_gb=max_gb), as_json, _show_collected)


def _show_collected(done: Collected) -> None:
    verb = "Would remove" if done["dry_run"] else "Removed"
    jobs, files = wording.count(done["jobs"], "job"), wording.count(done["files"], "file")
    output.line(f"{verb} {jobs} and {files}, {in_units(done['bytes'])} in all.")
    if done["held_back"]:
        output.warn(done["held_back"])
