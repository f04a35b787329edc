"""Reads a QDQ model's scales, and fits it to Arm's backend, which takes as integer only what is marked so.

An operator is marked if all that it takes and gives is quantised, and the backend has it in one piece. Others,
such as softmax, would need scales for their inner steps, which the model does not have: they stay float.
"""

from typing import Any

import numpy as np
import onnx
import torch

from nxlab_export.answer import Array
from nxlab_export.locations import kind_of
from nxlab_export.onnx_node import Node, Scaled, UnsupportedError, quantise
from nxlab_export.torch_inputs import Inputs

_QUANTISED = torch.ops.quantized_decomposed
_WEIGHTED = {"conv1d", "conv2d", "conv_transpose2d", "linear"}
_ACTIVATIONS = {"relu", "hardtanh", "clamp"}
# The backend gives each of these one scale. The first kind gives the same whichever side is rescaled.
_PICKING = {*_ACTIVATIONS, "cat", "maximum", "minimum", "amax", "amin", "pad", "upsample_nearest2d"}
_MIXING = {"avg_pool2d", "upsample_bilinear2d"}
_MOVING = {"expand", "max_pool2d", "permute", "pixel_shuffle", "repeat", "reshape", "select", "slice", "view"}
_MOVING |= {"flip", "index_select"}
_RESCALING = {"add", "sub", "mul", "bmm", "abs", "neg"}
_TABLES = {"elu", "erf", "exp", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "log", "sigmoid", "tanh"}
_ARRANGED = {"bmm", "conv_transpose2d", "upsample_bilinear2d", "upsample_nearest2d"}
_WHOLE = _WEIGHTED | _PICKING | _MIXING | _MOVING | _RESCALING | _TABLES


def signed(integers: Any) -> Any:
    """Shifts an unsigned array into the signed type of its width, as TOSA has no other."""
    if not isinstance(integers, np.ndarray) or integers.dtype.kind != "u":
        return integers
    return np.asarray(integers.astype(np.int32) - 2 ** (8 * integers.itemsize - 1), f"i{integers.itemsize}")


def quantised_type(n: Node, zero_point: Array | None) -> np.dtype[Any]:
    """Gives the type that a QuantizeLinear has in ONNX."""
    stated = onnx.helper.tensor_dtype_to_np_dtype(n.setting("output_dtype") or onnx.TensorProto.UINT8)
    return np.dtype(stated) if zero_point is None else zero_point.dtype


def quantise_linear(n: Node) -> Any:
    scale, zero_point = _scaling(n, quantised_type(n, n.constant(2)))
    if scale.size > 1 or zero_point.dtype not in (np.int8, np.int16):
        raise UnsupportedError("activations must have one scale, not one along an axis, and 8 or 16 bits")
    n.needs_no("axis", "saturate")  # the second is for float8
    value = n.raw(0)
    if isinstance(value, Scaled) and value.scale.size == 1:
        same = value.scale == scale and value.zero_point == zero_point
        if same and value.zero_point.dtype == zero_point.dtype:
            return value.integers
    return quantise(n.tensor(0), scale, zero_point)


def dequantise_linear(n: Node) -> Scaled:
    integers = n.raw(0)
    dtype = np.dtype(f"{'u' * n.is_unsigned}{str(integers.dtype).removeprefix('torch.')}")
    if dtype.kind not in "iu" or dtype == np.uint32:
        raise UnsupportedError("it must read integers that are weights, inputs or a QuantizeLinear's")
    scale, zero_point = _scaling(n, dtype)
    own = onnx.helper.np_dtype_to_tensor_dtype(scale.dtype)
    n.choice("output_dtype", dict.fromkeys((None, 0, own)))
    if own != onnx.TensorProto.FLOAT and not n.is_constant(0):
        raise UnsupportedError(f"its x_scale is {scale.dtype}, and must be float32")
    return Scaled(signed(integers), scale, zero_point, n.setting("axis") % max(integers.ndim, 1))


def _scaling(n: Node, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    scale, zero_point = np.asarray(n.constant(1)), n.constant(2)
    if scale.ndim > 1 or n.setting("block_size"):
        raise UnsupportedError("it has a block_size, and must have one scale for the tensor or each channel")
    return scale, signed(np.zeros(scale.shape, dtype) if zero_point is None else zero_point)


def fitted(program: Any, example: Inputs) -> Any:
    from executorch.backends.arm.common.annotation_meta import ArmAnnotationInfo

    module = program.module(check_guards=False)
    for node in list(module.graph.nodes)[::-1]:
        if _ends_translation(node) and _is_rounded(node):
            with node.graph.inserting_before(node):
                scaling = next(iter(node.users)).args[1:]
                node.replace_input_with(node.args[0], _requantised(node.args[0], scaling))
    for node in list(module.graph.nodes):
        if kind_of(node) in _PICKING | _MIXING and _is_fed(node) and _is_rounded(node):
            _share_scale(node)
    module.recompile()
    program = example.trace(module)
    marked = set()
    for node in program.graph.nodes:
        if kind_of(node) in _WHOLE and _is_fed(node):
            after = next(iter(node.users), None)
            if _is_rounded(node):
                marked.add(node)
            elif kind_of(node) in _WEIGHTED and len(node.users) == 1 and kind_of(after) in _ACTIVATIONS:
                marked.update([node, after] if _is_rounded(after) else [])
    for node in (node for node in program.graph.nodes if node.op == "call_function"):
        if not kind_of(node).startswith(("quantize_", "dequantize_")):
            mark = {ArmAnnotationInfo.CUSTOM_META_KEY: {"quantized": node in marked}}
            node.meta["custom"] = {**node.meta.get("custom", {}), **mark}
    return program


def _ends_translation(node: Any) -> bool:
    """Says whether it only arranges a result that has no scale yet, as where a translation has several steps."""
    if kind_of(node) not in ("reshape", "slice", "permute"):
        return False
    return kind_of(node.args[0]) in _ARRANGED or _ends_translation(node.args[0])


def _is_fed(node: Any) -> bool:
    sources = node.args[:1] if kind_of(node) == "index_select" else node.all_input_nodes
    return all(kind_of(source).startswith("dequantize_") for source in sources)


def _is_rounded(node: Any) -> bool:
    return {kind_of(user) for user in node.users} == {"quantize_per_tensor"} and (
        len({user.args[1:] for user in node.users}) == 1
    )


def _share_scale(node: Any) -> None:
    given = next(iter(node.users)).args[1:]
    for source in [source for source in node.all_input_nodes if source.args[1:] != given]:
        if kind_of(node) in _PICKING:
            with node.graph.inserting_before(node):
                node.replace_input_with(source, _requantised(source, given))
        else:
            for user in list(node.users):
                with node.graph.inserting_before(user):
                    user.replace_input_with(node, _requantised(node, source.args[1:]))


def _requantised(node: Any, scaling: tuple[Any, ...]) -> Any:
    integers = node.graph.call_function(_QUANTISED.quantize_per_tensor.default, (node, *scaling))
    return node.graph.call_function(_QUANTISED.dequantize_per_tensor.default, (integers, *scaling))
