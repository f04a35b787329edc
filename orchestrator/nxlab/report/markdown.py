"""Writes a report as Markdown, fit for a pull request."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from nxlab.report.blocks import (
    Block,
    Fact,
    Failure,
    Figure,
    In,
    Note,
    Report,
    Section,
    Table,
    clean,
    figures,
    shown_in,
)


def text(report: Report) -> str:
    """The first line is the verdict. `client.own_files` knows the file by how it begins."""
    verdict = [_text(report.name), f"**{report.state}**", _text(report.headline)]
    parts = [
        f"### nxlab: {': '.join(filter(None, verdict))}",
        *_parts(report.reasons),
        _overview(report),
        *_parts(report.blocks),
        *(f"> {part}" for part in _parts(report.cautions)),
        _text(report.footer),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _overview(report: Report) -> str:
    """Gives each section that has figures a row."""
    rows = [
        (section, {one.label: one.text for one in found})
        for section in shown_in(In.MARKDOWN, report.blocks)
        if isinstance(section, Section) and (found := figures(shown_in(In.MARKDOWN, section.blocks)))
    ]
    labels = list(dict.fromkeys(label for _, texts in rows for label in texts))
    cells = [[one.title, one.state, *(texts.get(label) or "-" for label in labels)] for one, texts in rows]
    return _table(["device", "state", *labels], cells)


def _parts(blocks: Iterable[Block]) -> Iterator[str]:
    shown = (block for block in shown_in(In.MARKDOWN, blocks) if not isinstance(block, Figure))
    for are_facts, alike in itertools.groupby(shown, lambda one: isinstance(one, Fact) and one.tone != "bad"):
        parts = list(filter(None, map(_part, alike)))
        yield from ["\n".join(parts)] if are_facts else parts


def _part(block: Block) -> str:
    match block:
        case Section(title, blocks, state):
            heading, parts = ": ".join(filter(None, (_text(title), state))), list(_parts(blocks))
            return "\n\n".join([f"#### {heading}", *parts] if heading and parts else parts)
        case Table(headers, rows):
            return _table(headers, rows)
        case Note(words) | Fact(_, words, "bad"):  # an error's message says what it is
            return _text(words)
        case Fact(label, words):
            return "- " + _text(f"{label}: {words}" if label else words)
        case Failure(label, words):
            return _text(f"{label}: {words}")
    raise TypeError(block)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---:" if header.startswith(">") else "---" for header in headers]
    names = [_text(header.removeprefix(">")) for header in headers]
    lines = [names, rule, *(map(_text, row) for row in rows)] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(words: str) -> str:
    """Escapes text so that it cannot form markup, HTML, a table cell or a mention."""
    flat = " ".join(clean(words).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", flat).replace("@", "@&#8203;")
