"""Decodes a neural-statistics capture into cycles by dispatch and by layer, and holds them against MLIA's."""

import copy
import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nxlab.cycles import capture_files, placement, spirv
from nxlab.cycles.capture_files import (
    LAYOUTS,
    Capture,
    CaptureError,
    Layout,
    Session,
    Table,
    fault,
    read_counters,
    read_stripes,
)
from nxlab.cycles.chains import Chain, assign_keys, name_of, read_chains
from nxlab.documents.results import Cycles, Layer, OffNx
from nxlab.errors import Fault, LabError
from nxlab.report.wording import no_nx_work, off_nx_note

_CHAIN = re.compile(r"chain/segment_(\d+)/(.+)")

Segment = dict[str, dict[str, float]]  # a chain's metrics, by the chain's own id
_LOST_TO_A_SEGMENT = (
    "No NX cycles: a segment of the graph has no work for NX, and the capture layer then counts none of the others."
    " Quantise that segment to int8, or move it out of the workload."
)


@dataclass(frozen=True)
class _Report:
    total: float
    segments: list[Segment]


def with_mlia(cycles: Cycles, document: dict[str, Any]) -> Cycles:
    """Checks cycles against MLIA's report of the dispatch `cycles["index"]`. Where the two differ, MLIA wins."""
    result = copy.deepcopy(cycles)
    try:
        report = _read(document)
    except (LookupError, TypeError, ValueError, AttributeError):
        result["notes"].append(
            "MLIA's report holds no measured cycles that nxlab can read, so they are unconfirmed."
        )
        return result
    ours: dict[int, dict[str, Layer]] = defaultdict(dict)
    for layer in sorted(result["layers"], key=lambda layer: layer["segment"]):
        ours[layer["segment"]][layer["id"].split("/", 2)[2]] = layer
    if len(report.segments) < len(ours):
        # Without a VGF, MLIA reads one segment, whose total must not be taken for the whole.
        agrees = all(any(_agree(layers, segment) for layers in ours.values()) for segment in report.segments)
        result["notes"].append(
            f"MLIA analysed {len(report.segments)} of {len(ours)} graph segments ({report.total:,.0f} cycles) and"
            f" {'agrees' if agrees else 'DISAGREES with nxlab'} there; the total is unconfirmed."
        )
        return result
    report = _Report(report.total, _in_our_order(report.segments, list(ours.values())))
    result["mlia_total"] = report.total
    if (
        _same(report.total, cycles["total"])
        and len(report.segments) == len(ours)
        and all(map(_agree, ours.values(), report.segments))
    ):
        result["confirmation"] = "confirmed"
    else:
        _adopt(result, report, ours)
    return result


def _read(document: dict[str, Any]) -> _Report:
    results = [
        one for one in document["results"] if (one["kind"], one.get("mode")) == ("performance", "measured")
    ]
    total = 0.0
    segments: dict[tuple[int, int], Segment] = defaultdict(dict)
    for position, result in enumerate(results):
        total += _metrics(result)["total_cycles"]
        for breakdown in result.get("breakdowns", ()):
            if found := _CHAIN.fullmatch(breakdown["entity_id"]):
                segments[position, int(found[1])][found[2]] = _metrics(breakdown)
    if total <= 0 or not segments or any(result["status"] != "ok" for result in results):
        raise ValueError("nothing was measured")
    return _Report(total, [segments[key] for key in sorted(segments)])


def _metrics(holder: dict[str, Any]) -> dict[str, float]:
    metrics = {metric["name"]: metric["value"] for metric in holder["metrics"] if "value" in metric}
    if not all(math.isfinite(value) for value in (metrics["total_cycles"], *metrics.values())):
        raise ValueError("a metric is not finite")
    return metrics


def _same(one: float, other: float) -> bool:
    return abs(one - other) < 0.5  # MLIA may give fractions of a cycle


def _agree(layers: dict[str, Layer], segment: Segment) -> bool:
    return layers.keys() == segment.keys() and all(
        _same(layer["cycles"], segment[chain]["total_cycles"]) for chain, layer in layers.items()
    )


