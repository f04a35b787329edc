"""`nxlab layers` lists the layers and advice of a job, and `nxlab analyze` those of a capture made by hand."""

from pathlib import Path
from typing import get_args

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.client.results import chosen_run
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Analysis
from nxlab.report import instruction_times, jobs, layer_wording, terminal, wording
from nxlab.report.layer_wording import Grouping


@click.command()
@click.argument("job")
@click.option("--by", type=click.Choice(get_args(Grouping)), help="Give totals in place of single layers.")
@click.option("--device", metavar="ID", help="Whose cycles to show.  [default: the first that has any]")
@json_option
def layers(job: str, by: Grouping | None, device: str | None, as_json: bool) -> None:
    """List JOB's layers with their cycles, shapes and multiply-accumulates, and all of its advice.

    Of a .pte it lists the time of each partition and operator. Of a comparison it shows side B.
    """
    found = connect().job(job)
    if found["kind"] == "export" and (report := found["subjects"][0]["export"]):
        run, cycles, advice = None, None, report.get("advice", [])
    else:
        run = chosen_run(found, device)
        cycles, advice = run["cycles"], run["advice"]
    timed = run.get("instructions", []) if run else []
    if as_json:
        output.print_json(
            {
                "schema_version": SCHEMA_VERSION,
                "device": run["device"] if run else None,
                "source": cycles["source"] if cycles else None,
                "layers": layer_wording.rows(cycles) if cycles else [],
                **({"totals": layer_wording.totals(cycles, by) if cycles else []} if by else {}),
                "instructions": timed,
                **({"time_totals": instruction_times.totals(timed, by)} if by else {}),
                "advice": advice,
            }
        )
        return
    if run and cycles:
        output.line((wording.run_name(run), "bold"), f"  NX cycles {wording.cycles(cycles)}")
        if by:
            headers = [*layer_wording.TOTAL_HEADERS, layer_wording.GROUPINGS[by]]
            output.table(headers, map(layer_wording.total_row, layer_wording.totals(cycles, by)))
        else:
            terminal.draw([jobs.layers(cycles, None)])
    elif not timed:
        output.line(f"Job {found['id']} has no NX cycles, and so no layers.")
    if run and timed:
        output.line(
            (wording.run_name(run), "bold"), f"  {run['latency_ms'] and run['latency_ms']['source']} times"
        )
        table = instruction_times.totals_table(timed, by) if by else instruction_times.table(timed)
        terminal.draw([*instruction_times.split(run), table])
        output.line((instruction_times.LEGEND, "dim"))
    if advice and not by:
        output.line()
        facts = jobs.advice_facts(advice, cycles)
        output.table(
            ["", ""], [[(one.label, "dim"), (one.text, "cyan" if one.label else "")] for one in facts]
        )
    for notice in wording.notices([run] if run else []):
        output.line((notice, "yellow"))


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
