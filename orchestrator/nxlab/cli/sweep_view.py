"""Follows a sweep to its end, then shows and saves it."""

import csv
import io
from pathlib import Path

import click

from nxlab.cli import following, output
from nxlab.cli.common import FAILED, PASSED, UNDECIDED, exit_code, write_text
from nxlab.cli.following import Keep
from nxlab.cli.history_csv import spreadsheet_cell
from nxlab.client import Client
from nxlab.documents.jobs import UNFINISHED
from nxlab.documents.sweeps import Sweep
from nxlab.errors import InputError
from nxlab.report import sweep_table, sweeps_and_nights, terminal, wording

STDOUT = Path("-")


def follow(client: Client, sweep: Sweep) -> Sweep:
    total = len(sweep["rows"])
    output.note(f"{sweep['id']}: {wording.count(total, 'variant')} of {sweep['name']}")
    for number, row in enumerate(sweep["rows"], 1):
        job = following.follow(client, row["job"]["id"], brief=True)
        output.note(
            f"[{number}/{total}] {sweep_table.variant_name(row['variant'])}: job {job['id']} {job['state']}"
        )
    return client.wait_sweep(sweep["id"])


def cancel(client: Client, sweep_id: str, as_json: bool) -> None:
    output.report(client.wait_sweep(client.cancel_sweep(sweep_id)["id"]), as_json, show)


def finish(
    client: Client, sweep: Sweep, keep: Keep, table: Path | None = None, report: Path | None = None
) -> int:
    jobs = [row["job"] for row in sweep["rows"]]
    if sweep["state"] in UNFINISHED and (keep.out or keep.junit or keep.markdown):
        raise InputError(f"{sweep['id']} is still {sweep['state']}, so there is nothing to save. Add --wait.")
    if table == STDOUT:
        click.echo(as_csv(sweep).encode(), nl=False)
    else:
        output.report(sweep, keep.as_json, show)
        if table:
            _write_csv(table, sweep)
    if report:
        write_text(report, client.sweep_report(sweep["id"]))
    keep.write_for_ci(lambda: sweeps_and_nights.of_sweep(sweep))
    if keep.out:
        output.note(f"Saved {len(save(client, sweep, keep.out))} files in {keep.out}")
    if sweep["state"] == "error":
        return max(map(exit_code, jobs))
    return {"failed": FAILED, "partial": UNDECIDED, "cancelled": UNDECIDED}.get(sweep["state"], PASSED)


def save(client: Client, sweep: Sweep, folder: Path) -> list[Path]:
    beside = {"sweep.csv": "\ufeff" + as_csv(sweep), "report.html": client.sweep_report(sweep["id"])}
    return client.save_sweep(sweep, folder, beside)


def show(sweep: Sweep) -> None:
    terminal.show(sweeps_and_nights.of_sweep(sweep))


def as_csv(sweep: Sweep) -> str:
    def cell(value: object) -> object:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return spreadsheet_cell(sweep_table.spelt(value) if isinstance(value, list | dict) else value)

    rows, stream = sweep_table.flat(sweep), io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, rows[0]))
    writer.writerows(map(cell, row.values()) for row in rows)
    return stream.getvalue()


def _write_csv(path: Path, sweep: Sweep) -> None:
    write_text(path, "\ufeff" + as_csv(sweep))  # the mark makes Excel read it as UTF-8
