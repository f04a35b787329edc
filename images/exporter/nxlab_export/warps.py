"""Finds a model's warps, and readies the arithmetic of their coordinates for 16 bits."""

from typing import Any

import torch

from nxlab_export import constants
from nxlab_export.answer import Made
from nxlab_export.locations import WEIGHTED, kind_of, place
from nxlab_export.torch_inputs import Inputs

_ATEN = torch.ops.aten


def among(graph: Any) -> list[Any]:
    return [
        node
        for node in graph.nodes
        if kind_of(node) in ("grid_sampler", "grid_sampler_2d") and node.meta["val"].dim() == 4
    ]


def coordinates(graph: Any) -> list[Any]:
    """Returns the nodes that warps' grids are computed from, back to inputs, constants and layers with weights."""
    found = {warp.args[1] for warp in among(graph)}
    for node in reversed(graph.nodes):
        if node in found and kind_of(node) not in WEIGHTED:
            found.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in found]


def readied(program: Any, example: Inputs) -> Any:
    """Returns the same model, with its coordinates computed in a way that 16 bits can follow."""
    if not among(program.graph):
        return program
    schemas = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
    if any(schema and schema.is_mutable for schema in schemas):
        program = program.run_decompositions({})  # so that `grid[..., 0] = x` is seen to make the grid
    module = program.module(check_guards=False)
    _multiply_for_dividing(module.graph)
    _keep_axes_apart(module.graph)
    module.graph.eliminate_dead_code()
    constants.fold(module, _fixed(module.graph))
    return example.trace(module)


def _fixed(graph: Any) -> list[Any]:
    """Returns the coordinates that depend on no input, such as a grid of pixels that forward() makes."""
    found: dict[Any, None] = {}
    for node in coordinates(graph):
        if node.op != "placeholder" and all(one in found for one in node.all_input_nodes):
            found[node] = None
    return list(found)


def _multiply_for_dividing(graph: Any) -> None:
    """The reciprocal of a constant is then worked out in float. A quantised one would be whole pixels out."""
    fixed = set(_fixed(graph))
    for node in coordinates(graph):
        if node not in fixed and node.target in (_ATEN.div.Tensor, _ATEN.div.Scalar):
            value, divisor = node.args
            if not isinstance(divisor, torch.fx.Node):
                node.target, node.args = _ATEN.mul.Tensor, (value, 1 / divisor)
            elif divisor in fixed:
                node.target, node.args = (
                    _ATEN.mul.Tensor,
                    (value, _add(node, _ATEN.reciprocal.default, divisor)),
                )


def _keep_axes_apart(graph: Any) -> None:
    """Turns writing x and then y into joining them. In between, one scale would serve both pixels and ±1."""
    halves: dict[Any, tuple[int, list[Any]]] = {}

    def half(of: Any, dim: int, index: int, reader: Any) -> Any:
        known, both = halves.get(of, (None, []))
        return both[index] if known == dim else _add(reader, _ATEN.slice.Tensor, of, dim, index, index + 1)

    for node in coordinates(graph):
        kind = kind_of(node)
        if kind not in ("copy", "select", "slice", "select_scatter", "slice_scatter"):
            continue
        is_write = kind not in ("select", "slice")
        whole, part = node.args[0], node.args[1] if is_write else node
        outer, inner = whole.meta["val"], part.meta["val"]
        if (outer.shape, outer.dtype) == (inner.shape, inner.dtype):
            node.replace_all_uses_with(part if is_write else whole)
            continue
        dim, start = [*node.args[1 + is_write :], 0, 0][:2]
        if kind == "copy" or outer.shape[dim] != 2 or 2 * inner.numel() != outer.numel():
            continue
        dim, index, drops_axis = dim % outer.dim(), (start or 0) % 2, kind.startswith("select")
        if is_write:
            both = [half(whole, dim, 1 - index, node)]
            both.insert(index, _add(node, _ATEN.unsqueeze.default, part, dim) if drops_axis else part)
            result = _add(node, _ATEN.cat.default, both, dim)
            halves[result] = dim, both
        elif whole in halves:
            result = half(whole, dim, index, node)
            result = _add(node, _ATEN.squeeze.dim, result, dim) if drops_axis else result
        else:
            continue
        node.replace_all_uses_with(result)


def _add(before: Any, target: Any, *args: Any) -> Any:
    """The new node has the other's source line, and its shape too, which is right where it takes its place."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    node.meta = dict(before.meta)
    return node


def warn(program: Any, made: Made) -> None:
    """`program` is the one that is lowered, with any quantise operators."""
    warps = {warp: f"grid_sample at {place(warp) or warp.name}" for warp in among(program.graph)}
    if warps:
        named = "; ".join(dict.fromkeys(warps.values()))
        made.warn("shader", f"TOSA has no warp, so these run as GPU shaders, and get no NX cycles: {named}.")
    for warp, name in warps.items():
        grid, size = warp.args[1], max(warp.args[0].meta["val"].shape[2:])
        if kind_of(grid) == "dequantize_per_tensor" and (step := grid.args[1] * size / 2) > 1 / 4:
            cure = (
                "Check the range of its motion." if grid.args[5] == torch.int16 else "Quantise them to int16."
            )
            made.warn("coarse-warp", f"The coordinates of {name} move in steps of {step:.2g} pixels. {cure}")
