"""Lowers grid_sample to the shader in warp.comp.

ExecuTorch's own shaders take int8 coordinates and clip an image to ±1, and the one for most shapes writes zeros.
"""

import base64
import functools
import json
import math
import operator
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from nxlab_export import programs
from nxlab_export.failures import RefusalError

_COMPILER = "arm-glslc"
_OPERATOR = "nxlab.grid_sample"
_GROUP = 8  # invocations along each side of a workgroup
_TYPES = {
    torch.int8: ("int8_t", "VK_FORMAT_R8_SINT"),
    torch.int16: ("int16_t", "VK_FORMAT_R16_SINT"),
    torch.float16: ("float16_t", "VK_FORMAT_R16_SFLOAT"),
    torch.float32: ("float", "VK_FORMAT_R32_SFLOAT"),
}
# A node has only its number here until it is serialised, since each of many passes would copy it byte by byte.
_PAYLOADS: list[dict[str, Any]] = []


def require_compiler() -> None:
    if not shutil.which(_COMPILER):
        raise RefusalError(
            "input",
            "wrong-toolchain",
            f"This toolchain has no {_COMPILER} to compile the shader of grid_sample. Use a"
            " bundled toolchain, or install Scenario Runner's glslc under that name.",
        )


@functools.cache
def install() -> None:
    from executorch.backends.arm._passes import ArmPass
    from executorch.backends.arm.operators.op_tosa_custom import CustomVisitor
    from executorch.backends.arm.tosa.dialect.ops.custom import register_fake_tosa
    from executorch.backends.arm.vgf import _passes as theirs
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import PassResult

    def rewrite(step: Any, module: Any) -> Any:
        warps = module.graph.find_nodes(op="call_function", target=ops.edge.aten.grid_sampler_2d.default)
        for node in warps:
            _replace(node, ops)
        if not warps:
            return PassResult(module, False)
        module.recompile()
        return PassResult(ArmPass.call(step, module).graph_module, True)

    def define(visitor: Any, node: Any, *rest: Any) -> None:
        if node.kwargs["operator_name"] == _OPERATOR:
            payload = _PAYLOADS[node.kwargs["implementation_attrs"][0]]
            node.update_kwarg("implementation_attrs", list(json.dumps(payload).encode()))
        serialise(visitor, node, *rest)

    serialise, CustomVisitor.define_node = CustomVisitor.define_node, define
    register_fake_tosa(_OPERATOR)(_result)
    # In the first of their three places, since until then the result has the wrong type.
    theirs.FuseGridSamplerFlowOffsetPass.call = rewrite
    for unwanted in (theirs.InsertGridSamplerGridDequantPass, theirs.RewriteGridSamplerToTosaCustomPass):
        unwanted.call = lambda _, module: PassResult(module, False)


def _result(inputs: list[Any], name: str, domain: str, attributes: list[int]) -> list[Any]:
    image, grid = inputs
    stored = _PAYLOADS[attributes[0]]["output_0_vkformat"]
    dtype = next(dtype for dtype, (_, vk_format) in _TYPES.items() if vk_format == stored)
    return [torch.empty((*grid.shape[:3], image.shape[3]), dtype=dtype, device=image.device)]


def _replace(node: Any, ops: Any) -> None:
    from executorch.backends.arm._passes.arm_pass_utils import create_node

    def add(target: Any, *args: Any, **keywords: Any) -> Any:
        return create_node(node.graph, target, args, keywords, from_node=node)

    _PAYLOADS.append(_payload(node))
    permute = ops.edge.aten.permute_copy.default
    with node.graph.inserting_before(node):
        shader = add(
            ops.backend.tosa.CUSTOM.default,
            [add(permute, node.args[0], [0, 2, 3, 1]), node.args[1]],
            operator_name=_OPERATOR,
            domain_name="com.arm.VulkanCustomShader",
            implementation_attrs=[len(_PAYLOADS) - 1],
        )
        result = add(permute, add(operator.getitem, shader, 0), [0, 3, 1, 2])
    result.meta = dict(node.meta)
    node.replace_all_uses_with(result)
    node.graph.erase_node(node)


def _payload(node: Any) -> dict[str, Any]:
    image, grid, mode, padding, align_corners = node.args
    _, channels, image_height, image_width = image.meta["val"].shape
    batch, height, width, _ = grid.meta["val"].shape
    numbers: dict[str, object] = {
        "MODE": mode,
        "PADDING": padding,
        "ALIGN_CORNERS": int(align_corners),
        "GROUP": _GROUP,
        "CHANNELS": channels,
        "IMAGE_HEIGHT": image_height,
        "IMAGE_WIDTH": image_width,
        "RESULT_HEIGHT": height,
        "RESULT_WIDTH": width,
    }
    payload: dict[str, Any] = {
        "entry_point": "main",
        "workgroup_sizes": [math.ceil(width / _GROUP), math.ceil(height / _GROUP), batch],  # read as counts
        "shader_language": "SPIR-V",
    }
    takes, gives = node.meta.get("input_qparams", {}), node.meta.get("output_qparams", {})
    # Where only one input is quantised, the backend leaves the conversions round the operator in place.
    steps = [takes[0], takes[1], next(iter(gives.values()), None)] if len(takes) == 2 else [None] * 3
    floats = torch.float16 if image.meta["val"].dtype == torch.float16 else torch.float32
    ports = [("IMAGE", "input_0"), ("GRID", "input_1"), ("RESULT", "output_0")]
    for binding, ((name, port), step) in enumerate(zip(ports, steps, strict=True)):
        numbers[f"{name}_TYPE"], vk_format = _TYPES[step.dtype if step else floats]
        numbers[f"{name}_SCALE"] = float(step.get_scale_per_tensor() if step else 1)
        numbers[f"{name}_ZERO_POINT"] = float(step.get_zp_per_tensor() if step else 0)
        if step:
            numbers |= {f"{name}_LEAST": float(step.qmin), f"{name}_MOST": float(step.qmax)}
        payload |= {
            f"{port}_type": "Tensor",
            f"{port}_vkformat": vk_format,
            f"{port}_vkdescriptortype": "VK_DESCRIPTOR_TYPE_TENSOR_ARM",
            f"{port}_binding": binding,
            f"{port}_descriptorset": 0,
        }
    return payload | {"shader_code": base64.b64encode(_compiled(numbers)).decode()}


def _compiled(numbers: dict[str, object]) -> bytes:
    head = "".join(f"#define {name} {value}\n" for name, value in numbers.items())
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "warp.comp"), Path(folder, "warp.spv")
        source.write_text(f"#version 460\n{head}{Path(__file__).with_name(source.name).read_text()}")
        programs.run(_COMPILER, "--input", source, "--output", binary)
        return binary.read_bytes()
