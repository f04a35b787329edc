"""Writes a report as JUnit XML. A case that gave no answer is an error or is skipped, and never passes."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nxlab.report.blocks import (
    Block,
    Case,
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

_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def text(report: Report) -> str:
    """`client.own_files` knows the file by how it begins."""
    root = Element("testsuites")
    root.extend(map(_suite, report.members or [report]))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _suite(report: Report) -> Element:
    suite = Element("testsuite", name=_xml(f"nxlab {report.name}"), id=report.id, timestamp=report.started_at)
    properties = SubElement(suite, "properties")
    for name, value in report.properties.items():
        SubElement(properties, "property", name=_xml(name), value=_xml(value))
    rest = []
    for block in shown_in(In.JUNIT, [*report.blocks, *report.cautions, *report.reasons]):
        if isinstance(block, Section) and block.case:
            _write_out(_case(suite, report, block.case), block.blocks)
        else:
            rest.append(block)
    _write_out(suite, rest)
    for count, tag in _COUNTS.items():
        suite.set(count, str(len(suite.findall(tag))))
    return suite


def _case(suite: Element, report: Report, case: Case) -> Element:
    element = SubElement(suite, "testcase", classname=_xml(report.name), name=_xml(case.name))
    if case.state != "passed":
        error = case.error
        kind = f"{error['kind']}.{error['code']}" if error else case.state
        message = _xml(error["message"] if error else case.state)
        tag = "failure" if case.state == "failed" else "error"
        SubElement(element, tag, type=kind, message=message).text = message  # GitLab shows only the text
    elif case.undecided is not None:
        SubElement(element, "skipped", message="inconclusive").text = _xml(case.undecided)
    return element


def _write_out(element: Element, blocks: Iterable[Block]) -> None:
    if lines := list(_lines(blocks)):
        SubElement(element, "system-out").text = _xml("\n".join(lines))


def _lines(blocks: Iterable[Block]) -> Iterator[str]:
    shown = list(shown_in(In.JUNIT, blocks))
    ranked = figures(shown)
    for block in shown:
        match block:
            case Figure():
                if block is ranked[0]:
                    yield from (f"{one.label}: {one.text}" for one in ranked if one.text)
            case Section():
                yield from filter(None, (block.title or block.state, *_lines(block.blocks)))
            case Table(headers, rows):
                for row in rows:
                    named = (
                        f"{name.removeprefix('>')} {cell}" for name, cell in zip(headers, row, strict=True)
                    )
                    yield block.line.format(*row) or ", ".join(named)
            case Fact(label, words) | Failure(label, words) | Note(words, _, label) if words:
                yield f"{label}: {words}" if label else words


def _xml(words: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", clean(words))
