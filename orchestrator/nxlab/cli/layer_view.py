"""Layers and advice in the terminal."""

from collections.abc import Sequence

from nxlab.cli import output
from nxlab.documents.results import Advice, Cycles
from nxlab.report import layer_wording


def costliest(cycles: Cycles, most: int | None = None, *, indent: int = 0) -> None:
    listed = layer_wording.rows(cycles)
    rows = [layer_wording.layer_row(row) for row in listed[:most]]
    if rest := listed[len(rows) :]:
        remaining, share = sum(row["cycles"] for row in rest), sum(row["share"] for row in rest)
        rows.append([f"{remaining:,.0f}", layer_wording.percent(share), "", f"({len(rest)} more)", ""])
    headers = layer_wording.LAYER_HEADERS
    # A short list keeps to one line a layer: the shapes give way first, and then the multiply-accumulates.
    kept = list(range(len(headers))) if any(row["output_shape"] for row in listed) else [0, 1, 3]
    for column in (4, 2) if most else ():
        width = sum(2 + max(len(row[at]) for row in (headers, *rows)) for at in kept)
        if indent + width > output.console().width and column in kept:
            kept.remove(column)
    output.table([headers[at] for at in kept], [[row[at] for at in kept] for row in rows], indent=indent)


def totals(cycles: Cycles, by: layer_wording.Grouping) -> None:
    headers = [*layer_wording.TOTAL_HEADERS, layer_wording.GROUPINGS[by]]
    output.table(headers, map(layer_wording.total_row, layer_wording.totals(cycles, by)))


def advice(listed: Sequence[Advice], cycles: Cycles | None) -> list[tuple[str, output.Cell]]:
    """As labelled lines."""
    rows: list[tuple[str, output.Cell]] = []
    for one in listed:
        stake = layer_wording.stake(one, cycles)
        rows += [("advice", (one["layer"] + (f" ({stake})" if stake else ""), "cyan")), ("", one["message"])]
    return rows
