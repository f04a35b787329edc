"""Prints a report, or single lines and tables, to the terminal. Users' text is never taken for markup."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nxlab.report.blocks import (
    Block,
    Fact,
    Failure,
    Figure,
    In,
    Note,
    Report,
    Section,
    State,
    Table,
    Tone,
    clean,
    shown_in,
)

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Cell = str | tuple[str, str] | None  # text, or text and its style

_INDENT = 2
_LABEL_CHARS = len("conditions")  # at least, so that the facts of one run line up
_UNWRAPPED = 10_000
_MOST_FOLDED = 100  # rows of a table; Rich takes a third of a millisecond to fold each
_STYLES = {
    "green": ("passed", "idle", "up", "ok", "same", "improved"),
    "red": ("failed", "error", "regressed", "down", "needs-attention", "quarantined", "FAIL", "over budget"),
    "cyan": ("queued", "running", "busy", "reserved"),
}
_TONES: dict[Tone, str] = {
    "": "",
    "soft": "dim",
    "strong": "bold",
    "good": "green",
    "warn": "yellow",
    "bad": "red",
    "busy": "cyan",
    "virtual": "yellow",
}


def show(report: Report) -> None:
    if report.headline:
        line(state(report.state), ": ", (report.headline, "bold"))
        line()
    draw([*report.blocks, *report.cautions])
    line(*map(_cell, report.last_line))
    draw(report.reasons)


def draw(blocks: Iterable[Block], indent: int = 0) -> None:
    """Facts that follow each other line up. A blank line parts a table from the next table or facts."""
    after_table = False
    for are_facts, run in itertools.groupby(shown_in(In.TERMINAL, blocks), lambda one: isinstance(one, Fact)):
        alike = list(run)
        if are_facts:
            if after_table:
                line()
            _facts([one for one in alike if isinstance(one, Fact)])
            after_table = False
            continue
        for block in alike:
            match block:
                case Section():
                    _section(block)
                case Table():
                    if after_table:
                        line()
                    _table(block)
                    after_table = block.indent < 2
                case Note(words, tone, ""):
                    line(" " * indent, (words, _TONES[tone]))
                case Note(words, tone, label):
                    line(" " * indent, (f"{label}: ", f"bold {_TONES[tone]}"), words)
                case Failure(label, words):
                    line(" " * indent, (f"{label}: ", "red"), words)


def _section(section: Section) -> None:
    heading: list[Cell] = [(section.title, "bold")] if section.title else []
    for part in filter(None, (State(section.state), section.aside)):
        heading += ["  " if heading else "", _cell(part)]
    if heading:
        line(*heading)
    draw(section.blocks, _INDENT if heading else 0)
    line()


def _facts(facts: Sequence[Fact]) -> None:
    rows = [
        [
            (fact.label.ljust(_LABEL_CHARS), "dim"),
            (fact.text + (fact.hint if isinstance(fact, Figure) else ""), _TONES[fact.tone]),
        ]
        for fact in facts
        if fact.text
    ]
    if rows:
        table(["", ""], rows, indent=_INDENT)


def _table(block: Table) -> None:
    kept, indent = list(range(len(block.headers))), _INDENT * block.indent
    for column in block.spare:
        width = sum(2 + max(len(row[at]) for row in (block.headers, *block.rows)) for at in kept)
        if indent + width > console().width:
            kept.remove(column)
    rows = [
        [_cell(row[at], "bold" if number in block.strong else "") for at in kept]
        for number, row in enumerate(block.rows)
    ]
    table([block.headers[at] for at in kept], rows, indent=indent)


def _cell(words: str, style: str = "") -> Cell:
    return state(words) if isinstance(words, State) else (words, style)


@functools.cache
def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED  # piped, a row stays one line
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def text(*cells: Cell) -> Text:
    from rich.text import Text

    return Text.assemble(*map(_styled, cells))


def _styled(cell: Cell) -> tuple[str, str]:
    words, style = cell if isinstance(cell, tuple) else (cell or "", "")
    return clean(words), style


def line(*cells: Cell) -> None:
    console().print(text(*cells), soft_wrap=True)


def state(name: str) -> tuple[str, str]:
    return name, "bold " + next((style for style, names in _STYLES.items() if name in names), "yellow")


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, indent: int = 0) -> None:
    """A header that starts with > right-aligns its column. If all headers are empty, there is no header row."""
    rows, has_header = list(rows), any(name.strip(">") for name in headers)
    if len(rows) > _MOST_FOLDED:
        _long_table(
            headers, [[(name.removeprefix(">"), "dim") for name in headers]] * has_header + rows, indent
        )
        return
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=has_header)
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


def _long_table(headers: Sequence[str], rows: Sequence[Sequence[Cell]], indent: int) -> None:
    """Lines up the columns as `table` does, and leaves a row that is too wide for the terminal to wrap."""
    from rich.cells import cell_len

    out, columns = console(), []

    @functools.cache
    def shown(cell: Cell) -> tuple[str, int]:
        words, style = _styled(cell)
        words = words.replace("\n", " ").replace("\t", " ")
        if not (style and out.color_system):
            return words, len(words) if words.isascii() else cell_len(words)
        with out.capture() as captured:
            out.print(text((words, style)), end="", soft_wrap=True)
        return captured.get(), cell_len(words)

    for name, cells in zip(headers, itertools.zip_longest(*rows), strict=True):
        sized = list(map(shown, cells))
        width, is_right = max(size for _, size in sized), name.startswith(">")
        columns.append(
            [" " * (width - size) + one if is_right else one + " " * (width - size) for one, size in sized]
        )
    out.file.write(
        "".join(f"{' ' * indent}{'  '.join(row)}".rstrip() + "\n" for row in zip(*columns, strict=True))
    )
    out.file.flush()
