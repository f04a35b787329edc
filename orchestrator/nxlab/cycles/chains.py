"""Follows a capture's debug database from stripes to chains of fused operators, and names the chains."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.cycles import spirv
from nxlab.cycles.capture_files import damaged, payload, unavailable
from nxlab.documents.results import Layer, Operator

_DATABASE_MAGIC = 0x1122FFEE
_TABLES = 7
_USED_TABLES = (0, 2, 3, 5, 6)
_SPIRV_ID = re.compile(r"_spirv_id_(\d{1,10})(?:;|$)")
_LINE_AFTER_MODULE = re.compile(r"(?<=.) \([^()]+:\d+\)$")
_FOLDERS = re.compile(r"^[^()]*/(?=[^/()]+\.py:\d+$)")  # stored keys have a line's file without them
_MAX_KEY_CHARS = 120
_MAX_OPERATORS = 1_000_000

Rows = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Chain:
    id: str
    rows: list[int]  # positions in the list of stripes
    operators: list[Operator]


def read_chains(database: Path, stripes: list[int], graph: spirv.Graph) -> list[Chain]:
    """Reads the chains in the order of the model, as far as that is known."""
    tosa, fused, chains, stripe_operators, stripe_table = _tables(database)
    operator_of = {
        key: found[0] for key in stripe_table if (found := _cell(stripe_table, key, "stripe_op_id"))
    }
    # Some drivers list stripes under this spelling, and each is then its own operator.
    for key in stripe_table:
        for stripe in _cell(stripe_table, key, "stripe_op_indexs"):
            operator_of.setdefault(stripe, stripe)
    rows: dict[str, list[int]] = defaultdict(list)
    for row, number in enumerate(stripes):
        owners = _cell(stripe_operators, operator_of.get(str(number), ""), "op_id") or [f"chain_{number}"]
        if len(owners) > 1:
            raise damaged(f"{database.name} gives stripe {number} to several chains")
        rows[owners[0]].append(row)

    ids_by_label: dict[str, list[int]] = defaultdict(list)
    for result, label in graph.labels.items():
        ids_by_label[label].append(result)
    known = {key: _operator(row, graph, ids_by_label) for key, row in tosa.items()}
    members = {key: [known[one] for one in _cell(fused, key, "tosa_op_ids") if one in known] for key in fused}
    parts = {key: [members.get(part, []) for part in _cell(chains, key, "fused_op_ids")] for key in rows}
    if sum(len(part) for groups in parts.values() for part in groups) > _MAX_OPERATORS:
        raise unavailable(f"{database.name} describes more than {_MAX_OPERATORS} operators")
    found_chains = [Chain(key, rows[key], [one for part in parts[key] for one in part]) for key in rows]

    def place(chain: Chain) -> int:
        ids = (operator["spirv_id"] for operator in chain.operators)
        return min(
            (graph.positions[one] for one in ids if one in graph.positions), default=len(graph.positions)
        )

    return sorted(found_chains, key=place) if graph.positions else found_chains


def name_of(operators: list[Operator]) -> str:
    types = "+".join(operator["type"] for operator in operators) or "Unattributed"
    places = _locations(operators)
    return _shortened(f"{', '.join(places)}: {types}" if places else types)


def assign_keys(layers: Sequence[Layer]) -> None:
    """A layer's key is its source locations, else its operators.

    Keys and names that occur twice are numbered in the model's order.
    """
    seen: dict[str, int] = {}
    for layer in layers:
        # Of "body.0 (model.py:11)" only the module counts, as any edit above it moves the line.
        places = dict.fromkeys(
            _FOLDERS.sub("", _LINE_AFTER_MODULE.sub("", place)) for place in _locations(layer["operators"])
        )
        base = key = _shortened("+".join(places) or layer["name"])
        while key in seen:
            seen[base] += 1
            key = f"{base}#{seen[base]}"
        seen[key] = 1
        layer["key"] = key
    namesakes: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        namesakes[layer["name"]].append(layer)
    for name, group in namesakes.items():
        for number, layer in enumerate(group if group[1:] else (), 1):
            layer["name"] = f"{name} #{number}"


def _locations(operators: list[Operator]) -> list[str]:
    return list(dict.fromkeys(operator["location"] for operator in operators if operator["location"]))


def _shortened(text: str) -> str:
    if len(text) <= _MAX_KEY_CHARS:
        return text
    return f"{text[: _MAX_KEY_CHARS - 9]}~{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _tables(path: Path) -> list[Rows]:
    try:
        text = payload(path, _DATABASE_MAGIC).rstrip(b"\0").decode()
    except UnicodeDecodeError:
        raise unavailable(f"{path.name} is not text") from None
    lines = [line for raw in text.split("\n") if (line := raw.rstrip("\r\0"))]
    sections: list[list[str]] = [[]]
    for line in lines:
        if line == "----":
            sections.append([])
        else:
            sections[-1].append(line)
    # With no separators it holds the header rows alone.
    sections = (
        [section for section in sections if section] if len(sections) > 1 else [[line] for line in lines]
    )
    if len(sections) < _TABLES:
        raise unavailable(f"{path.name} has {len(sections)} tables, where {_TABLES} are known")
    tables = []
    for header, *body in (sections[at] for at in _USED_TABLES):
        columns = header.split()
        rows = (dict(zip(columns, line.split("\t"), strict=False)) for line in body)
        tables.append({key: row for row in rows if (key := row.get("id", "").strip("; "))})
    return tables


def _cell(table: Rows, key: str, column: str) -> list[str]:
    return table[key].get(column, "").replace(";", " ").split() if key in table else []


def _operator(row: dict[str, str], graph: spirv.Graph, ids_by_label: dict[str, list[int]]) -> Operator:
    kind = spirv.printable(row.get("tosa_op", "")[:80]).strip("; ") or "Unknown"
    labels = row.get("api_labels", "").strip()
    if found := _SPIRV_ID.search(labels):
        return {
            "type": kind,
            "spirv_id": int(found[1]),
            "location": spirv.location(graph.labels.get(int(found[1]), "")),
        }
    # Labels are joined by semicolons and may hold them too, so the longest known one is taken.
    label = None
    if ids_by_label:
        ends = [found.start() for found in re.finditer(";|$", labels)][:100]
        label = next((labels[:end] for end in reversed(ends) if labels[:end] in ids_by_label), None)
    if label is None:
        is_json = labels.startswith("{")
        label = (
            labels.rstrip(";").partition("};{")[0].removesuffix("}") + "}"
            if is_json
            else labels.partition(";")[0]
        )
    ids = ids_by_label.get(label, [])
    return {"type": kind, "spirv_id": ids[0] if len(ids) == 1 else None, "location": spirv.location(label)}
