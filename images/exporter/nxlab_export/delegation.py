"""Requires that one VGF is the whole model, and reads how the model's tensors map to the VGF's.

The VGF's order, layout and type are each free to differ from the model's, and the VGF records none of that.
The lowered graph does: in the delegate call, and the conversions on either side of it.
"""

import builtins
import operator
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nxlab_export.answer import Array, Tensor
from nxlab_export.failures import RefusalError
from nxlab_export.locations import place

_QUANTISERS = ("quantized_decomposed.quantize_per_tensor", "quantized_decomposed.dequantize_per_tensor")
_COPIES = ("dim_order_ops._to_dim_order_copy", "dim_order_ops._clone_dim_order", "aten._to_copy")
LAYOUTS = {(0, 1, 2, 3): "NCHW", (0, 2, 3, 1): "NHWC"}
_MAX_NAMED = 12


@dataclass(frozen=True)
class Port:
    """One input or output of the VGF."""

    tensor: Tensor
    dtype: Any
    order: tuple[int, ...]
    limits: tuple[int, int] | None  # where the model's tensor is float and the VGF's is quantised

    @property
    def quantised_range(self) -> tuple[float, float] | None:
        """Returns what the model's own tensor may hold, where the VGF's has a scale."""
        scale, zero_point = self.tensor.scale, self.tensor.zero_point or 0
        if scale is None:
            return None
        if self.limits is None:
            return torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max
        return (self.limits[0] - zero_point) * scale, (self.limits[1] - zero_point) * scale

    def arranged(self, value: Any) -> Any:
        return value.detach().permute(self.order).contiguous()

    def stored(self, value: Any) -> Array:
        """The model's tensor as the VGF holds it."""
        if self.limits:
            value = torch.ops.quantized_decomposed.quantize_per_tensor(
                value.float(), self.tensor.scale, self.tensor.zero_point, *self.limits, self.dtype
            )
        return np.asarray(self.arranged(value).to(self.dtype).numpy())


def ports(lowered: Any, traced: Any, entry: str) -> tuple[list[Port], list[Port]]:
    """In the VGF's order. `traced` is the program before it was lowered."""
    call = _only_delegate(lowered, entry)
    takes, gives = user_inputs(lowered), user_outputs(lowered)
    if lowered.graph_signature.buffers_to_mutate or lowered.graph_signature.user_inputs_to_mutate:
        raise _unfit(
            f"{entry} writes to its input or a buffer. Work on a clone(), and pass state in and out."
        )

    inputs: list[Port] = []
    for index, argument in enumerate(call.args[1:]):
        origin, quantiser = _origin(argument)
        if origin not in takes:
            raise _unfit(f"{entry}: the graph needs {origin.name}, which is not an input of the model.")
        position = takes.index(origin)
        # One input may enter twice, quantised in two ways.
        twice = any(port.tensor.position == position for port in inputs)
        uid = f"input_{position}_{index}" if twice else f"input_{position}"
        tensor = Tensor(position, input_name(traced, position), index, uid)
        inputs.append(port_of(tensor, argument, quantiser, list(user_inputs(traced)[position].users)))

    outputs: dict[int, Port] = {}
    for position, result in enumerate(gives):
        if not isinstance(result, torch.fx.Node):
            continue
        item, quantiser = _origin(result)
        if item.target is not operator.getitem:
            raise _unfit(f"{entry}: output {position} is an input or a constant. Remove it from the result.")
        tensor = Tensor(position, output_name(traced, position), item.args[1], f"output_{position}")
        outputs.setdefault(item.args[1], port_of(tensor, item, quantiser, [user_outputs(traced)[position]]))
    return inputs, [outputs[index] for index in sorted(outputs)]


def refuse_writes(program: Any, entry: str) -> None:
    """A VGF neither changes its inputs nor keeps anything between runs."""
    takes, buffers = user_inputs(program), program.graph_signature.inputs_to_buffers
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if not (schema and schema.is_mutable and schema.arguments[0].is_write):
            continue
        target = node.args[0]
        while isinstance(target, torch.fx.Node) and _is_alias(target):
            target = target.args[0]
        where = f"{node.target} at {place(node) or node.name}"
        if target in takes:
            name = input_name(program, takes.index(target))
            cure = "Use inplace=False or the operator without an underscore, or work on a clone()."
            raise _unfit(f"{entry} writes to its input `{name}`, with {where}. {cure}")
        if buffer := buffers.get(getattr(target, "name", "")):
            raise _unfit(
                f"{entry} writes to its buffer `{buffer}`, with {where}. Pass state in and return it instead."
            )


def _is_alias(node: Any) -> bool:
    """Whether it gives a view of its first argument. Those that may copy instead are left for the lowering."""
    schema = getattr(node.target, "_schema", None)
    may_copy = _name(node).startswith(("to.", "contiguous.", "reshape.", "flatten."))
    return bool(schema and schema.returns and schema.returns[0].alias_info) and not may_copy


def left_over(lowered: Any) -> list[Any]:
    """Finds the operators that no delegate took."""
    return [
        node
        for node in lowered.graph.nodes
        if node.op == "call_function"
        and _name(node) != "executorch_call_delegate"
        and node.target is not operator.getitem
        and not _is_conversion(node)
    ]


