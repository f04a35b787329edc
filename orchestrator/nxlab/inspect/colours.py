"""Maps a run's layers to the nodes that Model Explorer draws for a VGF."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from nxlab.cycles import spirv
from nxlab.documents.results import Layer

_NODE = re.compile(r"(\d+)__op_(\d+)")  # the VGF's segment, and the operator's SPIR-V result id


def cycles_by_node(
    layers: Sequence[Layer], labels: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, dict[str, float]], list[str]]:
    """Returns cycles by file and node, and notes on what was left out. `labels` has each file's node labels by id.

    Ids can differ from the VGF's where the runner rewrote the graph for dynamic shapes. So a segment is
    coloured only if its operators fit the graph.
    """
    drawn: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
    for file, nodes in labels.items():
        for node, label in nodes.items():
            if match := _NODE.fullmatch(node):
                drawn[file, int(match[1])][int(match[2])] = _plain(label)

    cycles: dict[str, dict[str, float]] = {}
    notes = []
    for segment in sorted({layer["segment"] for layer in layers}):
        chains = [layer for layer in layers if layer["segment"] == segment]
        wanted = {
            (operator["spirv_id"], _plain(operator["type"]))
            for chain in chains
            for operator in chain["operators"]
            if operator["spirv_id"] is not None
        }
        places = [place for place in drawn if spirv.fits(wanted, drawn[place])]
        if len(places) > 1:
            places = [place for place in places if place[1] == segment]
        if len(places) != 1:
            notes.append(f"Segment {segment} is not coloured: its operators match no one graph of the VGF.")
            continue
        file, number = places[0]
        del drawn[file, number]
        values = cycles.setdefault(file, {})
        for chain in chains:
            ids = {operator["spirv_id"] for operator in chain["operators"]} - {None}
            for node in (f"{number}__op_{spirv_id}" for spirv_id in ids):
                values[node] = values.get(node, 0) + chain["cycles"]
            if not ids:
                notes.append(f"{chain['name']} ({chain['cycles']:,.0f} cycles) has no operator to colour.")
    return cycles, notes


def _plain(operator_type: str) -> str:
    """A capture has MaxPool where Model Explorer has MAX_POOL2D."""
    return operator_type.replace("_", "").lower().replace("pool2d", "pool")
