"""runner."""

from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.cli.runner_build import build
from nxlab.documents.lab import Runners


def _show(document: Runners) -> None:
    if not document["runners"]:
        output.line(
            "No runner is registered, so each phone's own app is used. Add one with `nxlab runner add`."
        )
        return
    rows = [
        [
            runner["name"] + (" (default)" if runner["default"] else ""),
            runner["file"] + ("" if runner["installable"] else " (not for Android)"),
            runner.get("kind"),
            runner["sha256"][:12],
            (runner["layer_sha256"] or "-")[:12],
            runner["revision"],
            runner["image"],
        ]
        for runner in document["runners"]
    ]
    output.table(["runner", "file", "kind", "hash", "layer", "revision", "built in"], rows)


@click.group()
def runner() -> None:
    """Runners: Scenario Runner as an APK with the capture layer, or as a plain executable."""


runner.add_command(build)


@runner.command()
@click.argument("apk", type=PATH, metavar="FILE")
@click.option(
    "--layer", type=PATH, metavar="FILE", help="The capture layer: a .so, or Arm's release archive."
)
@click.option("--name", help="What --runner calls it.  [default: from its hash]")
@json_option
def add(apk: Path, layer: Path | None, name: str | None, as_json: bool) -> None:
    """Register an APK or a plain executable. Only the lab's first runner becomes the default by itself."""
    output.report(connect().add_runner(apk, layer, name), as_json, _show)


@runner.command("list")
@json_option
def list_runners(as_json: bool) -> None:
    """List the runners."""
    output.report(connect().runners(), as_json, _show)


@runner.command()
@click.argument("name")
@json_option
def default(name: str, as_json: bool) -> None:
    """Use NAME for every new job that names no runner."""
    output.report(connect().set_default_runner(name), as_json, _show)


@runner.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Forget NAME. Jobs that were given it keep it."""
    output.report(connect().remove_runner(name), as_json, _show)
