"""`files` lists what a submission would upload."""

from pathlib import Path
from typing import Any

import click

from nxlab.cli import output
from nxlab.cli.common import json_option
from nxlab.cli.options import one_option
from nxlab.documents import SCHEMA_VERSION
from nxlab.limits import in_units
from nxlab.workloads.sources import gather


def _show(document: dict[str, Any]) -> None:
    output.table(["file", ">size"], [[one["path"], in_units(one["size"])] for one in document["files"]])
    for one in document["left_out"]:
        output.line(f"left out: {one['path']}, as {one['reason']}")


@click.command()
@click.argument("path")
@one_option("params")
@json_option
def files(path: str, params: dict[str, Any] | None, as_json: bool) -> None:
    """List what `submit PATH` would upload. It sends nothing, and needs no lab."""
    source = gather(Path(path), params)
    document = {
        "schema_version": SCHEMA_VERSION,
        "entry": source.entry,
        "files": [{"path": key, "size": file.stat().st_size} for key, file in source.files.items()],
        "left_out": [{"path": key, "reason": why} for key, why in source.left_out.items()],
    }
    output.report(document, as_json, _show)
