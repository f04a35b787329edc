"""Gives some layers of a calibrated model 16 bits, between PT2E's prepare and its convert.

A layer's width is that of the values it reads, which is also what it costs. So whatever feeds a wide layer writes
16 bits if it can, as a convolution can from its accumulator, and a narrow layer rescales what it reads to 8.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from nxlab_export import warps
from nxlab_export.locations import MOVING, WEIGHTED, kind_of, module_path

MOST = 32767
# The least scale. ExecuTorch's default for int16, 2**-12, would give values within ±1 only 13 of their bits.
INT16_EPSILON = 2**-16
_HEADROOM = 1.125  # for motion that takes a coordinate further out than any in the calibration
_REFLECTION = 2  # of the modes of padding
_ACCUMULATING = WEIGHTED | {"add", "sub", "mul"}


@dataclass(eq=False)
class Step:
    """Operators with no rounding between them, such as a convolution and its ReLU."""

    nodes: list[Any] = field(default_factory=list)
    reads: list[Any] = field(default_factory=list)  # observers' nodes
    writes: list[Any] = field(default_factory=list)
    layer: str = ""
    only_moves: bool = False  # so it has no width of its own, and takes that of what reads it
    is_fixed: bool = False  # its scales are the backend's, as for a cast

    @property
    def kind(self) -> str:
        return kind_of(self.nodes[0])

    @property
    def has_width(self) -> bool:
        return not (self.only_moves or self.is_fixed)


@dataclass(frozen=True)
class Plan:
    steps: set[Step]  # those that are wide
    edges: set[tuple[Any, Any]]  # an observer's node, and a user that reads it wide
    stored: set[Any]  # the observers' nodes whose values are written wide
    scales: dict[Any, float]


class Widths:
    def __init__(self, observed: Any) -> None:
        """`observed` is from prepare_pt2e, and is yet to be calibrated."""
        self.module, graph = observed, observed.graph
        self.observers = {
            node: observed.get_submodule(node.target)
            for node in graph.find_nodes(op="call_module")
            if not _is_parameter(node)
        }
        self._peaks: dict[Any, float] = defaultdict(float)
        sharing = defaultdict(list)
        for node, observer in self.observers.items():
            sharing[observer].append(node)
        for observer, nodes in sharing.items():
            self._note_peaks(observer, nodes)
        self.step_of = _steps(graph)
        self.steps = list(dict.fromkeys(self.step_of.values()))
        for step in self.steps:
            self._describe(step)
        _name(self.steps)
        self.layers = list(dict.fromkeys(step.layer for step in self.steps))
        self._coordinates = set(warps.coordinates(graph))
        self._grids = {(warp.args[1], warp) for warp in warps.among(graph)}
        self._reaches = {node: reach for warp in warps.among(graph) for node, reach in _reaches(warp)}

    def _note_peaks(self, observer: Any, nodes: list[Any]) -> None:
        """Tensors that share an observer may not share a width, so each needs its own range."""
        turns = itertools.cycle(nodes)

        def note(_: Any, values: tuple[Any]) -> None:
            node = next(turns)
            if values[0].numel():
                self._peaks[node] = max(self._peaks[node], float(values[0].abs().max()))

        observer.register_forward_pre_hook(note)

    def _describe(self, step: Step) -> None:
        step.reads = [one for node in step.nodes for one in node.all_input_nodes if one in self.observers]
        step.writes = [one for node in step.nodes for one in node.users if one in self.observers]
        beside = {self.observers[one] for one in (*step.reads, *step.writes)}
        step.is_fixed = not beside or not all(hasattr(one, "min_val") for one in beside)
        shares = len(beside) == 1 and step.kind not in _ACCUMULATING
        step.only_moves = bool(step.reads and step.writes) and (shares or step.kind == "grid_sampler")

    def plan(self, layers: Collection[str]) -> Plan:
        """Widens those layers, and every warp's coordinates."""
        wide = {
            step
            for step in self.steps
            if not step.is_fixed
            and (
                step.layer in layers
                or (step.kind not in WEIGHTED and self._coordinates.intersection(step.nodes))
            )
        }
        moves = [step for step in self.steps if step.only_moves and not step.is_fixed]
        # What a wide layer gives the model's output stays wide, however it is rearranged on the way.
        ending = self._ending(moves)
        for step in moves:
            makers = (
                self.step_of.get(one.args[0]) for one in step.reads if (one, step.nodes[0]) not in self._grids
            )
            if step in ending and wide.intersection(makers):
                wide.add(step)
        for step in reversed(moves):
            if wide.intersection(self.step_of.get(user) for one in step.writes for user in one.users):
                wide.add(step)

        edges = self._grids | {
            (one, user) for one in self.observers for user in one.users if self.step_of.get(user) in wide
        }
        read, stored = {one for one, _ in edges}, set()
        for one in self.observers:
            maker = self.step_of.get(one.args[0])
            if maker in wide or (one in read and (maker is None or maker.kind in _ACCUMULATING)):
                stored.add(one)
        edges |= {(one, user) for one in stored for user in one.users if user.op == "output"}
        return Plan(wide, edges, stored, self._scales(wide, read | stored))

    def cures(self, plan: Plan) -> dict[str, list[str]]:
        """Gives the layers to widen so that a node's value keeps 16 bits on its way, by the node's name."""
        found: dict[Any, list[str]] = {}
        for node in reversed(self.observers):
            maker = self.step_of.get(node.args[0])
            # Only an accumulator can give more bits than its layer reads.
            needed: list[Step | None] = [maker] if maker and maker.kind not in _ACCUMULATING else []
            readers = [user for user in node.users if (node, user) not in plan.edges]
            needed += [maker if user.op == "output" else self.step_of.get(user) for user in readers]
            found[node] = [
                layer
                for step in needed
                if step and step not in plan.steps
                for layer in (
                    [step.layer]
                    if step.has_width
                    else [name for one in step.writes for name in found.get(one, ())]
                )
            ]
            if maker and maker.has_width and node not in plan.stored and not found[node]:
                found[node] = [maker.layer]
        return {node.args[0].name: layers for node, layers in found.items() if node.args[0].op != "get_attr"}

    def _ending(self, moves: list[Step]) -> set[Step]:
        found: set[Step] = set()
        for step in reversed(moves):
            users = [user for one in step.writes for user in one.users]
            if any(user.op == "output" or self.step_of.get(user) in found for user in users):
                found.add(step)
        return found

    def _scales(self, wide: set[Step], nodes: set[Any]) -> dict[Any, float]:
        ties = {node: {node} for node in nodes}
        for step in wide:
            if step.kind in _ACCUMULATING or step.kind == "grid_sampler":
                continue
            # TOSA needs one scale wherever the backend shared an observer across an operator.
            for a, b in itertools.combinations((*step.reads, *step.writes), 2):
                if self.observers[a] is self.observers[b] and ties[a] is not ties[b]:
                    joined = ties[a] | ties[b]
                    ties |= dict.fromkeys(joined, joined)
        own = {node: self._scale(node) for node in nodes}
        return {node: max(own[one] for one in ties[node]) for node in nodes}

    def _scale(self, node: Any) -> float:
        peak = self._peaks[node]
        if node.args[0].op == "get_attr":  # it is known whole, and may be as small as 2 / width
            return peak / MOST or INT16_EPSILON
        if node in self._coordinates:
            peak *= _HEADROOM
        if node in self._reaches:
            peak = min(max(peak, _HEADROOM), self._reaches[node])
        return max(peak / MOST, INT16_EPSILON)

    def apply(self, plan: Plan) -> None:
        """Changes the module, so nothing can be planned after it."""
        for node in self.observers:
            if node not in plan.scales:
                continue
            wide, source = _fixed_observer(plan.scales[node]), node.args[0]
            readers = [user for user in node.users if (node, user) in plan.edges]
            if node not in plan.stored:
                widened = self._observe(node, wide, after=node)
            else:
                if (maker := self.step_of.get(source)) and maker.kind in WEIGHTED and maker.nodes[1:]:
                    # The backend fuses a ReLU by its zero point, which 16 bits lack.
                    layer = source.args[0]
                    source.replace_input_with(layer, self._observe(layer, wide, after=layer))
                widened = self._observe(source, wide, after=node.prev)
                if source.op != "get_attr":
                    node.replace_input_with(source, widened)
            for user in readers:
                user.replace_input_with(node, widened)
                if kind_of(user) in WEIGHTED and user.args[2:] and user.args[2] is not None:
                    bias = self.module.get_submodule(user.args[2].target)
                    bias.obs_or_fqs = [wide, *bias.obs_or_fqs[1:]]
            if not node.users:
                self.module.graph.erase_node(node)
        self.module.recompile()

    def _observe(self, value: Any, observer: Any, *, after: Any) -> Any:
        name = f"wide_{len(self.module.graph.nodes)}_{value.name}"
        self.module.add_module(name, observer)
        with self.module.graph.inserting_after(after):
            return self.module.graph.call_module(name, (value,))


