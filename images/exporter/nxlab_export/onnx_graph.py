"""An ONNX graph as a PyTorch module that torch.export can trace.

Shapes are static, so all that depends only on shapes and weights is worked out once, by ONNX's own evaluator.
Each remaining node is a submodule with the node's name, which so names its layer in a result.
"""

import importlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

from nxlab_export.answer import Array
from nxlab_export.failures import RefusalError
from nxlab_export.onnx_operators import MOVERS, OPERATORS, UnsupportedError

importlib.import_module("torch.ao.quantization.fx._decomposed")
_QUANTISED = torch.ops.quantized_decomposed
_MAX_NAMED = 12


@dataclass(frozen=True)
class Scaled:
    """What a DequantizeLinear gives. The backend wants one dequantise for each use, so each use makes its own."""

    integers: Any  # an array or a tensor; int8 where ONNX has uint8, as TOSA is signed
    scale: Array
    zero_point: Array
    axis: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.integers.shape)

    @property
    def T(self) -> "Scaled":
        return replace(self, integers=self.integers.T, axis=1 - self.axis)

    def real(self) -> Array:
        """Of a constant."""
        along = [-1 if axis == self.axis else 1 for axis in range(self.integers.ndim)]
        steps = self.integers.astype(np.int64) - self.zero_point.reshape(along)
        return np.asarray(steps * self.scale.reshape(along), self.scale.dtype)


class Node(torch.nn.Module):  # type: ignore[misc]
    """What an entry of OPERATORS is given: the node's inputs, by index, and its attributes."""

    def __init__(self, proto: Any, opset: int) -> None:
        super().__init__()
        self.kind, self.opset = proto.op_type, opset
        self.takes, self.gives = list(proto.input), list(proto.output)
        self._attributes = {one.name: onnx.helper.get_attribute_value(one) for one in proto.attribute}
        self._given: list[Any] = []

    def forward(self, *given: Any) -> list[Any]:
        self._given = list(given)
        try:
            if self.kind == "QuantizeLinear":
                return [self._quantised()]
            if self.kind in ("Identity", "Dropout"):
                return [given[0]]
            results = OPERATORS[self.kind](self)
            results = list(results) if isinstance(results, tuple | list) else [results]
            if self.kind in MOVERS and isinstance(first := given[0], Scaled) and first.scale.size == 1:
                return [
                    replace(first, integers=_quantise(one, first.scale, first.zero_point)) for one in results
                ]
            return results
        finally:
            self._given = []

    def raw(self, index: int) -> Any:
        return self._given[index] if index < len(self._given) else None

    def tensor(self, index: int) -> Any:
        return self.as_tensor(self.raw(index), f"input_{index}")

    def tensors(self) -> list[Any]:
        return [self.tensor(index) for index in range(len(self._given))]

    def is_quantised(self, index: int) -> bool:
        return isinstance(self.raw(index), Scaled)

    def bias(self) -> Any:
        """The third input. An integer layer needs integers here, which some quantisers leave for later."""
        x, weight, bias = self.raw(0), self.raw(1), self.raw(2)
        if isinstance(x, Scaled) and isinstance(weight, Scaled) and isinstance(bias, np.ndarray):
            scale = x.scale * weight.scale
            if bias.ndim == 1 and scale.size in (1, bias.size):
                bias = Scaled(
                    np.round(bias / scale).astype(np.int32), scale, np.zeros(scale.shape, np.int32), 0
                )
        return self.as_tensor(bias, "input_2")

    def moved(self, *moves: Callable[[Any], Any], index: int = 0) -> Any:
        """An input after steps that only move values, each of which keeps its scale."""
        value, tensor = self.raw(index), self.tensor(index)
        for move in moves:
            tensor = move(tensor)
            if isinstance(value, Scaled):
                tensor = self.as_tensor(
                    replace(value, integers=_quantise(tensor, value.scale, value.zero_point)), ""
                )
        return tensor

    def is_constant(self, index: int) -> bool:
        value = self.raw(index)
        return isinstance(value.integers if isinstance(value, Scaled) else value, np.ndarray)

    def setting(self, name: str, index: int | None = None, default: Any = None) -> Any:
        """An attribute, or else the constant input that later opsets have in its place."""
        if (value := self._attributes.get(name)) is not None:
            return value.decode() if isinstance(value, bytes) else value
        value = None if index is None else self.raw(index)
        if isinstance(value, Scaled) and isinstance(value.integers, np.ndarray):
            value = (value.integers.astype(np.float32) - value.zero_point) * value.scale
        if value is not None and not isinstance(value, np.ndarray | np.generic):
            raise UnsupportedError(f"its {name} is computed from the input, and must be a constant")
        return default if value is None or not value.size else value.tolist()

    def as_tensor(self, value: Any, name: str) -> Any:
        """A constant becomes a buffer on the first run, which is not traced."""
        if isinstance(value, Scaled):
            integers = self.as_tensor(value.integers, name)
            limits = torch.iinfo(integers.dtype).min, torch.iinfo(integers.dtype).max, integers.dtype
            if value.scale.size == 1:
                scaling = float(value.scale.item()), int(value.zero_point.item())
                return _QUANTISED.dequantize_per_tensor.default(integers, *scaling, *limits)
            scales = self.as_tensor(value.scale, f"{name}_scale")
            zeros = self.as_tensor(value.zero_point.astype(np.int32), f"{name}_zero")
            return _QUANTISED.dequantize_per_channel.default(integers, scales, zeros, value.axis, *limits)
        if not isinstance(value, np.ndarray):
            return value
        if not hasattr(self, name):
            fits = value.dtype == np.int64 and np.array_equal(value, value.astype(np.int32))
            self.register_buffer(
                name, torch.from_numpy(np.array(value, np.int32 if fits else None, order="C"))
            )
        return getattr(self, name)

    def _quantised(self) -> Any:
        scale, zero_point = _scaling(self._given, np.uint8)
        if scale.size > 1 or zero_point.dtype not in (np.int8, np.int16):
            raise UnsupportedError("activations must have one scale, and 8 or 16 bits")
        value = self.raw(0)
        if isinstance(value, Scaled) and value.scale.size == 1:
            same = value.scale == scale and value.zero_point == zero_point
            if same and value.zero_point.dtype == zero_point.dtype:
                return value.integers
        return _quantise(self.tensor(0), scale, zero_point)


