"""Writes series' points as CSV that a spreadsheet reads unchanged."""

from __future__ import annotations

import csv
import io
import json
import re
from typing import TYPE_CHECKING

from nxlab.cli import output
from nxlab.readings import costs, value_of

if TYPE_CHECKING:
    from nxlab.documents.nightly import History, Point, Series

# A formula, or what a spreadsheet would take for a number, a date or a truth value: job 12e45678, commit 0012345.
_MISREAD = re.compile(
    r"\s*[=+\-@'\t\r]|[\d\s.,:/%$()+-]+(?:e[+-]?\d+)?$|(?:true|false)$"
    r"|\d*[ -]?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]?\d*$(?<=\d)",
    re.IGNORECASE,
)
_COLUMNS = (
    *("measured_at", "suite", "name", "variant", "model", "virtual", "device"),
    *("latency_ms", "cycles", "samples_ms", "latency_mark", "cycles_mark"),
    *("series", "job", "workload", "toolchain", "runner", "firmware", "labels", "scores"),
)


def as_csv(histories: list[History]) -> str:
    """Text that a spreadsheet would run or convert gets a leading apostrophe."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    # Programs count on the order of the columns, so those of newer metrics come last.
    columns = dict.fromkeys([*_COLUMNS, *(metric.column for metric in costs())])
    writer.writerow(columns)
    for one in histories:
        for point in one["points"]:
            values = _values(one["series"], point)
            writer.writerow(spreadsheet_cell(values[column]) for column in columns)
    return stream.getvalue()


def _values(series: Series, point: Point) -> dict[str, object]:
    return {
        **point,
        **point["provenance"],
        **series,
        **{metric.column: value_of(point["readings"], metric) for metric in costs()},
        "series": series["id"],
        "virtual": "yes" if series["virtual"] else "no",
        "samples_ms": json.dumps(point["samples"]),
        "scores": json.dumps(point["scores"]),
        "labels": json.dumps(point["labels"], ensure_ascii=False),
    }


def spreadsheet_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" + output.clean(value) if _MISREAD.match(value) else output.clean(value)
