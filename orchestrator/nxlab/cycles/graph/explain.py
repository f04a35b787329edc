"""Joins a workload's graphs to its measured layers: gives each layer its shapes, and ranks the advice."""

import contextlib
import functools
import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from nxlab.cycles import placement, spirv
from nxlab.cycles.chains import name_of
from nxlab.cycles.graph import operators, rules
from nxlab.cycles.graph.operators import Graph, Node, Place, Shape
from nxlab.documents.results import Advice, Cycles, Layer, OffNx
from nxlab.errors import InputError
from nxlab.report import layer_wording
from nxlab.workloads import graphs
from nxlab.workloads.scenario import VGF_COMMANDS, Scenario

Graphs = Mapping[int, Graph]  # by segment, numbered as a capture's layers are

_read = functools.lru_cache(maxsize=32)(operators.read)


def graphs_of(vgfs: Sequence[Path], scenario: Path | None = None) -> Graphs:
    """Reads the graphs of one VGF for each dispatch, and sizes what is dynamic from the scenario."""
    bound = itertools.chain(_bound_shapes(scenario) if scenario and vgfs else (), itertools.repeat({}))
    segments: list[Graph | None] = []
    for path, given in zip(vgfs, bound, strict=False):
        # Between segments there are tensors that no scenario binds.
        own = placement.segments_of([path])
        segments += [
            operators.inferred(_read(one.code), {} if own[1:] else given) if one else None for one in own
        ]
    return {number: graph for number, graph in enumerate(segments) if graph}


def explain(
    known: Graphs, cycles: Cycles | None, capture: Path | None = None, off_nx: Sequence[OffNx] = ()
) -> list[Advice]:
    """Adds shapes, kernels and multiply-accumulates to the layers of `cycles`, and returns the advice."""
    ranked: list[tuple[float, Advice]] = []
    every_layer = cycles["layers"] if cycles else []
    for segment in sorted({*known, *(layer["segment"] for layer in every_layer)}):
        layers = [layer for layer in every_layer if layer["segment"] == segment]
        graph = known.get(segment, Graph())
        if layers:
            # The runner rewrites a dynamic graph, and the layers' ids are then those of the captured one.
            candidates = itertools.chain([graph], _captured(capture))
            fitting = next((one for one in candidates if _fits(layers, one)), None)
            graph, layers = (fitting, layers) if fitting else (graph, [])
        owners: dict[int, list[Layer]] = {}
        has_places = any(node.location for node in graph.nodes.values())
        for layer in layers:
            nodes = _nodes(layer, graph)
            for node in nodes:
                owners.setdefault(node.id, []).append(layer)
            if nodes:
                _describe(layer, nodes, graph)
            is_unplaced = has_places and not any(operator["location"] for operator in layer["operators"])
            if is_unplaced and (near := _nearest_location(nodes, graph)):
                layer["serves"] = near
        measured = functools.partial(_cycles_of, owners) if owners else None
        for match in [*rules.find(graph, measured), *_off_nx(off_nx, segment)]:
            advice = _advice(match, graph, owners)
            if (advice["cycles"] or 0) >= match.least_share * (cycles["total"] if cycles else 1):
                ranked.append((_weight(match, advice, graph), advice))
    return [advice for _, advice in sorted(ranked, key=lambda pair: -pair[0])]


def _cycles_of(owners: Mapping[int, list[Layer]], values: Collection[int]) -> float:
    return sum({layer["id"]: layer["cycles"] for value in values for layer in owners.get(value, ())}.values())


def _off_nx(listed: Sequence[OffNx], segment: int) -> Iterator[rules.RuleMatch]:
    """Yields advice on the integer operators that ran off NX. It goes by the result's list, so it needs no graph."""
    nodes = [
        Node(one["spirv_id"] or 0, one["type"], (), (), one["location"])
        for one in listed
        if one["segment"] == segment and not one["float"]
    ]
    if nodes:
        yield rules.off_nx(nodes)


def _weight(match: rules.RuleMatch, advice: Advice, graph: Graph) -> float:
    """Work that is not on NX comes first, as no cycle count shows it. With no cycles, the graph's sizes rank."""
    if match.rule in ("float-operator", "off-nx") and advice["cycles"] is None:
        return float("inf")
    if advice["cycles"] is not None:
        return advice["cycles"]
    return -1 / (1 + sum(graph.tensor(node.id).size_bytes or 0 for node in match.nodes))


