"""Makes the small VGFs in this folder. It needs ai-ml-sdk-model-converter 0.11.0.

heavier.vgf       the sharpen example's graph with two more layers that change no value: the same outputs
wrong.vgf         the same interface, and other outputs
dynamic.vgf       the example's graph for any height and width
two-segments.vgf  a graph, a shader that the scenario must supply (copy.comp), and a graph
mixed.vgf         float32, bool and scalar inputs and outputs
float.vgf         one float operator, so no work for NX
reshape.vgf       an int8 graph that only passes its input on
"""

import dataclasses
import json
import runpy
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
example = runpy.run_path(str(HERE.parents[2] / "examples/sharpen/generate.py"))
Layer, convert, to_mlir = example["Layer"], example["convert"], example["to_mlir"]
denoise, edges, mix = example["network"]()


def passing_on(name, inputs, outputs):
    weights = np.zeros((outputs, 3, 3, inputs), np.int64)
    weights[range(4), 1, 1, range(4)] = 2
    return Layer(name, weights, shift=1)


def two_segments():
    tensor = "tensor<1x8x8x4xi8>"
    shader = {"entry_point": "main", "is_vkshader": True, "workgroup_sizes": [8, 8, 4]}
    for binding, port in enumerate(("input_0", "output_0")):
        shader |= {
            f"{port}_binding": binding,
            f"{port}_descriptorset": 0,
            f"{port}_type": "TENSOR",
            f"{port}_vkdescriptortype": "VK_DESCRIPTOR_TYPE_TENSOR_ARM",
            f"{port}_vkformat": "VK_FORMAT_R8_SINT",
        }
    return f"""module {{ func.func @main(%x: {tensor}) -> {tensor} {{
    %a = tosa.clamp %x {{min_val = -100 : i8, max_val = 100 : i8}} : ({tensor}) -> {tensor} loc("first")
    %b = tosa.custom %a {{domain_name = "com.arm.VulkanCustomShader", operator_name = "copy",
        implementation_attrs = {json.dumps(json.dumps(shader))}}} : ({tensor}) -> {tensor}
    %c = tosa.clamp %b {{min_val = -50 : i8, max_val = 120 : i8}} : ({tensor}) -> {tensor} loc("last")
    return %c : {tensor} }} }}"""


MIXED = """module { func.func @main(%x: tensor<2x3xf32>, %b: tensor<3xi1>, %s: tensor<f32>)
        -> (tensor<2x3xf32>, tensor<3xi1>, tensor<f32>) {
    %a = tosa.add %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %n = tosa.logical_not %b : (tensor<3xi1>) -> tensor<3xi1>
    %t = tosa.abs %s : (tensor<f32>) -> tensor<f32>
    return %a, %n, %t : tensor<2x3xf32>, tensor<3xi1>, tensor<f32> } }"""

FLOAT = """module { func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %y = tosa.sigmoid %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return %y : tensor<2x3xf32> } }"""
RESHAPE = """module { func.func @main(%x: tensor<2x3xi8>) -> tensor<6xi8> {
    %s = tosa.const_shape {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
    %y = tosa.reshape %x, %s : (tensor<2x3xi8>, !tosa.shape<1>) -> tensor<6xi8>
    return %y : tensor<6xi8> } }"""

convert(
    to_mlir([denoise, edges, passing_on("widen", 4, 8), passing_on("narrow", 8, 4), mix]),
    HERE / "heavier.vgf",
)
convert(to_mlir([denoise, edges, dataclasses.replace(mix, shift=2)]), HERE / "wrong.vgf")
convert(to_mlir([denoise, edges, mix], "?"), HERE / "dynamic.vgf")
convert(two_segments(), HERE / "two-segments.vgf")
convert(MIXED, HERE / "mixed.vgf")
convert(FLOAT, HERE / "float.vgf")
convert(RESHAPE, HERE / "reshape.vgf")
