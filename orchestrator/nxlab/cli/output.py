"""Printing. Results go to standard output, and all else to standard error. Users' text is never markup."""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

T = TypeVar("T")
Cell = str | tuple[str, str] | None  # text, or text and its style

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_UNWRAPPED = 10_000
_STYLES = {
    "green": ("passed", "idle", "up", "ok", "same", "improved"),
    "red": ("failed", "error", "regressed", "down", "needs-attention", "quarantined", "FAIL", "over budget"),
    "cyan": ("queued", "running", "busy", "reserved"),
}


def clean(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


@functools.cache
def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED  # piped, a row stays one line
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def text(*cells: Cell) -> Text:
    from rich.text import Text

    parts = [(cell or "", "") if not isinstance(cell, tuple) else cell for cell in cells]
    return Text.assemble(*((clean(words), style) for words, style in parts))


def line(*cells: Cell) -> None:
    console().print(text(*cells), soft_wrap=True)


def state(name: str) -> tuple[str, str]:
    return name, "bold " + next((style for style, names in _STYLES.items() if name in names), "yellow")


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, indent: int = 0) -> None:
    """A header that starts with > right-aligns its column. With only empty headers there is no header row."""
    from rich.table import Table

    grid = Table(
        box=None, pad_edge=False, header_style="dim", show_header=any(name.strip(">") for name in headers)
    )
    for position, name in enumerate(headers):
        justify = "right" if name.startswith(">") else "left"
        grid.add_column(name.removeprefix(">"), justify=justify, overflow="fold", no_wrap=position == 0)  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*(text(cell) for cell in row))
    out = console()
    for segments in out.render_lines(grid, out.options.update_width(out.width - indent), pad=False):
        row_text = text(" " * indent)
        for segment in segments:
            row_text.append(segment.text, segment.style)
        row_text.rstrip()
        out.print(row_text, soft_wrap=True)


def note(message: str) -> None:
    click.echo(clean(message), err=True)


def warn(message: str, label: str = "warning") -> None:
    console(stderr=True).print(
        text((f"{label}: ", "bold red" if label == "error" else "bold yellow"), message), soft_wrap=True
    )


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def report(document: T, as_json: bool, show: Callable[[T], None]) -> None:
    if as_json:
        print_json(document)
    else:
        show(document)
