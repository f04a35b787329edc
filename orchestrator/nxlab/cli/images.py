"""images."""

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option, runs_alone
from nxlab.documents.lab import Images
from nxlab.limits import in_units


def _show(document: Images) -> None:
    rows = [
        [
            image["name"],
            {True: "built", False: "not built", None: "no Docker"}[image["built"]],
            in_units(image["size_bytes"]) if image["size_bytes"] else "-",
            ", ".join(f"{name} {version}" for name, version in image["pins"].items()),
        ]
        for image in document["images"]
    ]
    output.table(["image", "state", ">size", "pins"], rows)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def images(context: click.Context, as_json: bool) -> None:
    """List the lab's images, with their pins and sizes. Each is built when it is first needed."""
    if runs_alone(context, as_json):
        output.report(connect().images(), as_json, _show)


@images.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@json_option
def build(names: tuple[str, ...], as_json: bool) -> None:
    """Build these images now, unless they are built."""
    client = connect()
    documents = [client.build_image(name) for name in names]
    output.report(documents[-1], as_json, _show)
