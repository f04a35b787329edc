"""Works out the shapes of a dynamic graph from those of its inputs, by TOSA's rules."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nxlab.cycles.graph.operators import ELEMENT_WISE, Graph, Node, Place, Shape


def inferred(graph: Graph, bound: Mapping[Place, Shape]) -> Graph:
    """A shape that does not follow from the rules here stays unknown, as do those after it."""
    result = replace(graph, tensors=dict(graph.tensors))
    for value, place in graph.inputs.items():
        if graph.tensor(value).shape is None and place is not None and place in bound:
            result.tensors[value] = replace(graph.tensor(value), shape=bound[place])
    for node in graph.nodes.values():
        shapes = [result.tensor(value).shape for value in node.inputs]
        known = [shape for shape in shapes if shape is not None]
        if graph.tensor(node.id).shape is None and known and len(known) == len(shapes):
            with contextlib.suppress(LookupError, ValueError, ArithmeticError):
                if (shape := _result(result, node, known[0])) and min(shape) > 0:
                    result.tensors[node.id] = replace(graph.tensor(node.id), shape=shape)
    return result


def _result(graph: Graph, node: Node, first: Shape) -> Shape | None:
    def given(operand: int) -> Shape:
        return graph.attribute(node, operand)

    kind, weights = node.kind, graph.weights(node)
    if kind in ("Rescale", "Table", "Reverse"):  # their other operands are not broadcast
        return first
    if kind in ELEMENT_WISE:
        return np.broadcast_shapes(*(graph.tensor(value).shape or () for value in node.operands))
    if kind in ("Conv2D", "DepthwiseConv2D") and weights:
        kernel = graph.kernel(node) or ()
        reach = tuple((size - 1) * step + 1 for size, step in zip(kernel, given(2), strict=True))
        channels = weights[0] if kind == "Conv2D" else weights[2] * weights[3]
        return first[0], *_windows(first, reach, given(0), given(1)), channels
    if kind == "TransposeConv2D" and weights:
        pad, stride = given(0), given(1)
        sizes = (
            (first[1 + n] - 1) * stride[n] + sum(pad[2 * n : 2 * n + 2]) + weights[1 + n] for n in (0, 1)
        )
        return first[0], *sizes, weights[0]
    if kind in ("AvgPool", "MaxPool"):
        return first[0], *_windows(first, given(0), given(2), given(1)), first[3]
    if kind == "Resize":
        scale, offset, border = given(2), given(3), given(4)
        spans = ((first[1 + n] - 1) * scale[2 * n] - offset[n] + border[n] for n in (0, 1))
        return first[0], *(span // scale[2 * n + 1] + 1 for n, span in enumerate(spans)), first[3]
    if kind == "Concat" or kind.startswith("Reduce"):
        (axis,) = given(0)
        parts = (graph.tensor(value).shape or () for value in node.operands[1:])
        return *first[:axis], sum(part[axis] for part in parts) if kind == "Concat" else 1, *first[axis + 1 :]
    if kind == "Pad":
        return tuple(size + given(1)[2 * n] + given(1)[2 * n + 1] for n, size in enumerate(first))
    return given(2) if kind == "Slice" else None


def _windows(shape: Shape, kernel: Shape, pad: Shape, stride: Shape) -> list[int]:
    return [(shape[1 + n] + pad[2 * n] + pad[2 * n + 1] - kernel[n]) // stride[n] + 1 for n in (0, 1)]