def _advice(match: rules.RuleMatch, graph: Graph, owners: Mapping[int, list[Layer]]) -> Advice:
    measured = [node.id for node in match.nodes if node.id in owners]
    # It is named after its costliest part, and a part with a place in the model is more use than one without.
    node = max(
        match.nodes,
        key=lambda node: (
            layer_wording.place(node.location).source is not None,
            node.location is not None,
            sum(layer["cycles"] for layer in owners.get(node.id, ())),
            graph.macs(node) or 0,
        ),
    )
    return {
        "rule": match.rule,
        "layer": owners[node.id][0]["name"] if node.id in owners else _unmeasured_name(node, graph),
        "source": layer_wording.place(node.location).source,
        "cycles": _cycles_of(owners, measured) if measured else None,
        "message": match.message,
    }


def _unmeasured_name(node: Node, graph: Graph) -> str:
    name = name_of([{"type": node.kind, "spirv_id": node.id, "location": node.location}])
    alike = [one.id for one in graph.nodes.values() if (one.kind, one.location) == (node.kind, node.location)]
    return f"{name} #{alike.index(node.id) + 1}" if alike[1:] and node.id in alike else name


def _nodes(layer: Layer, graph: Graph) -> list[Node]:
    ids = dict.fromkeys(operator["spirv_id"] for operator in layer["operators"])
    return [graph.nodes[one] for one in ids if one is not None]


def _describe(layer: Layer, nodes: Sequence[Node], graph: Graph) -> None:
    inside = {node.id for node in nodes}
    used = {value for node in nodes for value in node.inputs}
    taken = next((value for node in nodes for value in node.inputs if value not in inside), None)
    given = graph.tensor(next((node.id for node in reversed(nodes) if node.id not in used), nodes[-1].id))
    counts = [graph.macs(node) for node in nodes]
    layer["input_shape"] = _listed(None if taken is None else graph.tensor(taken).shape)
    layer["output_shape"] = _listed(given.shape)
    layer["dtype"] = given.dtype or None
    layer["kernel"] = _listed(next(filter(None, map(graph.kernel, nodes)), None))
    layer["macs"] = None if None in counts else sum(filter(None, counts))


def _nearest_location(nodes: Sequence[Node], graph: Graph) -> str | None:
    """A lowering adds operators of its own, such as transposes. They count for what uses them, or else feeds them."""
    after, before = {node.id for node in nodes}, {value for node in nodes for value in node.inputs}
    for node in graph.nodes.values():
        if not after.isdisjoint(node.inputs):
            if node.location:
                return node.location
            after.add(node.id)
    for node in reversed(graph.nodes.values()):
        if node.id in before:
            if node.location:
                return node.location
            before.update(node.inputs)
    return None


def _listed(shape: Shape | None) -> list[int] | None:
    return None if shape is None else list(shape)


def _fits(layers: Sequence[Layer], graph: Graph) -> bool:
    captured = {
        (operator["spirv_id"], operator["type"].lower())
        for layer in layers
        for operator in layer["operators"]
        if operator["spirv_id"] is not None
    }
    return spirv.fits(captured, {node.id: node.kind.lower() for node in graph.nodes.values()})


def _captured(capture: Path | None) -> Iterator[Graph]:
    """Yields the captured graph only if there is just one, since among several the ids could fit the wrong one."""
    paths = list(capture.glob("pipeline_*/shader_module_*.spv")) if capture else []
    if len(paths) == 1:
        yield operators.read(paths[0].read_bytes())


def _bound_shapes(path: Path) -> Iterator[dict[Place, Shape]]:
    with contextlib.suppress(InputError):
        scenario = Scenario(json.loads(path.read_bytes()), "scenario.json")
        for command in scenario.commands:
            if command.kind in VGF_COMMANDS:
                dims = {
                    (one["set"], one["id"]): graphs.dims_of(scenario.resources[one["resource_ref"]])
                    for one in command.fields["bindings"]
                }
                yield {
                    place: tuple(filter(None, shape)) for place, shape in dims.items() if shape and all(shape)
                }
