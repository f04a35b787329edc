"""A model's source with each line's cycles."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from nxlab.documents.jobs import Measurement
from nxlab.errors import LabError
from nxlab.limits import MIB
from nxlab.report import layer_wording
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side

Sources = Mapping[str, list[str]]  # each file's lines
_MAX_BYTES = MIB
_CONTEXT = 2
_MAX_LINE_CHARS = 300


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    cycles: float | None
    advised: bool
    after_gap: bool


def read(blobs: Blobs, side: Side, results: list[Measurement]) -> Sources:
    """The uploaded Python files that some layer names, as far as the lab still has them."""
    uploaded = side.subject["upload"]["files"] if "upload" in side.subject else {}
    named = {row["file"] for one in results if one["cycles"] for row in layer_wording.rows(one["cycles"])}
    sources = {}
    for name, sha256 in uploaded.items():
        if name in named and name.endswith(".py"):
            try:
                file = blobs.file(sha256, name)
                content = file.path.read_bytes() if file.size <= _MAX_BYTES else b""
            except (LabError, OSError):
                continue
            # Bytes split where Python's own lines end; text would also split at a form feed.
            sources[name] = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
    return sources


def annotated(sources: Sources, result: Measurement) -> dict[str, list[Line]]:
    """For each file, the lines that have cycles and a few around them."""
    spent: dict[str, Counter[int]] = {name: Counter() for name in sources}
    for row in layer_wording.rows(result["cycles"]) if result["cycles"] else ():
        if row["file"] in spent and row["line"]:
            spent[row["file"]][row["line"]] += round(row["cycles"])
    advised = {one["source"] for one in result["advice"]}
    files = {}
    for name, lines in sources.items():
        near = {number + step for number in spent[name] for step in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(near.intersection(range(1, len(lines) + 1)))
        files[name] = [
            Line(
                number,
                lines[number - 1][:_MAX_LINE_CHARS],
                spent[name].get(number),
                f"{name}:{number}" in advised,
                number != shown[0] and number - 1 not in near,
            )
            for number in shown
        ]
    return {name: lines for name, lines in files.items() if lines}
