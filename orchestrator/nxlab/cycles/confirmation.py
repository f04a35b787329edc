"""Checks decoded cycles against MLIA's report of the same dispatch. Where the two differ, MLIA wins."""

import copy
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from nxlab.cycles.chains import assign_keys
from nxlab.documents.results import Cycles, Layer

_CHAIN = re.compile(r"chain/segment_(\d+)/(.+)")

Segment = dict[str, dict[str, float]]  # a chain's metrics, by the chain's own id


@dataclass(frozen=True)
class _Report:
    total: float
    segments: list[Segment]


def with_mlia(cycles: Cycles, document: dict[str, Any]) -> Cycles:
    """`document` is mlia-output.json for the dispatch `cycles["index"]`."""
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