def _in_our_order(theirs: list[Segment], ours: list[dict[str, Layer]]) -> list[Segment]:
    """MLIA orders segments by the VGF or by the capture. Those that agree are paired first, the rest in turn."""
    rest = list(theirs)
    paired: list[Segment | None] = []
    for layers in ours:
        at = next((at for at, segment in enumerate(rest) if _agree(layers, segment)), None)
        paired.append(None if at is None else rest.pop(at))
    return [segment or rest.pop(0) for segment in paired] + rest


def _adopt(result: Cycles, report: _Report, ours: dict[int, dict[str, Layer]]) -> None:
    numbers = [*ours, *range(max(ours) + 1, max(ours) + 1 + len(report.segments) - len(ours))]
    layers: list[Layer] = []
    added: list[Layer] = []
    differences = []
    for number, segment in zip(numbers, report.segments, strict=True):
        for chain, metrics in segment.items():
            layer = ours.get(number, {}).get(chain)
            if layer is None:
                layer = _unnamed(number, chain)
                added.append(layer)
            elif not _same(layer["cycles"], metrics["total_cycles"]):
                differences.append(
                    f"{layer['name']}: {metrics['total_cycles']:,.0f} against {layer['cycles']:,.0f}"
                )
            layer["cycles"] = metrics["total_cycles"]
            layer["counters"] = {
                name.removesuffix("_cycles"): value
                for name, value in metrics.items()
                if name not in ("total_cycles", "op_cycles")
            }
            layers.append(layer)
    assign_keys(added)
    detail = f" ({'; '.join(differences[:3])})" if differences else ""
    result["notes"].append(
        f"MLIA and nxlab disagree about dispatch {result['index']}: MLIA counts {report.total:,.0f} cycles in"
        f" {len(layers)} layers, and nxlab {result['total']:,.0f} in {len(result['layers'])}{detail}. MLIA's numbers"
        " are shown for that dispatch; those of the others are nxlab's."
    )
    counters: dict[str, float] = defaultdict(float)
    for layer in layers:
        for name, value in layer["counters"].items():
            counters[name] += value
    result["confirmation"] = "disagreed"
    result["total"] = report.total
    result["layers"] = sorted(layers, key=lambda layer: -layer["cycles"])
    result["counters"] = dict(counters)
    for dispatch in result["dispatches"]:
        if dispatch["index"] == result["index"]:
            dispatch["total_cycles"] = round(report.total)


def _unnamed(segment: int, chain: str) -> Layer:
    return {
        "id": f"chain/segment_{segment}/{chain}",
        "key": "",
        "name": "Known only to MLIA",
        "segment": segment,
        "operators": [],
        "cycles": 0,
        "counters": {},
    }


@dataclass(frozen=True)
class Expectation:
    """This is what the launch asked the capture layer for."""

    mode: int
    first: int  # executed indexes, inclusive
    last: int
    pipelines: int | None = None  # graph segments dispatched in an iteration, where that is known


@dataclass(frozen=True)
class Decoded:
    cycles: Cycles | None  # None if the graph, or a segment of it, has no work for NX
    off_nx: list[OffNx] | None  # None if the capture does not say which operators it counted
    why_none: str | None = None  # there are no cycles


def decode(
    root: Path, *, expect: Expectation | None = None, vgfs: Sequence[Path] = (), synthetic: bool = False
) -> Cycles:
    """Reads a capture, and raises CaptureError if it gives no cycles."""
    decoded = read(root, expect=expect, vgfs=vgfs, synthetic=synthetic)
    if decoded.cycles is None:
        raise CaptureError(Fault.WORKLOAD, "cycles-unavailable", str(decoded.why_none))
    if decoded.off_nx:
        decoded.cycles["notes"].append(off_nx_note(decoded.off_nx))
    return decoded.cycles


