"""An ONNX graph as a PyTorch module that torch.export can trace.

Shapes are static, so all that depends only on shapes and weights is worked out once, by ONNX Runtime.
Each remaining node is a submodule with the node's name, which so names its layer in a result.

The backend has no int64 and no unsigned types. int64 becomes int32, and a quantised uint8 is shifted to int8.
Any other uint8 input is pixels: the module takes them as floats from 0 to 1, which is how images are read.
"""

import keyword
import math
import re
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch

from nxlab_export import onnx_file, onnx_quantised
from nxlab_export.answer import Array
from nxlab_export.failures import RefusalError
from nxlab_export.onnx_node import Node, Scaled, UnsupportedError
from nxlab_export.onnx_operators import MOVERS, OPERATORS

PEAK = 255
_MAX_NAMED = 12
_SCALING = ("QuantizeLinear", "DequantizeLinear")
_OF_SHAPE = ("Shape", "Size")
# Only these mean the same for an unsigned type as for what holds it. The first kind gives that type again.
_MOVING = {*MOVERS, "Identity"}
_PICKING = {*_MOVING, "Clip", "Concat", "Max", "Min", "Pad", "ReduceMax", "ReduceMin", "Resize", "Where"}
_READING = {"ArgMax", "ArgMin", "Cast", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


class Graph(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, example: list[Array], entry: str) -> None:
        """`example` has ONNX's types."""
        super().__init__()
        self._saved_opset, model = onnx_file.opset_of(model), onnx_file.upgraded(model, entry)
        self._opset, graph = onnx_file.opset_of(model), model.graph
        self._constants: dict[str, Any] = _weights(graph)
        self._takes = [one.name for one in graph.input if one.name not in self._constants]
        self._gives = [one.name for one in graph.output]
        waiting = deque(_needed(graph))
        self._used = {*self._gives, *(name for proto in waiting for name in onnx_file.reads(proto))}
        self._normalised = {proto.input[0] for proto in waiting if proto.op_type == "BatchNormalization"}
        self._steps: list[Node] = []
        self._has_float_activations = has_only_integer_weights(graph)
        self._unsigned = {
            name for name, one in zip(self._takes, example, strict=True) if one.dtype.kind == "u"
        }
        self.pixels = pixel_inputs(graph)
        values = self._entered(map(torch.from_numpy, self.held_inputs(example)))
        while waiting:
            proto = self._plainer(waiting.popleft(), values)
            label = proto.name or proto.output[0]
            try:
                if proto.op_type == "If" and proto.input[0] in self._constants:
                    waiting.extendleft(self._branch(proto)[::-1])
                elif not self._folded(proto, values):
                    if not _is_known(proto):
                        raise _refusal(entry, _unknown(proto, waiting, self._constants))
                    self._add(proto, label, values)
            except (RefusalError, MemoryError):
                raise
            except Exception as error:  # also PyTorch's and ONNX Runtime's own
                reason = str(error).strip().partition("\n")[0][:300]
                raise _refusal(entry, [f"{proto.op_type} at {label}: {reason}"]) from error

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = self._entered(inputs)
        for step in self._steps:
            self._run(step, values)
        outputs = []
        for position, name in enumerate(self._gives):
            tensor = self._steps[-1].as_tensor(self._value(name, values), f"output_{position}")
            is_pixels = name in self._unsigned and tensor.is_floating_point()
            outputs.append(tensor * (1 / PEAK) if is_pixels else tensor)
        return tuple(outputs)

    def held_inputs(self, inputs: list[Array]) -> list[Array]:
        """Turns ONNX's inputs into the module's."""
        return [
            held(one, np.dtype(np.float32) if name in self.pixels else None)
            for name, one in zip(self._takes, inputs, strict=True)
        ]

    def _entered(self, inputs: Iterable[Any]) -> dict[str, Any]:
        given = zip(self._takes, inputs, strict=True)
        return {name: one * PEAK if name in self.pixels else one for name, one in given}

    def _value(self, name: str, values: dict[str, Any]) -> Any:
        return values[name] if name in values else self._constants.get(name)

    def _node(self, proto: Any) -> Node:
        return Node(proto, OPERATORS[proto.op_type], self._opset, self._saved_opset, self._used)

    def _run(self, step: Node, values: dict[str, Any]) -> None:
        results = step(*(self._value(name, values) for name in step.takes))
        values.update((name, one) for name, one in zip(step.gives, results, strict=False) if name)

    def _branch(self, proto: Any) -> list[Any]:
        """Gives the nodes of an If whose condition is known, as where PyTorch squeezes an axis."""
        taken = "then_branch" if self._constants[proto.input[0]].item() else "else_branch"
        branch = onnx.helper.get_node_attr_value(proto, taken)
        self._constants |= _weights(branch)
        self._used |= {one.name for one in branch.output}
        pairs = zip(branch.output, proto.output, strict=True)
        ends = [onnx.helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs]
        return [*_needed(branch), *ends]

    def _plainer(self, proto: Any, values: dict[str, Any]) -> Any:
        """Makes a Cast of a CastLike, whose second input is there only for its type."""
        if proto.op_type != "CastLike":
            return proto
        like = self._value(proto.input[1], values)
        name = str((like.scale if isinstance(like, Scaled) else like).dtype).removeprefix("torch.")
        to = onnx.helper.np_dtype_to_tensor_dtype(
            np.dtype("u1" if proto.input[1] in self._unsigned else name)
        )
        cast = onnx.helper.make_node("Cast", proto.input[:1], proto.output, proto.name, to=to)
        cast.attribute.extend(proto.attribute)
        return cast

    def _folded(self, proto: Any, values: dict[str, Any]) -> bool:
        known = {name: self._constants.get(name) for name in onnx_file.reads(proto)}
        if proto.op_type in _OF_SHAPE:
            known = {name: np.zeros(self._value(name, values).shape, bool) for name in known}
        if not all(isinstance(value, np.ndarray) for value in known.values()):
            return False
        if proto.op_type == "DequantizeLinear":
            (scaled,) = self._node(proto)(*(known.get(name) for name in proto.input))
            results = [scaled.real() if self._has_float_activations else scaled]
        elif proto.domain not in ("", "ai.onnx") or re.match(
            "Random|Bernoulli|Multinomial|Loop|Scan", proto.op_type
        ):
            return False
        else:
            results = _computed(proto, known, self._opset)
        self._constants.update(zip(filter(None, proto.output), results, strict=True))
        return True

    def _add(self, proto: Any, label: str, values: dict[str, Any]) -> None:
        step = self._node(proto)
        computed = [values[name] for name in step.takes if name in values]
        if step.kind != "Concat" and not all(math.prod(one.shape) for one in computed):
            raise UnsupportedError("one of its inputs is empty")
        self._follow_unsigned(step, values)
        step.feeds_batch_norm = step.gives[0] in self._normalised
        name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[-100:] or proto.op_type
        while hasattr(self, name) or keyword.iskeyword(name):  # Keras names a layer `lambda`
            name += "_"
        self.add_module(name, step)
        self._steps.append(step)
        self._run(step, values)

    def _follow_unsigned(self, step: Node, values: dict[str, Any]) -> None:
        """Notes which values are unsigned in ONNX, and refuses what would differ in the type that holds them."""
        table = self._constants.get(step.takes[0])
        is_table = isinstance(table, np.ndarray) and table.dtype.kind == "u"
        step.is_unsigned, gives_unsigned = is_table or step.takes[0] in self._unsigned, False
        if (unsigned := [values[name] for name in step.takes if name in self._unsigned]) or is_table:
            is_shifted = any(one.dtype in (torch.int8, torch.int16) for one in unsigned)
            able = {*_MOVING, "Cast"} if is_shifted else _PICKING | _READING
            if step.kind not in {*able, "DequantizeLinear"}:
                raise UnsupportedError("it computes in an unsigned type. Cast its inputs to float first")
            gives_unsigned = step.is_unsigned if step.kind in _MOVING else step.kind in _PICKING
        if step.kind == "Cast":
            gives_unsigned = step.setting("to") == onnx.TensorProto.UINT8
        elif step.kind == "QuantizeLinear":
            zero_point = self._constants.get(step.takes[2]) if step.takes[2:] else None
            gives_unsigned = onnx_quantised.quantised_type(step, zero_point).kind == "u"
        self._unsigned.update(filter(None, step.gives) if gives_unsigned else ())


def held(array: Array, dtype: np.dtype[Any] | None) -> Array:
    """Turns one of ONNX's values into the module's, whose type is `dtype` if that is known."""
    if array.dtype.kind != "u":
        return array.astype(np.int32) if array.dtype == np.int64 else array
    if dtype == np.float32:
        return np.asarray(array / np.float32(PEAK), np.float32)
    return array.astype(np.int32) if dtype == np.int32 else np.asarray(onnx_quantised.signed(array))


def pixel_inputs(graph: Any) -> set[str]:
    """Names the uint8 inputs that the model does not dequantise."""
    quantised = {one.name for one in graph.initializer}
    for proto in reversed(graph.node):
        if proto.op_type == "DequantizeLinear" or (
            proto.op_type in _MOVING and quantised.intersection(proto.output)
        ):
            quantised.add(proto.input[0])
    is_bytes = (one.name for one in graph.input if one.type.tensor_type.elem_type == onnx.TensorProto.UINT8)
    return set(is_bytes) - quantised


def has_only_integer_weights(graph: Any) -> bool:
    """Says whether it is quantised only to make its file smaller, and so computes in float."""
    weights = {one.name for one in graph.initializer}
    scaling = [proto for proto in graph.node if proto.op_type in _SCALING]
    return bool(scaling) and all(
        proto.op_type == "DequantizeLinear" and proto.input[0] in weights for proto in scaling
    )


def _weights(graph: Any) -> dict[str, Array]:
    return {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}


def _computed(proto: Any, known: dict[str, Any], opset: int) -> list[Any]:
    if proto.op_type == "Constant" and proto.attribute[0].name == "value":  # there may be thousands
        return [onnx.numpy_helper.to_array(proto.attribute[0].t)]
    takes = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(one.dtype), one.shape)
        for name, one in known.items()
    ]
    gives = [onnx.helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    alone = onnx.helper.make_model_gen_version(
        onnx.helper.make_graph([proto], "constant", takes, gives),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
    )
    return list(onnx_file.session(alone.SerializeToString()).run(None, known))


def _is_known(proto: Any) -> bool:
    return proto.op_type in OPERATORS and (proto.domain in ("", "ai.onnx") or proto.op_type in _SCALING)


def _needed(graph: Any) -> list[Any]:
    wanted, nodes = {one.name for one in graph.output}, []
    for proto in reversed(graph.node):
        if wanted.intersection(proto.output):
            wanted.update(onnx_file.reads(proto))
            nodes.append(proto)
    return nodes[::-1]


def _unknown(first: Any, later: Iterable[Any], constants: dict[str, Any]) -> list[str]:
    """Names the node that stopped it, and all the later ones that would."""
    fixed, nodes = set(constants), [first]
    for proto in later:
        if proto.op_type in _OF_SHAPE or fixed.issuperset(onnx_file.reads(proto)):
            fixed.update(proto.output)
        elif not _is_known(proto) and proto.op_type != "CastLike":
            nodes += [] if proto.op_type == "If" and proto.input[0] in fixed else [proto]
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