class Graph(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, example: list[Any], entry: str) -> None:
        super().__init__()
        graph = model.graph
        self._opsets = {one.domain: one.version for one in model.opset_import}
        self._constants: dict[str, Any] = {
            one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer
        }
        self._takes = [one.name for one in graph.input if one.name not in self._constants]
        self._gives = [one.name for one in graph.output]
        self._used = {*self._gives, *(name for proto in _needed(graph) for name in proto.input if name)}
        self._steps: list[Node] = []
        self._has_float_activations = has_only_integer_weights(graph)
        values: dict[str, Any] = dict(zip(self._takes, example, strict=True))
        for proto in _needed(graph):
            label = proto.name or proto.output[0]
            try:
                self._add(proto, label, values)
            except (UnsupportedError, RuntimeError, ValueError, IndexError, TypeError) as error:
                reason = str(error).strip().splitlines()[0][:300]
                raise _refusal(entry, [f"{proto.op_type} at {label}: {reason}"]) from error
            except KeyError as error:
                raise _refusal(entry, _unknown(graph, self._constants, proto)) from error

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = dict(zip(self._takes, inputs, strict=True))
        for step in self._steps:
            self._run(step, values)
        last = self._steps[-1]
        return tuple(
            last.as_tensor(self._value(name, values), f"output_{n}") for n, name in enumerate(self._gives)
        )

    def _value(self, name: str, values: dict[str, Any]) -> Any:
        return values[name] if name in values else self._constants.get(name)

    def _run(self, step: Node, values: dict[str, Any]) -> None:
        given = [self._value(name, values) for name in step.takes]
        results = [_dequantised(step, given)] if step.kind == "DequantizeLinear" else step(*given)
        values.update(zip(step.gives, results, strict=False))

    def _add(self, proto: Any, label: str, values: dict[str, Any]) -> None:
        step = Node(proto, self._opsets.get("") or self._opsets["ai.onnx"])
        known = {name: self._constants.get(name) for name in proto.input if name}
        if proto.op_type in ("Shape", "Size"):
            known = {name: np.broadcast_to(np.float32(0), self._value(name, values).shape) for name in known}
        is_constant = all(isinstance(value, np.ndarray) for value in known.values())
        if is_constant and proto.op_type == "DequantizeLinear":
            scaled = _dequantised(step, [known.get(name) for name in proto.input])
            self._constants[proto.output[0]] = scaled.real() if self._has_float_activations else scaled
        elif is_constant and not proto.domain and not re.match("Random|If|Loop|Scan", proto.op_type):
            results = ReferenceEvaluator(proto, opsets=self._opsets).run(None, known)
            self._constants.update(zip(proto.output, map(np.asarray, results), strict=False))
        else:
            if not _is_known(proto):
                raise KeyError(proto.op_type)
            name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[-100:] or proto.op_type
            while hasattr(self, name):
                name += "_"
            self.add_module(name, step)
            self._steps.append(step)
            self._run(step, values)
            if self._used.intersection(step.gives) - values.keys():
                raise UnsupportedError("only its first output can be used")


