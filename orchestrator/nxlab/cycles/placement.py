"""Tells which of a graph's operators NX can run, and which it did. NX has only TOSA's integer profile."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.cycles.graph.operators import Graph
from nxlab.cycles.graph.operators import read as read_graph
from nxlab.cycles.spirv import is_spirv
from nxlab.documents.results import OffNx, Operator
from nxlab.report.wording import operator_types
from nxlab.workloads import vgf

_NO_WORK = "Reshape"  # it moves no data, so a compiler may drop it


@dataclass(frozen=True)
class GraphOperator:
    id: int
    type: str
    location: str | None
    is_float: bool


@dataclass(frozen=True)
class Segment:
    code: bytes
    operators: Sequence[GraphOperator]


@functools.lru_cache(maxsize=32)
def operators_of(code: bytes) -> Sequence[GraphOperator]:
    """Lists the operators that do work. Damaged SPIR-V gives as many as can be read."""
    graph = read_graph(code) if is_spirv(code) else Graph()
    return [
        GraphOperator(node.id, node.kind, node.location, graph.is_float(node))
        for node in graph.nodes.values()
        if node.kind != _NO_WORK
    ]


def has_nx_work(operators: Sequence[GraphOperator]) -> bool:
    return not all(operator.is_float for operator in operators)


def segments_of(vgfs: Sequence[Path]) -> list[Segment | None]:
    """Lists the VGFs' segments in the order in which they are numbered, with None for a shader."""
    return [segment for path in vgfs for segment in _segments(path, _version(path))]


def _version(path: Path) -> int:
    """A file that the lab stores is named by its hash, and gets a new date at every use."""
    return 0 if len(path.name) == 64 and path.name.isalnum() else path.stat().st_mtime_ns


@functools.lru_cache(maxsize=64)
def _segments(path: Path, _of_version: int) -> tuple[Segment | None, ...]:
    modules = vgf.read(path, "The VGF").graph_modules
    codes = (None if module is None else vgf.spirv(path, "The VGF", module) for module in modules)
    return tuple(None if code is None else Segment(code, operators_of(code)) for code in codes)


def unowned(segment: int, operators: Sequence[GraphOperator], owned: Sequence[Operator]) -> list[OffNx]:
    """Lists the operators that no chain of the capture holds. `owned` are those that the chains do hold."""
    ids = {one["spirv_id"] for one in owned}
    left = [operator for operator in operators if operator.id not in ids]
    # A debug name that several operators share does not say which is meant. Those of its type go first.
    vague = [one for one in owned if one["spirv_id"] is None]
    types = {(operator.location, operator.type.lower()) for operator in left}
    for one in sorted(vague, key=lambda one: (one["location"], one["type"].lower()) not in types):
        if there := [operator for operator in left if operator.location == one["location"]]:
            left.remove(max(there, key=lambda operator: operator.type.lower() == one["type"].lower()))
    return [
        {
            "type": one.type,
            "spirv_id": one.id,
            "location": one.location,
            "segment": segment,
            "float": one.is_float,
        }
        for one in left
    ]


def float_operators(vgfs: Sequence[Path]) -> list[OffNx]:
    return [
        operator
        for number, segment in enumerate(segments_of(vgfs))
        for operator in unowned(number, segment.operators if segment else (), ())
        if operator["float"]
    ]


def float_warning(vgfs: Sequence[Path]) -> str | None:
    vgfs = list(dict.fromkeys(vgfs))
    if not (floats := float_operators(vgfs)):
        return None
    total = sum(len(segment.operators) for segment in segments_of(vgfs) if segment)
    share = (
        "Every operator is float" if len(floats) == total else f"Float operators, {len(floats)} of {total}"
    )
    cure = "Quantise the model to int8 (for a PyTorch model, --precision int8)."
    if len(floats) < total:
        cure = "Quantise them to int8 too, or move them out of the model."
    return (
        f"{share}: {operator_types(floats)}. NX runs integer graphs, so a phone will run these on its shader cores"
        f" or refuse them, and they get no NX cycles. {cure}"
    )
