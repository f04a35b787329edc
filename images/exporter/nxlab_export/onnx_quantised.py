"""Fits a QDQ model to Arm's backend, which takes as integer only the operators that are marked so.

An operator is marked if all that it takes and gives is quantised, and the backend has it in one piece. Others,
such as softmax, would need scales for their inner steps, which the model does not have: they stay float.
"""

from typing import Any

import torch

from nxlab_export.locations import kind_of
from nxlab_export.torch_inputs import Inputs

_QUANTISED = torch.ops.quantized_decomposed
_WEIGHTED = {"conv1d", "conv2d", "conv_transpose2d", "linear"}
_ACTIVATIONS = {"relu", "hardtanh", "clamp"}
# The backend gives each of these one scale. The first kind gives the same whichever side is rescaled.
_PICKING = {*_ACTIVATIONS, "cat", "maximum", "minimum", "amax", "amin", "pad", "upsample_nearest2d"}
_MIXING = {"avg_pool2d", "upsample_bilinear2d"}
_MOVING = {"expand", "max_pool2d", "permute", "pixel_shuffle", "repeat", "reshape", "select", "slice", "view"}
_RESCALING = {"add", "sub", "mul", "bmm", "abs", "neg"}
_TABLES = {"elu", "erf", "exp", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "log", "sigmoid", "tanh"}
_WHOLE = _WEIGHTED | _PICKING | _MIXING | _MOVING | _RESCALING | _TABLES


def fitted(program: Any, example: Inputs) -> Any:
    from executorch.backends.arm.common.annotation_meta import ArmAnnotationInfo

    module = program.module(check_guards=False)
    for node in list(module.graph.nodes):
        if kind_of(node) in _PICKING | _MIXING and _is_fed(node) and _is_rounded(node):
            _share_scale(node)
        elif kind_of(node) == "reshape" and kind_of(node.args[0]) == "bmm" and _is_rounded(node):
            with node.graph.inserting_before(node):
                node.replace_input_with(
                    node.args[0], _requantised(node.args[0], next(iter(node.users)).args[1:])
                )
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


def _is_fed(node: Any) -> bool:
    return all(kind_of(source).startswith("dequantize_") for source in node.all_input_nodes)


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
