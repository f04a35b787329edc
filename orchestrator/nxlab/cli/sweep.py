"""`sweep` runs a model's variants."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nxlab.cli import output, sweep_view
from nxlab.cli.common import PATH, connect, interrupt_put_off, require_writable
from nxlab.cli.following import INTERRUPTED, detach_option, keep_options
from nxlab.cli.options import JobCommand, param_value
from nxlab.cli.submit import job_options, keep_of, subjects_of
from nxlab.documents.sweeps import PARAM_PREFIX, PLAIN_KEYS
from nxlab.errors import InputError
from nxlab.spec.rows import Place


@click.command(cls=JobCommand, place=Place.SWEEP)
@click.argument("path")
@click.option(
    "--vary",
    metavar="KEY=VALUE",
    multiple=True,
    required=True,
    help=f"One value of {', '.join(PLAIN_KEYS)} or param.NAME.",
)
@click.option(
    "--csv", "table", type=PATH, metavar="FILE", help="Write the table as CSV; - is standard output."
)
@click.option("--report", type=PATH, metavar="FILE", help="Write the table and its plot as one HTML file.")
@detach_option
@keep_options
def sweep(path: str, vary: tuple[str, ...], table: Path | None, report: Path | None, **given: Any) -> int:
    """Run the variants of PATH on one phone of each model, and mark the best trade-offs.

    Values of one key are alternatives, and keys multiply. These are four variants:

    \b
        nxlab sweep model.py --dataset test.npz \\
            --vary param.width=16 --vary param.width=32 --vary precision=int8 --vary precision=int16
    """
    keep, values = keep_of(given), _values(vary)
    if keep.detach and (table or report):
        raise InputError(
            "With --detach there is nothing to save yet. Use `nxlab status SWEEP --wait --out DIR`."
        )
    if keep.as_json and table == sweep_view.STDOUT:
        raise InputError("--json and --csv - would both print. Give --csv a file, or leave one out.")
    for file in (table, report):
        if file and file != sweep_view.STDOUT:
            require_writable(file, is_folder=False)
    client = connect()
    (subject,) = subjects_of(client, [path], given, vary=values)
    if keep.out:
        client.require_free_for_sweep(keep.out)
    started = None
    try:
        with interrupt_put_off():
            started = client.sweep(subject, values, **job_options(given))
        if keep.detach:
            output.report(started, keep.as_json, lambda sweep: click.echo(sweep["id"]))
            output.note(f"Follow it with: nxlab status {started['id']} --wait")
            return 0
        ended = sweep_view.follow(client, started)
    except KeyboardInterrupt:
        if started is None:
            raise
        output.note(
            f"\nCancelling {started['id']} and restoring its devices. Press Ctrl-C again not to wait."
        )
        sweep_view.cancel(client, started["id"], keep.as_json)
        return INTERRUPTED
    return sweep_view.finish(client, ended, keep, table, report)


def _values(given: Sequence[str]) -> dict[str, list[object]]:
    values: dict[str, list[object]] = defaultdict(list)
    for item in given:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not key or not equals:
            raise InputError(f"--vary {item!r} is not KEY=VALUE.")
        if key in PLAIN_KEYS and PLAIN_KEYS[key].choices:
            text = text.lower()
        values[key].append(param_value(text) if key.startswith(PARAM_PREFIX) else text)
    for key, (first, *others) in values.items():
        if key.startswith(PARAM_PREFIX) and isinstance(first, str) and "," in first and not others:
            output.warn(f"{key} has one value, the text {first!r}. For several, give --vary once for each.")
    return values
