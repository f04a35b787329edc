"""Decodes a neural-statistics capture into cycles by dispatch and by layer."""

import functools
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import Cycles, Layer
from nxlab.measurements.cycles import spirv, tree
from nxlab.measurements.cycles.chains import Chain, assign_keys, name_of, read_chains
from nxlab.measurements.cycles.confirmation import with_mlia
from nxlab.measurements.cycles.counters import LAYOUTS, Layout, Table, read_counters, read_stripes
from nxlab.measurements.cycles.tree import Capture, Session, fault
from nxlab.workloads import vgf

__all__ = ["Expectation", "decode", "with_mlia"]


@dataclass(frozen=True)
class Expectation:
    """What the launch asked the layer for."""

    mode: int
    first: int  # executed indexes, inclusive
    last: int
    pipelines: int | None = None  # graph segments dispatched in an iteration, where that is known


def decode(
    root: Path, *, expect: Expectation | None = None, vgfs: Sequence[Path] = (), synthetic: bool = False
) -> Cycles:
    """`vgfs`, in dispatch order, number the segments as the VGFs and MLIA do.

    Raises a device's LabError; the code is `cycles-unavailable` if the capture may be sound but is of an
    unknown GPU or format.
    """
    capture = tree.read(root)
    if expect:
        _check(capture, expect)
    notes = list(capture.warnings)
    layout = LAYOUTS[capture.generation, capture.mode]
    stripes = [read_stripes(session.statistics_info) for session in capture.sessions]

    @functools.lru_cache(maxsize=8)
    def tables(index: int) -> list[Table]:
        pairs = zip(capture.sessions, stripes, strict=True)
        return [_counted(session, index, layout, listed) for session, listed in pairs]

    totals = {
        index: sum(int(layout.cycles(table).sum()) for table in tables(index))
        for index in _indexes(capture, notes)
    }
    # The lower median is a dispatch that really ran, so its layers add up to its total.
    median = sorted(totals, key=totals.__getitem__)[(len(totals) - 1) // 2]
    codes = [tree.payload(session.spirv) if session.spirv else b"" for session in capture.sessions]
    layers: list[Layer] = []
    numbers = _segment_numbers(codes, vgfs, notes)
    for at in sorted(range(len(numbers)), key=numbers.__getitem__):
        chains = read_chains(capture.sessions[at].debug_database, stripes[at], spirv.read(codes[at]))
        layers += _layers(numbers[at], chains, tables(median)[at], layout)
    assign_keys(layers)
    counters = np.concatenate(tables(median)).sum(axis=0).tolist()
    return {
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


def _check(capture: Capture, expect: Expectation) -> None:
    if capture.mode != expect.mode:
        raise fault(
            "capture-wrong-mode",
            f"The capture is in statistics mode {capture.mode}, not {expect.mode} as asked. A"
            " debug.vulkan.lgl_neural_statistics property may be overriding the settings; a reboot clears it.",
        )
    if expect.pipelines is not None and len(capture.sessions) != expect.pipelines:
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
    """The executed indexes that every segment has: a sum over some of the segments would be too low."""
    held = [set(session.statistics) for session in capture.sessions]
    shared = set.intersection(*held)
    if not shared:
        raise fault("capture-wrong-count", "No dispatch was captured for all of the graph's segments.")
    if partial := sorted(set.union(*held) - shared):
        notes.append(
            f"Left out, as only some segments have them: dispatches {', '.join(map(str, partial[:10]))}."
        )
    return sorted(shared)


def _counted(session: Session, index: int, layout: Layout, stripes: list[int]) -> Table:
    path = session.statistics[index]
    table = read_counters(path, layout, stripes)
    if not layout.cycles(table).any():
        raise fault(
            "capture-all-zero",
            f"The capture's cycle counters are all zero in {path.parent.name}: the accelerator counted nothing."
            " The graph may have run on something else, or the driver may not support statistics.",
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


def _segment_numbers(codes: list[bytes], vgfs: Sequence[Path], notes: list[str]) -> list[int]:
    """A number for each captured SPIR-V. Shader segments take numbers too, and each VGF carries on from the last."""
    segments = [digest for path in vgfs for digest in _segment_digests(path, _version(path))]
    free = {number: digest for number, digest in enumerate(segments) if digest}
    if len(free) != len(codes):
        if vgfs:
            notes.append(f"The capture has {len(codes)} graph segments, and the VGF has {len(free)}.")
        return list(range(len(codes)))
    in_order = list(free)
    numbers = []
    for digest in (hashlib.sha256(code).digest() for code in codes):
        number = next((number for number in free if free[number] == digest), None)
        if number is None:
            notes.append(
                "The captured graph is not the VGF's, byte for byte. That is expected of a VGF with dynamic"
                " shapes; otherwise the capture is of another model."
            )
            return in_order
        numbers.append(number)
        del free[number]
    return numbers


def _version(path: Path) -> int:
    """A file that the lab stores is named by its hash, and gets a new date at every use."""
    return 0 if re.fullmatch(r"[0-9a-f]{64}", path.name) else path.stat().st_mtime_ns


@functools.lru_cache(maxsize=256)
def _segment_digests(path: Path, _of_version: int) -> tuple[bytes | None, ...]:
    return tuple(
        None if module is None else hashlib.sha256(vgf.spirv(path, "The VGF", module)).digest()
        for module in vgf.read(path, "The VGF").graph_modules
    )
