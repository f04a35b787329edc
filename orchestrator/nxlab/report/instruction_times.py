"""Puts into words where a .pte spends its time: in which partitions, their steps, and which CPU operators."""

import re
from collections import defaultdict
from collections.abc import Iterator

from typing_extensions import TypedDict

from nxlab.documents.jobs import Measurement
from nxlab.documents.results import InstructionTime
from nxlab.report import layer_wording, wording
from nxlab.report.blocks import Fact, Table
from nxlab.report.layer_wording import GROUPINGS, UNPLACED, Grouping

LEGEND = (
    "These are medians of traced iterations, and tracing adds time. ExecuTorch does not say which operator a step"
    " inside a partition comes from, so only the partition has source lines."
)

_MOST_PLACES = 3
_DETAIL = re.compile(r" [(#].*")  # as in `Convolution (NHWC, F32) IGEMM #1`


class TimeTotal(TypedDict):
    name: str
    median_ms: float
    share: float  # of all the instructions' time, from 0 to 1


def split(result: Measurement) -> Iterator[Fact]:
    if not (parts := result.get("split_ms")):
        return
    kinds = [one["kind"] for one in result["instructions"]]
    named = (
        (wording.count(kinds.count("partition"), "partition"), parts["partitions"]),
        ("copies", parts["copies"]),
        (wording.count(kinds.count("operator"), "CPU operator"), parts["operators"]),
    )
    said = ", ".join(f"{name} {wording.ms(ms)}" for name, ms in named if ms)
    yield Fact("time split", f"{said}, of {wording.ms(parts['total'])} when traced")


def table(instructions: list[InstructionTime]) -> Table:
    """Lists the instructions, costliest first, with each partition's steps beneath it."""
    whole_ms, rows = _whole_ms(instructions), []
    for one in sorted(instructions, key=lambda one: -one["median_ms"]):
        name = f"{one['name']} ({one['delegate']})" if one["delegate"] else one["name"]
        rows.append([*_figures(one["median_ms"], whole_ms), name, _places(one)])
        for step in sorted(one["steps"], key=lambda step: -step["median_ms"]):
            rows.append([*_figures(step["median_ms"], whole_ms), f"  {step['name']}", ""])
    return Table([">time", ">share", "operator", "source"], rows, indent=0)


def totals(instructions: list[InstructionTime], by: Grouping) -> list[TimeTotal]:
    times_ms: dict[str, float] = defaultdict(float)
    for one in instructions:
        rest_ms = one["median_ms"]
        # The Vulkan delegate's steps lie inside each other, and then cannot be added up.
        if by == "type" and sum(step["median_ms"] for step in one["steps"]) <= rest_ms:
            for step in one["steps"]:
                times_ms[_DETAIL.sub("", step["name"])] += step["median_ms"]
                rest_ms -= step["median_ms"]
        times_ms[_group(one, by)] += rest_ms
    whole_ms = _whole_ms(instructions)
    ranked = sorted(times_ms.items(), key=lambda pair: -pair[1])
    return [{"name": name, "median_ms": ms, "share": ms / whole_ms} for name, ms in ranked]


def totals_table(instructions: list[InstructionTime], by: Grouping) -> Table:
    whole_ms = _whole_ms(instructions)
    rows = [[*_figures(one["median_ms"], whole_ms), one["name"]] for one in totals(instructions, by)]
    return Table([">time", ">share", GROUPINGS[by]], rows, indent=0)


def _group(one: InstructionTime, by: Grouping) -> str:
    """A partition's time is given to a module or a line only if all of its operators are there."""
    is_partition = one["kind"] == "partition"
    if by == "type":
        return "(rest of the partitions)" if is_partition else one["name"]
    places = [layer_wording.place(operator["location"]) for operator in one["operators"]]
    names = {
        place.source if by == "line" else place.module or (place.file and layer_wording.TOP_LEVEL)
        for place in places
    }
    if len(known := set(filter(None, names))) == 1:
        return known.pop()
    return f"({one['name']})" if is_partition else UNPLACED


def _places(one: InstructionTime) -> str:
    locations = list(dict.fromkeys(filter(None, (operator["location"] for operator in one["operators"]))))
    more = len(locations) - _MOST_PLACES
    return ", ".join(locations[:_MOST_PLACES]) + (f" and {more} more" if more > 0 else "")


def _whole_ms(instructions: list[InstructionTime]) -> float:
    return sum(one["median_ms"] for one in instructions) or 1


def _figures(ms: float, whole_ms: float) -> list[str]:
    return [wording.ms(ms), layer_wording.percent(ms / whole_ms)]
