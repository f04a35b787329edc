"""The `analyze` command decodes a capture that was made elsewhere."""

from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.documents.lab import Analysis
from nxlab.report import jobs, terminal, wording


@click.command()
@click.argument("capture_dir", type=PATH)
@click.option(
    "--vgf", "vgfs", type=PATH, metavar="FILE", multiple=True, help="The graph that was run, for layer names."
)
@click.option("--mlia/--no-mlia", default=True, help="Confirm the cycles with MLIA.  [default: yes]")
@json_option
def analyze(capture_dir: Path, vgfs: tuple[Path, ...], mlia: bool, as_json: bool) -> None:
    """Check and decode a neural-statistics capture."""
    output.report(connect().analyze(capture_dir, vgfs, mlia=mlia), as_json, _show)


def _show(analysis: Analysis) -> None:
    output.line(("NX cycles ", "dim"), (wording.cycles(analysis), "bold"), f" on {analysis['gpu']}")
    rows = [[str(one["index"]), f"{one['total_cycles']:,}"] for one in analysis["dispatches"]]
    output.table([">dispatch", ">cycles"], rows, indent=4)
    output.line()
    terminal.draw([jobs.layers(analysis)])
    for note in analysis["notes"]:
        output.line(("note: ", "dim"), note)
