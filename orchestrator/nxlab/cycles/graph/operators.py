"""Reads a graph's TOSA operators, tensors and constants from its SPIR-V, and infers its dynamic shapes."""

import contextlib
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nxlab.cycles import spirv

Shape = tuple[int, ...]
Place = tuple[int, int]  # a descriptor set and a binding

_IMPORT, _EXT_INST, _BOOL, _INT, _FLOAT, _CONSTANT, _COMPOSITE, _NULL = 11, 12, 20, 21, 22, 43, 44, 46
_DECORATE, _TENSOR, _GRAPH_CONSTANT, _ENTRY, _INPUT, _OUTPUT = 71, 4163, 4181, 4182, 4184, 4185
_EXTRACT, _REPLICATE = 81, 4461
_BINDING, _SET = 33, 34
_MAX_RANK = 16
# By instruction number in the TOSA extended instruction set.
_KINDS = (
    *("ArgMax", "AvgPool", "Conv2D", "Conv3D", "DepthwiseConv2D", "FFT2D", "MatMul", "MaxPool", "RFFT2D"),
    *("TransposeConv2D", "Clamp", "Erf", "Sigmoid", "Tanh", "Add", "ArithmeticRightShift", "BitwiseAnd"),
    *("BitwiseOr", "BitwiseXor", "IntDiv", "LogicalAnd", "LogicalLeftShift", "LogicalRightShift"),
    *("LogicalOr", "LogicalXor", "Maximum", "Minimum", "Mul", "Pow", "Sub", "Table", "Abs", "BitwiseNot"),
    *("Ceil", "Clz", "Cos", "Exp", "Floor", "Log", "LogicalNot", "Negate", "Reciprocal", "Rsqrt", "Sin"),
    *("Select", "Equal", "Greater", "GreaterEqual", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMin"),
    *("ReduceProduct", "ReduceSum", "Concat", "Pad", "Reshape", "Reverse", "Slice", "Tile", "Transpose"),
    *("Gather", "Scatter", "Resize", "Cast", "Rescale"),
)
ELEMENT_WISE = frozenset({*_KINDS[_KINDS.index("Clamp") : _KINDS.index("ReduceAll")], "Cast", "Rescale"})
CONVOLUTIONS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2D", "TransposeConv2D"})


@dataclass(frozen=True)
class Tensor:
    dtype: str = ""  # such as int8 or float32; empty if unknown
    bits: int = 0
    shape: Shape | None = None  # None where it is dynamic

    @property
    def size_bytes(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape) * self.bits // 8


@dataclass(frozen=True)
class Node:
    id: int
    kind: str
    operands: tuple[int, ...]  # attributes first, then inputs, in the instruction set's order
    inputs: tuple[int, ...]  # the operands that are computed or fed, and so are not constants
    location: str | None


@dataclass
class Graph:
    nodes: dict[int, Node] = field(default_factory=dict)  # in the order of the model
    tensors: dict[int, Tensor] = field(default_factory=dict)  # by the id of a value
    numbers: dict[int, Shape] = field(default_factory=dict)  # small integer constants
    inputs: dict[int, Place | None] = field(default_factory=dict)
    outputs: list[int] = field(default_factory=list)

    def tensor(self, value: int) -> Tensor:
        return self.tensors.get(value, Tensor())

    def shape(self, node: Node, operand: int) -> Shape | None:
        known = -len(node.operands) <= operand < len(node.operands)
        return self.tensor(node.operands[operand]).shape if known else None

    def attribute(self, node: Node, operand: int) -> Shape:
        return self.numbers.get(node.operands[operand], ()) if operand < len(node.operands) else ()

    def is_float(self, node: Node) -> bool:
        return any(self.tensor(value).dtype.startswith("float") for value in (node.id, *node.operands))

    def weights(self, node: Node) -> Shape | None:
        """A convolution's operands end with its weights, its bias and two zero points."""
        shape = self.shape(node, -4) if node.kind in CONVOLUTIONS else None
        return shape if shape and len(shape) >= 4 else None

    def kernel(self, node: Node) -> Shape | None:
        if weights := self.weights(node):
            return weights[:2] if node.kind == "DepthwiseConv2D" else weights[1:-1]
        return (self.attribute(node, 0) or None) if node.kind in ("AvgPool", "MaxPool") else None

    def macs(self, node: Node) -> int | None:
        """Counts the multiply-accumulates, including those on padding, or returns None where a shape is unknown."""
        result = self.tensor(node.id).shape
        if node.kind == "MatMul":
            left = self.shape(node, 0)
            return math.prod(result) * left[-1] if result and left else None
        if node.kind not in CONVOLUTIONS:
            return 0
        # Every weight is used once at each output position or, if transposed, at each input position.
        positions = self.shape(node, -5) if node.kind == "TransposeConv2D" else result
        weights = self.weights(node)
        return math.prod(positions[:-1]) * math.prod(weights) if positions and weights else None


def read(code: bytes) -> Graph:
    """Reads a graph, leaving out whatever is damaged or unknown."""
    reader = _Reader(spirv.read(code).labels)
    for opcode, words in spirv.instructions(code):
        with contextlib.suppress(LookupError, ValueError):
            reader.take(opcode, words)
    return reader.graph


class _Reader:
    def __init__(self, labels: Mapping[int, str]) -> None:
        self.graph = Graph()
        self._labels = labels
        self._types: dict[int, Tensor] = {}
        self._decorations: dict[tuple[int, int], int] = {}
        self._interface: tuple[int, ...] = ()
        self._tosa: int | None = None

    def take(self, opcode: int, words: tuple[int, ...]) -> None:
        graph = self.graph
        if opcode == _IMPORT and struct.pack("<I", words[1]) == b"TOSA":
            self._tosa = words[0]
        elif opcode == _DECORATE:
            self._decorations[words[0], words[1]] = words[2]
        elif opcode == _ENTRY:
            name_end = next((at for at in range(1, len(words)) if words[at] >> 24 == 0), len(words))
            self._interface = words[name_end + 1 :]
        elif opcode == _BOOL:
            self._types[words[0]] = Tensor("bool", 8, ())
        elif opcode in (_INT, _FLOAT):
            self._types[words[0]] = Tensor(f"{'int' if opcode == _INT else 'float'}{words[1]}", words[1], ())
        elif opcode == _TENSOR:
            element = self._types[words[1]]
            shape = graph.numbers.get(words[3]) if len(words) > 3 else None
            known = shape is not None and all(size > 0 for size in shape)
            self._types[words[0]] = Tensor(element.dtype, element.bits, shape if known else None)
        elif opcode in (_CONSTANT, _COMPOSITE, _NULL, _REPLICATE, _GRAPH_CONSTANT):
            self._constant(opcode, words[1], self._types.get(words[0], Tensor()), words[2:])
        elif opcode == _INPUT:
            graph.tensors[words[1]], graph.inputs[words[1]] = self._types[words[0]], None
            variable = self._interface[graph.numbers[words[2]][0]]
            graph.inputs[words[1]] = self._decorations[variable, _SET], self._decorations[variable, _BINDING]
        elif opcode == _EXTRACT and words[2] in graph.nodes:  # one of an FFT's two results
            graph.tensors[words[1]] = self._types[words[0]]
        elif opcode == _OUTPUT:
            graph.outputs.append(words[0])
        elif opcode == _EXT_INST and words[2] == self._tosa:
            self._operator(words[1], self._types.get(words[0], Tensor()), words[3], words[4:])

    def _constant(self, opcode: int, result: int, tensor: Tensor, parts: tuple[int, ...]) -> None:
        self.graph.tensors[result], numbers = tensor, self.graph.numbers
        length = math.prod(tensor.shape) if tensor.shape is not None else None
        if opcode == _CONSTANT:
            numbers[result] = struct.unpack("<i", struct.pack("<I", parts[0]))
        elif opcode == _COMPOSITE and len(parts) <= _MAX_RANK:
            numbers[result] = tuple(numbers[part][0] for part in parts)
        elif opcode in (_NULL, _REPLICATE) and length and length <= _MAX_RANK:
            numbers[result] = (0 if opcode == _NULL else numbers[parts[0]][0],) * length

    def _operator(self, result: int, tensor: Tensor, number: int, operands: tuple[int, ...]) -> None:
        graph = self.graph
        if result in graph.tensors:  # only damage repeats an id, and it could make a cycle
            return
        inputs = tuple(one for one in operands if one in graph.nodes or one in graph.inputs)
        kind = _KINDS[number] if number < len(_KINDS) else f"Op{number}"
        location = spirv.location(self._labels.get(result, ""))
        graph.nodes[result], graph.tensors[result] = Node(result, kind, operands, inputs, location), tensor


def inferred(graph: Graph, bound: Mapping[Place, Shape]) -> Graph:
    """Works out shapes from the inputs' by TOSA's rules. One that follows from no rule here stays unknown."""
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