def _only_delegate(lowered: Any, entry: str) -> Any:
    calls = [node for node in lowered.graph.nodes if _name(node) == "executorch_call_delegate"]
    left = left_over(lowered)
    if len(calls) == 1 and not left:
        return calls[0]
    counts = Counter((_name(node), place(node)) for node in left)
    named = [
        f"  {name}{f' at {where}' if where else ''}{f', {count} times' if count > 1 else ''}"
        for (name, where), count in counts.items()
    ]
    if len(named) > _MAX_NAMED:
        others = sorted({name for name, _ in list(counts)[_MAX_NAMED:]})
        named[_MAX_NAMED:] = [f"  and more of: {', '.join(others)}"]
    if calls:
        code, problem = "partial-delegation", f"is only partly delegated, in {len(calls)} VGF(s)"
    else:
        code, problem = "no-delegation", "has nothing that the VGF backend takes"
    if not named:
        raise RefusalError("workload", code, f"{entry} {problem}. Its graph is in graph.txt.")
    cure = "Replace them, or move them out of the model. The graph is in graph.txt."
    own = [
        node for node in left if not _name(node).startswith("quantized_decomposed.")
    ]  # zero points are int64
    values = [value for node in own for near in (node, *node.all_input_nodes) for value in _values(near)]
    if any(_name(node).startswith(("aten.argmax", "aten.argmin")) for node in left):
        cure = f"TOSA has no int64, so use int32: write argmax(dim).to(torch.int32), with no keepdim. {cure}"
    elif wide := {torch.int64, torch.float64} & {value.dtype for value in values}:
        use = "float32 for float64" if torch.float64 in wide else "int32 for int64"
        cure = f"TOSA has no 64-bit numbers: use {use}, in the example inputs too. {cure}"
    elif any(value.dtype == torch.uint8 for value in values):
        cure = (
            f"The backend has no uint8: let the model take and give float32, and convert outside it. {cure}"
        )
    lines = [f"{entry} {problem}, so no VGF is the whole model. Left on the CPU:", *named, cure]
    raise RefusalError("workload", code, "\n".join(lines), [line.strip() for line in named])


def _values(node: Any) -> list[Any]:
    """Not those of several results, such as a sort's indexes, which are seldom what is wanted."""
    return [value] if isinstance(value := node.meta.get("val"), torch.Tensor) else []


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", ""))


def _is_conversion(node: Any) -> bool:
    """Quantising, or a copy that changes only the layout or an integer's width: nxlab does these itself."""
    if _name(node).startswith(_COPIES):
        types = {node.meta["val"].dtype, node.args[0].meta["val"].dtype}
        return len(types) == 1 or types == {torch.int32, torch.int64}
    return _name(node).startswith(_QUANTISERS) and isinstance(node.args[1], float)


def _origin(node: Any) -> tuple[Any, Any]:
    """What a value was before its conversions, and the quantise or dequantise among them."""
    quantisers = []
    while node.op == "call_function" and _is_conversion(node):
        quantisers += [node] if _name(node).startswith(_QUANTISERS) else []
        node = node.args[0]
    if len({quantiser.args[1:] for quantiser in quantisers}) > 1:
        raise _unfit(f"{node.name} is quantised anew outside the VGF, so the VGF is not the whole model.")
    return node, quantisers[0] if quantisers else None


def port_of(tensor: Tensor, node: Any, quantiser: Any, neighbours: list[Any]) -> Port:
    value = node.meta["val"]
    if value.dtype == torch.bfloat16:
        raise _unfit(f"{tensor.name} is bfloat16, which a .npy file cannot hold. Use float32 or float16.")
    order = tuple(value.dim_order())
    tensor.layout = LAYOUTS.get(order)
    # A model that itself takes or gives integers has its scale on the operator beside them.
    known = quantiser or next((near for near in neighbours if str(near.target).startswith(_QUANTISERS)), None)
    if known and isinstance(known.args[1], float) and not value.dtype.is_floating_point:
        tensor.scale, tensor.zero_point = float(known.args[1]), int(known.args[2])
    return Port(tensor, value.dtype, order, (quantiser.args[3], quantiser.args[4]) if quantiser else None)


def user_inputs(program: Any) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [node for node, spec in zip(nodes, specs, strict=True) if spec.kind.name == "USER_INPUT"]


def user_outputs(program: Any) -> list[Any]:
    nodes = program.graph.output_node().args[0]
    specs = program.graph_signature.output_specs
    return [node for node, spec in zip(nodes, specs, strict=True) if spec.kind.name == "USER_OUTPUT"]


def input_name(program: Any, position: int) -> str:
    """Its node's name, less the suffix that keeps an argument such as `input` apart from Python's own."""
    name = str(user_inputs(program)[position].name)
    return name.removesuffix("_1") if hasattr(builtins, name.removesuffix("_1")) else name


def output_name(program: Any, position: int) -> str:
    """Its place in what `forward` returns: `output`, `output[1]` or `output['mask']`."""
    from torch.utils import _pytree as pytree

    spec = program.call_spec.out_spec
    try:
        paths, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(list(range(spec.num_leaves)), spec))
    except (
        ValueError,
        TypeError,
        AttributeError,
    ):  # a library's own class, such as transformers' ModelOutput
        is_keyed = isinstance(spec.context, list) and len(spec.context) == spec.num_leaves
        return f"output[{spec.context[position] if is_keyed else position!r}]"
    return f"output{pytree.keystr(paths[position][0])}"


def _unfit(message: str) -> RefusalError:
    return RefusalError("workload", "unsupported-boundary", message)