def _reaches(warp: Any) -> Iterator[tuple[Any, float]]:
    """Yields the grid's observers, back through any rearranging, with the largest value that makes a difference.

    All places far outside the image give the same result, so a point behind the camera need not cost the rest bits.
    """
    size = min(warp.args[0].args[0].meta["val"].shape[2:])
    reach = math.inf if warp.args[3] == _REFLECTION else max(2, 1 + 4 / max(size - 1, 1))
    waiting = [warp.args[1]]
    while waiting:
        node = waiting.pop()
        if len(node.users) == 1 and (maker := node.args[0]).op != "placeholder":
            yield node, reach
            if kind_of(maker) in {*MOVING, "cat", "stack"}:
                waiting += [one for one in maker.all_input_nodes if one.op == "call_module"]


def _fixed_observer(scale: float) -> Any:
    from torchao.quantization.pt2e import FixedQParamsObserver

    return FixedQParamsObserver(scale, 0, torch.int16, torch.per_tensor_symmetric, -MOST, MOST)


def _is_parameter(observer: Any) -> bool:
    return any(kind_of(user) in WEIGHTED and observer in user.args[1:3] for user in observer.users)


def _steps(graph: Any) -> dict[Any, Step]:
    found: dict[Any, Step] = {}
    for node in graph.nodes:
        if node.op == "call_function":
            step = found[node] = (
                next((found[one] for one in _unrounded(node) if one in found), None) or Step()
            )
            step.nodes.append(node)
    return found


def _unrounded(node: Any) -> Iterator[Any]:
    for source in node.all_input_nodes:
        value = source.meta.get("val")
        if not isinstance(value, torch.Tensor) or value.is_floating_point():
            yield source


def _name(steps: list[Step]) -> None:
    """A module with none inside it is one layer. An operator in any other forward() is one, as in `block.add_1`."""
    paths = [module_path(step.nodes[0]) for step in steps]
    parents = {path.rsplit(".", depth)[0] for path in paths for depth in range(1, path.count(".") + 1)}
    counts: Counter[str] = Counter()
    for step, path in zip(steps, paths, strict=True):
        if path and path not in parents:
            step.layer = path
            continue
        name = f"{path}.{step.kind}".removeprefix(".")
        step.layer = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
