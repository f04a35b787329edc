"""A report is made of these blocks. They hold plain text, which each renderer escapes in its own way.

A block is in every format unless its `where` says less.
"""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nxlab.documents.checks import Error

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

Tone = Literal["", "soft", "strong", "good", "warn", "bad", "busy", "virtual"]


class In(enum.Flag):
    TERMINAL = enum.auto()
    MARKDOWN = enum.auto()
    JUNIT = enum.auto()
    PAGE = enum.auto()
    ALL = TERMINAL | MARKDOWN | JUNIT | PAGE
    FULL = TERMINAL | PAGE  # the other two are summaries, which CI shows
    TEXT = TERMINAL | MARKDOWN | JUNIT


class State(str):
    """A state or a verdict is drawn in its own colour."""

    __slots__ = ()


@dataclass(frozen=True, kw_only=True)
class Block:
    where: In = In.ALL


@dataclass(frozen=True)
class Fact(Block):
    """A fact is a labelled line. One with no label continues the one above."""

    label: str
    text: str
    tone: Tone = ""


@dataclass(frozen=True)
class Tile:
    title: str
    value: str
    detail: str = ""
    state: str = ""  # it takes this state's colour


@dataclass(frozen=True)
class Figure(Fact):
    """A run's figures also head its part of a page, as tiles, and make its row of Markdown's first table.

    One that was not measured has no text.
    """

    tile: Tile = field(kw_only=True)
    rank: int = field(kw_only=True)  # its place among the tiles and columns
    hint: str = field(kw_only=True, default="")  # follows the text in the terminal


@dataclass(frozen=True)
class Note(Block):
    """A note is a sentence or more that stands alone."""

    text: str
    tone: Tone = ""
    label: str = ""  # is put before the text where colour alone would not do
    path: str = ""  # of a page of the lab, to which a page links the text


@dataclass(frozen=True)
class Failure(Block):
    """The message of a failure may have many lines, such as a tool's output."""

    label: str
    text: str


@dataclass(frozen=True)
class Table(Block):
    headers: Sequence[str]  # one that starts with > is of numbers
    rows: Sequence[Sequence[str]]
    name: str = ""  # a page's style knows it by this
    strong: Sequence[int] = ()  # rows
    spare: Sequence[int] = ()  # columns that give way, in this order, so that a row fits a terminal's line
    indent: int = 1  # in the terminal; with 2, it belongs to the fact above
    line: str = ""  # formats a row's cells where there are no tables, if headers and cells will not do


@dataclass(frozen=True)
class Drawing(Block):
    """A page shows the macro of this name in templates/drawings.html, and the other formats show `instead`."""

    name: str
    values: Sequence[object]
    instead: Sequence[Block] = ()


@dataclass(frozen=True)
class Group(Block):
    """Only a page shows a group's title, and folds it."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Case:
    """CI counts a case as one test."""

    name: str
    state: str
    error: Error | None
    undecided: str | None = None  # why it neither passed nor failed


@dataclass(frozen=True)
class Section(Block):
    """Sections stand directly in a report, and do not nest."""

    title: str
    blocks: Sequence[Block]
    state: str = ""
    aside: str = ""
    case: Case | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    id: str
    name: str
    state: str
    blocks: Sequence[Block]
    last_line: Sequence[str]  # of the terminal, where the eye rests
    footer: str  # of Markdown
    headline: str = ""  # says what was established
    tags: Sequence[str] = ()  # follow the state on a page
    cautions: Sequence[Block] = ()  # must be known to trust a figure, and follow the first ones
    reasons: Sequence[Block] = ()  # explain the state, where no section does
    # JUnit has a suite for each member or, if there are none, one with these properties.
    members: Sequence["Report"] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    started_at: str = ""


def shown_in(medium: In, blocks: Iterable[Block]) -> Iterator[Block]:
    """Yields the blocks that a format shows. Only a page gets groups and drawings; the rest get their content."""
    for block in blocks:
        if medium not in block.where:
            continue
        if medium is not In.PAGE and isinstance(block, Group | Drawing):
            yield from shown_in(medium, block.blocks if isinstance(block, Group) else block.instead)
        else:
            yield block


def figures(blocks: Iterable[Block]) -> list[Figure]:
    return sorted((block for block in blocks if isinstance(block, Figure)), key=lambda figure: figure.rank)


def after_the_answer(blocks: Sequence[Block], remarks: Sequence[Block]) -> list[Block]:
    """Puts remarks after the figures or the table that they qualify: those of the first section, if there is one."""
    for at, block in enumerate(blocks):
        rest = blocks[at + 1 :]
        if In.PAGE not in block.where:
            continue
        if isinstance(block, Section):
            return [*blocks[:at], replace(block, blocks=after_the_answer(block.blocks, remarks)), *rest]
        if isinstance(block, Figure | Table | Drawing):
            return [*blocks[: at + 1], *remarks, *rest]
    return [*blocks, *remarks]


def clean(text: str) -> str:
    """Replaces control characters, with which a user's text could drive a terminal or spoil a file."""
    return _CONTROL.sub("\ufffd", text)
