"""One ONNX node, as its translation sees it.

A node notes what its translation reads. An attribute or an input that was not read refuses the node, unless the
attribute has the specification's default. So nothing in a file can be ignored by oversight.
"""

import importlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import onnx
import torch

from nxlab_export.answer import Array

importlib.import_module("torch.ao.quantization.fx._decomposed")
_QUANTISED = torch.ops.quantized_decomposed

T = TypeVar("T")
Operator = Callable[["Node"], Any]


class UnsupportedError(Exception):
    """Its text follows the node's name in a refusal."""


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
        """Gives the values of a constant."""
        along = [-1 if axis == self.axis else 1 for axis in range(self.integers.ndim)]
        steps = self.integers.astype(np.int64) - self.zero_point.reshape(along)
        return np.asarray(steps * self.scale.reshape(along), self.scale.dtype)

    def holding(self, tensor: Any) -> "Scaled":
        """Gives other values the same scale."""
        return replace(self, integers=quantise(tensor, self.scale, self.zero_point))


class Node(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, proto: Any, operator: Operator, opset: int, saved_opset: int, used: Collection[str]
    ) -> None:
        super().__init__()
        self.kind, self.saved_opset, self._operator = proto.op_type, saved_opset, operator
        self.takes = list(proto.input)
        self.gives = [name if name in used else "" for name in proto.output]
        self.is_unsigned = False  # whether ONNX's type of its first input is, though PyTorch's is not
        self.feeds_batch_norm = False
        self.is_dense_resize = False
        # ONNX Runtime has some operators at opsets from before ONNX did, or in a domain of its own.
        is_early = proto.domain or not onnx.defs.has(proto.op_type, opset)
        schema = onnx.defs.get_schema(proto.op_type, *([] if is_early else [opset]))
        defaults = [one.default_value for one in schema.attributes.values() if one.default_value.name]
        self._defaults, self._attributes = _values(defaults), _values(proto.attribute)
        self._input_names = [one.name for one in schema.inputs]
        self._given: list[Any] = []
        self._read: set[int | str] = set()

    def forward(self, *given: Any) -> list[Any]:
        self._given, self._read = list(given), set()
        try:
            results = self._operator(self)
            self._require_all_read()
        finally:
            self._given = []
        results = list(results) if isinstance(results, tuple | list) else [results]
        if any(self.gives[len(results) :]):
            raise UnsupportedError("only its first output can be used")
        return results

    def raw(self, index: int) -> Any:
        self._read.add(index)
        return self._given[index] if index < len(self._given) else None

    def shape(self, index: int = 0) -> tuple[int, ...]:
        return tuple(self.raw(index).shape)

    def tensor(self, index: int) -> Any:
        return self.as_tensor(self.raw(index), f"input_{index}")

    def tensors(self) -> list[Any]:
        return [self.tensor(index) for index in range(len(self._given))]

    def is_quantised(self, index: int) -> bool:
        return isinstance(self.raw(index), Scaled)

    def is_constant(self, index: int) -> bool:
        value = self.raw(index)
        return isinstance(value.integers if isinstance(value, Scaled) else value, np.ndarray)

    def constant(self, index: int) -> Array | None:
        """Gives an input that must be known beforehand, or None if it is left out."""
        if (value := self.raw(index)) is None:
            return None
        if not self.is_constant(index):
            raise UnsupportedError(
                f"its {self._input_name(index)} is computed from the input, and must be a constant"
            )
        return value.real() if isinstance(value, Scaled) else np.asarray(value)

    def setting(self, name: str, index: int | None = None, default: Any = None) -> Any:
        """Gives an attribute, or the constant input that other opsets have in its place, or else its default."""
        self._read.add(name)
        if name in self._attributes:
            return self._attributes[name]
        value = None if index is None else self.constant(index)
        return self._defaults.get(name, default) if value is None or not value.size else value.tolist()

    def choice(self, name: str, meanings: Mapping[Any, T]) -> T:
        """Gives the meaning of an attribute's value, and refuses a value that has none."""
        if (value := self.setting(name)) not in meanings:
            raise UnsupportedError(f"its {name} is {value}, and must be {' or '.join(map(str, meanings))}")
        return meanings[value]

    def needs_no(self, *unneeded: int | str) -> None:
        """Declares attributes and inputs that cannot change the result."""
        self._read.update(unneeded)

    def bias(self) -> Any:
        """Gives the third input. An integer layer needs integers here, which some quantisers leave for later."""
        x, weight, bias = self.raw(0), self.raw(1), self.raw(2)
        if isinstance(x, Scaled) and isinstance(weight, Scaled) and isinstance(bias, np.ndarray):
            scale = x.scale * weight.scale
            if bias.ndim == 1 and scale.size in (1, bias.size):
                bias = Scaled(
                    np.round(bias / scale).astype(np.int32), scale, np.zeros(scale.shape, np.int32), 0
                )
        return self.as_tensor(bias, "input_2")

    def moved(self, *moves: Callable[[Any], Any], index: int = 0) -> Any:
        """Gives an input after steps that only move values, each of which keeps its scale."""
        tensor = self.tensor(index)
        for move in moves:
            tensor = self.kept(move(tensor), index)
        return tensor

    def kept(self, tensor: Any, index: int = 0) -> Any:
        """Gives a tensor the scale of an input, if that has one."""
        value = self.raw(index)
        is_scaled = isinstance(value, Scaled) and value.scale.size == 1
        return self.as_tensor(value.holding(tensor), "") if is_scaled else tensor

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
            held = np.int32 if fits else np.float32 if value.dtype.kind == "u" else None
            tensor = torch.from_numpy(np.array(value, held, order="C"))
            if self.feeds_batch_norm and tensor.is_floating_point():  # PT2E folds that only into parameters
                self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
            else:
                self.register_buffer(name, tensor)
        return getattr(self, name)

    def like(self, tensor: Any, values: Array, name: str) -> Any:
        """Makes a constant of a tensor's type."""
        return self.as_tensor(np.asarray(values, str(tensor.dtype).removeprefix("torch.")), name)

    def _input_name(self, index: int) -> str:
        return str(self._input_names[min(index, len(self._input_names) - 1)])

    def _require_all_read(self) -> None:
        for name, value in self._attributes.items():
            if name not in self._read and value != self._defaults.get(name):
                raise UnsupportedError(f"its attribute {name} is {value}, which nxlab does not follow")
        for index, value in enumerate(self._given):
            if index not in self._read and value is not None:
                raise UnsupportedError(f"nxlab does not follow its input {self._input_name(index)}")


def quantise(tensor: Any, scale: Array, zero_point: Array) -> Any:
    dtype = getattr(torch, zero_point.dtype.name)
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return _QUANTISED.quantize_per_tensor.default(
        tensor, float(scale.item()), int(zero_point.item()), *limits, dtype
    )


def _values(attributes: Any) -> dict[str, Any]:
    values = {one.name: onnx.helper.get_attribute_value(one) for one in attributes}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
