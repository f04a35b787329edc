"""Tries wider and wider forms of a model for --precision mixed. nxlab.jobs.quality.mixing scores and chooses.

Each rung widens the layers of the one before, and the next most sensitive. Nothing is lowered.
"""

import functools
import json
import math
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from nxlab_export import float_outputs, from_pytorch, pytorch_source, quantisation, torch_rewrites
from nxlab_export.answer import OUT, Array, Made, Request, stage
from nxlab_export.locations import WEIGHTED
from nxlab_export.stacks import Stack
from nxlab_export.torch_inputs import Inputs, as_row
from nxlab_export.widths import MOST, Plan, Step, Widths

_RANKING_SAMPLES = 3
_GROWTH = 1.2  # of the count of wide layers from rung to rung, once that is more than one


def save(request: Request, folder: Path, task: dict[str, Any]) -> None:
    made = Made()
    source = torch_rewrites.rewritten(pytorch_source.load(request, made), made)
    found = quantisation.calibrated(source, from_pytorch.spec_for(source), request, made)
    assert found.widths
    widths, example, rounding = found.widths, source.example, _Rounding(found.widths)
    seen: list[tuple[Inputs, list[Any]]] = []

    def through(run: Callable[[Inputs], list[Any]]) -> Iterator[list[Any]]:
        def on(inputs: dict[int, Array]) -> list[Any]:
            return as_row(run(example.with_row([inputs.get(at) for at in range(len(example.leaves))])))

        return float_outputs.results(request, on, folder, task["samples"], task["feeds"], task["starts"])

    def noted(inputs: Inputs) -> list[Any]:
        seen.append((inputs, inputs.through(exact)))
        del seen[:-_RANKING_SAMPLES]  # the last, when a sequence's state has filled
        return seen[-1][1]

    exact = source.program.module(check_guards=False)
    _save("float", through(noted), task["outputs"])

    def error(layers: Collection[str]) -> float:
        plan = widths.plan(layers)
        pairs = [(right, rounding.outputs(plan, inputs)) for inputs, right in seen]
        return sum(
            float(
                (right[at] - got[at].double()).square().sum()
                / right[at].double().square().sum().clamp(min=1e-30)
            )
            for right, got in pairs
            for at in task["outputs"]
        )

    stage("Ranking the layers for --precision mixed")
    pinned = {layer for layer, precision in found.stated.items() if precision == "int16"}
    always = widths.plan(()).steps
    own = list(dict.fromkeys(step.layer for step in widths.steps if step.has_width and step not in always))
    free = [layer for layer in own if layer not in found.stated]
    # Each is tried as the only narrow layer. As the only wide one, its gain would be hidden by the others' noise.
    ranked = sorted(free, key=lambda layer: -error(pinned.union(free) - {layer}))

    counts = [0]
    while counts[-1] < len(ranked):
        counts.append(min(max(counts[-1] + 1, int(counts[-1] * _GROWTH)), len(ranked)))
    rungs, whole = [], sum(map(_multiplies, widths.steps)) or 1
    for number, count in enumerate(counts):
        stage(f"Trying {count} of {len(own)} layers in int16")
        plan = widths.plan(pinned.union(ranked[:count]))
        _save(str(number), through(functools.partial(rounding.outputs, plan)), task["outputs"])
        added = ranked[counts[max(number - 1, 0)] : count]
        rungs.append(
            {
                "layers": added,
                "wide_multiplies": sum(map(_multiplies, plan.steps)) / whole,
                "wide_bytes": sum(_size(one.args[0]) for one in plan.stored),
            }
        )
    (OUT / "ladder.json").write_text(json.dumps({"layers": len(own), "rungs": rungs}))


def _save(name: str, results: Iterator[list[Any]], positions: list[int]) -> None:
    stacks: dict[int, Stack] = {}
    for outputs in results:
        stacks = stacks or {at: Stack(f"rung_{name}_{at}", outputs[at]) for at in positions}
        for at, stack in stacks.items():
            stack.add(outputs[at])
    for stack in stacks.values():
        stack.close()


def _size(node: Any) -> int:
    return math.prod(getattr(node.meta.get("val"), "shape", ()))


def _multiplies(step: Step) -> int:
    node = step.nodes[0]
    if step.kind not in WEIGHTED | {"matmul", "mm", "bmm"}:
        return 0
    values, weights = (one.args[0] if one.op == "call_module" else one for one in node.args[:2])
    if step.kind not in WEIGHTED:
        return _size(node) * int(values.meta["val"].shape[-1])
    is_attribute = weights.op == "get_attr"
    held = (
        functools.reduce(getattr, weights.target.split("."), node.graph.owning_module)
        if is_attribute
        else weights.meta["val"]
    )
    return _size(values if step.kind == "conv_transpose2d" else node) * math.prod(held.shape[1:])


class _Rounding(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs the calibrated module as it would be once a plan was applied and it was converted."""

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths.module)
        self._activations, self._weights = widths.observers, dict[Any, Any]()
        self._steps = functools.cache(lambda observer: observer.calculate_qparams())  # a histogram's are slow

    def outputs(self, plan: Plan, inputs: Inputs) -> list[Any]:
        self._plan = plan
        with torch.no_grad():
            return list(pytree.tree_leaves(self.run(*inputs.dense().leaves, enable_io_processing=False)))

    def run_node(self, node: Any) -> Any:
        if node.op != "call_module":
            return super().run_node(node)
        value = self.env[node.args[0]]
        if node in self._plan.stored:
            return _rounded(value, self._plan.scales[node], 0, -MOST, MOST)
        if node in self._activations or node.args[0].op != "get_attr":
            return self._narrow(node, value)
        if node not in self._weights:
            self._weights[node] = self._narrow(node, value)
        return self._weights[node]

    def map_nodes_to_values(self, args: Any, reader: Any) -> Any:
        def read(node: Any) -> Any:
            is_rescaled = node in self._plan.stored and (node, reader) not in self._plan.edges
            return self._narrow(node, self.env[node]) if is_rescaled else self.env[node]

        return torch.fx.node.map_arg(args, read)

    def _narrow(self, node: Any, value: Any) -> Any:
        observer = self.module.get_submodule(node.target)
        if observer.dtype not in (torch.int8, torch.int16):  # a bias, whose steps are too fine to matter
            return value
        scale, zero_point = self._steps(observer)
        shape = [-1 if axis == getattr(observer, "ch_axis", None) else 1 for axis in range(value.dim())]
        return _rounded(
            value, scale.reshape(shape), zero_point.reshape(shape), observer.quant_min, observer.quant_max
        )


def _rounded(value: Any, scale: Any, zero_point: Any, least: int, most: int) -> Any:
    steps = ((value.float() / scale).round() + zero_point).clamp(least, most)
    return ((steps - zero_point) * scale).to(value.dtype)