def has_only_integer_weights(graph: Any) -> bool:
    """Whether it is quantised only to make its file smaller, and so computes in float."""
    weights = {one.name for one in graph.initializer}
    scaling = [proto for proto in graph.node if proto.op_type in ("QuantizeLinear", "DequantizeLinear")]
    return bool(scaling) and all(
        proto.op_type == "DequantizeLinear" and proto.input[0] in weights for proto in scaling
    )


def _is_known(proto: Any) -> bool:
    if proto.op_type in ("QuantizeLinear", "DequantizeLinear", "Identity", "Dropout"):
        return True
    return proto.domain in ("", "ai.onnx") and proto.op_type in OPERATORS


def _needed(graph: Any) -> list[Any]:
    wanted, nodes = {one.name for one in graph.output}, []
    for proto in reversed(graph.node):
        if wanted.intersection(proto.output):
            wanted.update(filter(None, proto.input))
            nodes.append(proto)
    return nodes[::-1]


def _unknown(graph: Any, constants: dict[str, Any], first: Any) -> list[str]:
    """The node that stopped it, and all the later ones that would."""
    fixed, nodes = set(constants) | {""}, [first]
    for proto in _needed(graph):
        if proto.op_type in ("Shape", "Size") or fixed.issuperset(proto.input):
            fixed.update(proto.output)
        elif not _is_known(proto) and proto.output != first.output:
            nodes.append(proto)
    counts = Counter(proto.op_type for proto in nodes)
    firsts = {proto.op_type: proto.name or proto.output[0] for proto in reversed(nodes)}
    return [f"{kind} at {firsts[kind]}{f', {n} times' if n > 1 else ''}" for kind, n in counts.items()][
        :_MAX_NAMED
    ]


def _refusal(entry: str, named: list[str]) -> RefusalError:
    cure = "Replace them, or cut them off with onnx.utils.extract_model."
    if any(re.match("QLinear|QGemm|DynamicQuantize|(Conv|MatMul)Integer", line) for line in named):
        cure = "Quantise it statically in the QDQ format, or submit the float model with --precision int8."
    lines = [f"{entry} has operators that nxlab cannot lower:", *(f"  {line}" for line in named), cure]
    return RefusalError("workload", "unsupported-operator", "\n".join(lines))


def _signed(integers: Any) -> Any:
    if not isinstance(integers, np.ndarray) or integers.dtype.kind != "u":
        return integers
    return np.asarray(integers.astype(np.int32) - 2 ** (8 * integers.itemsize - 1), f"i{integers.itemsize}")


def _scaling(given: list[Any], usual: Any) -> tuple[Array, Array]:
    scale, zero_point = given[1], given[2] if given[2:] else None
    if not isinstance(scale, np.ndarray) or scale.ndim > 1:
        raise UnsupportedError("its scale must be a constant, for the tensor or for each channel")
    return scale, _signed(np.zeros(scale.shape, usual) if zero_point is None else zero_point)


def _dequantised(step: Node, given: list[Any]) -> Scaled:
    integers = given[0]
    if integers.dtype == torch.uint8:
        raise UnsupportedError("it reads a uint8 input. Make the model's inputs float or int8")
    # A tensor that came with no zero point was uint8, which is QuantizeLinear's default.
    scale, zero_point = _scaling(given, integers.dtype if isinstance(integers, np.ndarray) else np.uint8)
    if isinstance(integers, np.ndarray) and integers.dtype.kind not in "iu":
        raise UnsupportedError(f"its weights are {integers.dtype}, and must be 8-bit integers")
    return Scaled(
        _signed(integers), scale, zero_point, step.setting("axis", default=1) % max(integers.ndim, 1)
    )


def _quantise(tensor: Any, scale: Array, zero_point: Array) -> Any:
    dtype = getattr(torch, zero_point.dtype.name)
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return _QUANTISED.quantize_per_tensor.default(
        tensor, float(scale.item()), int(zero_point.item()), *limits, dtype
    )