def read(
    root: Path | Callable[[], Capture],
    *,
    expect: Expectation | None = None,
    vgfs: Sequence[Path] = (),
    synthetic: bool = False,
) -> Decoded:
    """`vgfs`, in dispatch order, number the segments as the VGFs and MLIA do. `root` is the layer's folder,
    or reads a capture from elsewhere.

    Raises CaptureError; the code is `cycles-unavailable` if the capture may be sound but is of an
    unknown GPU or format.
    """
    segments = placement.segments_of(vgfs)
    graphs = {number: segment for number, segment in enumerate(segments) if segment}
    without_work = sum(not placement.has_nx_work(graph.operators) for graph in graphs.values())
    try:
        capture = root() if callable(root) else capture_files.read(root)
    except LabError as error:
        is_all_known = bool(graphs) and (expect is None or expect.pipelines == len(graphs))
        if error.code in capture_files.NO_COUNTERS and is_all_known and without_work == len(graphs):
            return _without_work({number: graph.code for number, graph in graphs.items()})
        if error.code == capture_files.NOTHING_COUNTED and 0 < without_work < len(graphs):
            return Decoded(None, None, _LOST_TO_A_SEGMENT)
        raise
    if any(_should_count(capture_files.payload(path) if path else b"") for path in capture.uncounted):
        raise capture_files.nothing_counted(
            "the driver gave no statistics of a graph segment with integer operators"
        )
    if expect:
        _check(capture, expect, may_lack=without_work)
    elif len(capture.sessions) < len(graphs) - without_work:
        raise fault(
            "capture-wrong-count",
            f"The capture covers {len(capture.sessions)} graph segments, and the VGF has {len(graphs)}, so its"
            " total would be too low. Give the VGF that was captured, or capture again.",
        )
    notes = list(capture.warnings)
    layout = LAYOUTS[capture.generation, capture.mode]
    stripes = [read_stripes(session.statistics_info) for session in capture.sessions]
    codes = [capture_files.payload(session.spirv) if session.spirv else b"" for session in capture.sessions]
    numbers = _segment_numbers(codes, graphs, notes)
    # The captured SPIR-V has the ids that the chains use, even where the runner has rewritten it.
    by_number = {number: graph.code for number, graph in graphs.items()} if len(graphs) > len(codes) else {}
    by_number |= dict(zip(numbers, codes, strict=True))

    @functools.lru_cache(maxsize=8)
    def tables(index: int) -> list[Table]:
        return [_counted(*each, index, layout) for each in zip(capture.sessions, stripes, codes, strict=True)]

    totals = {
        index: sum(int(layout.cycles(table).sum()) for table in tables(index))
        for index in _indexes(capture, notes)
    }
    # The lower median is a dispatch that really ran, so its layers add up to its total.
    median = sorted(totals, key=totals.__getitem__)[(len(totals) - 1) // 2]
    layers: list[Layer] = []
    for at in sorted(range(len(numbers)), key=numbers.__getitem__):
        if layout.cycles(table := tables(median)[at]).any():
            chains = read_chains(capture.sessions[at].debug_database, stripes[at], spirv.read(codes[at]))
            layers += _layers(numbers[at], chains, table, layout)
    if not layers:
        return _without_work(by_number)
    assign_keys(layers)
    counters = np.concatenate(tables(median)).sum(axis=0).tolist()
    cycles: Cycles = {
        "total": totals[median],
        "index": median,
        "mode": capture.mode,
        "source": "synthetic" if synthetic or capture.is_synthetic else "measured",
        "gpu": capture.gpu,
        "dispatches": [{"index": index, "total_cycles": total} for index, total in totals.items()],
        "layers": sorted(layers, key=lambda layer: -layer["cycles"]),
        "counters": dict(zip(layout.counters.values(), counters, strict=True)),
        "mlia_total": None,
        "confirmation": "unconfirmed",
        "notes": notes,
    }
    return Decoded(cycles, _off_nx(by_number, layers))


def _without_work(codes: Mapping[int, bytes]) -> Decoded:
    off_nx = _off_nx(codes, [])
    return Decoded(None, off_nx, no_nx_work(off_nx))


def _should_count(code: bytes) -> bool:
    return not spirv.is_spirv(code) or placement.has_nx_work(placement.operators_of(code))


def _off_nx(codes: Mapping[int, bytes], layers: Sequence[Layer]) -> list[OffNx] | None:
    found = []
    for number, code in sorted(codes.items()):
        own = [layer for layer in layers if layer["segment"] == number]
        owned = [operator for layer in own for operator in layer["operators"]]
        operators = placement.operators_of(code)
        left = placement.unowned(number, operators, owned)
        # Layers that match no operator have labels that nxlab cannot read.
        is_readable = all(layer["operators"] for layer in own) and not (
            own and 0 < len(left) == len(operators)
        )
        if not (spirv.is_spirv(code) and is_readable):
            return None
        found += left
    return found


def _check(capture: Capture, expect: Expectation, may_lack: int) -> None:
    """Raises unless the capture is what was asked for. A segment with no work for NX may have no statistics."""
    if capture.mode != expect.mode:
        raise fault(
            "capture-wrong-mode",
            f"The capture is in statistics mode {capture.mode}, not {expect.mode} as asked. A"
            " debug.vulkan.lgl_neural_statistics property may be overriding the settings; a reboot clears it.",
        )
    if expect.pipelines is not None and not 0 <= expect.pipelines - len(capture.sessions) <= may_lack:
        raise fault(
            "capture-wrong-count",
            f"The capture covers {len(capture.sessions)} graph segments, and the workload runs {expect.pipelines}.",
        )
    for session in capture.sessions:
        held = sorted(session.statistics)
        if held != list(range(expect.first, expect.last + 1)):
            raise fault(
                "capture-wrong-count",
                f"The capture holds {len(held)} dispatches of a segment, from {held[0]} to {held[-1]}, where"
                f" {expect.first} to {expect.last} were asked for.",
            )


def _indexes(capture: Capture, notes: list[str]) -> list[int]:
    """Returns the executed indexes that every segment has, since a sum over only some would be too low."""
    held = [set(session.statistics) for session in capture.sessions]
    shared = set.intersection(*held)
    if not shared:
        raise fault("capture-wrong-count", "No dispatch was captured for all of the graph's segments.")
    if partial := sorted(set.union(*held) - shared):
        notes.append(
            f"Left out, as only some segments have them: dispatches {', '.join(map(str, partial[:10]))}."
        )
    return sorted(shared)


def _counted(session: Session, stripes: list[int], code: bytes, index: int, layout: Layout) -> Table:
    path = session.statistics[index]
    table = read_counters(path, layout, stripes)
    if layout.cycles(table).any():
        return table
    if _should_count(code):
        raise fault(
            "capture-all-zero",
            f"The capture's cycle counters are all zero in {path.parent.name}: the accelerator counted nothing."
            " The graph has integer operators, so it should have. Try another driver, or --no-capture.",
        )
    return table


def _layers(segment: int, chains: list[Chain], table: Table, layout: Layout) -> list[Layer]:
    rows = [row for chain in chains for row in chain.rows]
    sums = np.add.reduceat(table[rows], np.cumsum([0, *(len(chain.rows) for chain in chains[:-1])]))
    return [
        {
            "id": f"chain/segment_{segment}/{chain.id}",
            "key": "",
            "name": name_of(chain.operators),
            "segment": segment,
            "operators": chain.operators,
            "cycles": cycles,
            "counters": dict(zip(layout.counters.values(), counters, strict=True)),
        }
        for chain, cycles, counters in zip(chains, layout.cycles(sums).tolist(), sums.tolist(), strict=True)
    ]


def _segment_numbers(
    codes: list[bytes], graphs: Mapping[int, placement.Segment], notes: list[str]
) -> list[int]:
    """Numbers each captured SPIR-V. Shader segments take numbers too, and each VGF carries on from the last."""
    free, numbers = dict(graphs), []
    for code in codes:
        if (number := next((number for number in free if free[number].code == code), None)) is not None:
            numbers.append(number)
            del free[number]
    if len(numbers) == len(codes) and not any(placement.has_nx_work(one.operators) for one in free.values()):
        return numbers
    if len(graphs) != len(codes):
        if graphs:
            notes.append(f"The capture has {len(codes)} graph segments, and the VGF has {len(graphs)}.")
        return list(range(len(codes)))
    notes.append(
        "The captured graph is not the VGF's, byte for byte. That is expected of a VGF with dynamic"
        " shapes; otherwise the capture is of another model."
    )
    return list(graphs)
