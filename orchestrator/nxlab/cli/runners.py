"""The `runner` commands build, register and choose runners."""

from pathlib import Path, PurePath

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.documents.lab import RunnerBuild, Runners


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--source", type=PATH, metavar="DIR", required=True, help="Your checkout. It is not changed.")
@click.option("--image", metavar="NAME", required=True, help="runner-android or runner-native.")
@click.option("--artifact", metavar="GLOB", required=True, help="The product: one file under the checkout.")
@click.option("--name", help="What --runner calls it.  [default: from its hash]")
@click.option("--layer", type=PATH, metavar="FILE", help="The capture layer to register with it.")
@click.option("--sdk", metavar="DIR", help="An Android SDK on the machine of the lab's Docker engine.")
@click.option("--network", is_flag=True, help="Let the build reach the network.")
@click.option("--out", type=PATH, metavar="DIR", help="Also save the product here.")
@json_option
def build(
    command: tuple[str, ...],
    source: Path,
    image: str,
    artifact: str,
    name: str | None,
    layer: Path | None,
    sdk: str | None,
    network: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    """Run your build COMMAND on a copy of your checkout, in a toolchain image, and register the product."""
    client = connect()
    if out:
        client.require_free_for_runner(out / PurePath(artifact).name)
    built = client.build_runner(
        source, image, artifact, command, name=name, layer=layer, sdk=sdk, network=network
    )
    if out:
        client.fetch_runner(built["runner"]["name"], out / PurePath(built["runner"]["file"]).name)
    output.report(built, as_json, _show_build)


def _show_build(built: RunnerBuild) -> None:
    runner, hits = built["runner"], built["cache_hits"]
    output.line("Registered ", (runner["name"], "bold"), " as the default." if runner["default"] else ".")
    rows: list[list[output.Cell]] = [
        [
            "file",
            runner["file"] + ("" if runner["installable"] else " (not an APK, so no phone can install it)"),
        ],
        ["hash", runner["sha256"]],
        ["revision", runner["revision"] or "unknown: the source is not a git checkout"],
        ["built in", runner["image"]],
        ["cache", f"{hits} of {hits + built['cache_misses']} compilations"],
    ]
    output.table(["", ""], rows, indent=2)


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
    """Runners: Scenario Runner, as an APK or a plain executable, and ExecuTorch's executor_runner."""


runner.add_command(build)


@runner.command()
@click.argument("apk", type=PATH, metavar="FILE")
@click.option(
    "--layer", type=PATH, metavar="FILE", help="The capture layer: a .so, or Arm's release archive."
)
@click.option("--name", help="What --runner calls it.  [default: from its hash]")
@json_option
def add(apk: Path, layer: Path | None, name: str | None, as_json: bool) -> None:
    """Register an APK or an executable. Only the first Scenario Runner becomes the default by itself."""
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
