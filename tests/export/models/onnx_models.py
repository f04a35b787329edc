"""Writes small ONNX models, as PyTorch's exporter and ONNX Runtime's quantiser make them: `onnx_models.py FOLDER`.

It also translates models that between them use most operators, and records how far each is from ONNX Runtime.
"""

import json
import os
import sys
import types

import numpy as np
import onnx
import onnxruntime
import torch
from nxlab_export.onnx_graph import Graph
from onnx import helper
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

os.chdir(sys.argv[1])
torch.manual_seed(0)
random = np.random.default_rng(0)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.mix, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 1), nn.Linear(4, 5)

    def forward(self, x):
        x = functional.max_pool2d(torch.relu(self.stem(x)), 2)
        return self.head(functional.adaptive_avg_pool2d(x + self.mix(x), 1).view(x.size(0), -1))


class Layers(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.up = function, nn.Linear(8, 8), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)
        self.norms = nn.Sequential(nn.BatchNorm2d(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.LayerNorm(8))

    def forward(self, x):
        return self.function(self, x)


def save(module, example, name, opset=17, **options):
    torch.onnx.export(
        module.eval(), (example,), name, dynamo=False, opset_version=opset, input_names=["frame"], **options
    )


def gap(name, example):
    (right,) = onnxruntime.InferenceSession(name).run(None, {"frame": example.numpy()})
    with torch.no_grad():
        program = torch.export.export(Graph(onnx.load(name), [example.numpy()], name), (example,))
        (got,) = program.module()(example)
    assert got.shape == right.shape, name
    return float(np.abs(got.numpy() - right).max())


def single(kind, *constants, **attributes):
    """An operator with settings that PyTorch's exporter never writes, but TensorFlow's does."""
    weights = [onnx.numpy_helper.from_array(one, f"c{n}") for n, one in enumerate(constants)]
    node = helper.make_node(kind, ["frame", *(one.name for one in weights)], ["y"], "only", **attributes)
    takes = helper.make_tensor_value_info("frame", onnx.TensorProto.FLOAT, [1, 4, 8, 8])
    gives = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "g", [takes], [gives], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


open_axes = {"frame": {0: "batch", 2: "height", 3: "width"}}
save(Classifier(), torch.rand(1, 3, 8, 8), "open.onnx", dynamic_axes=open_axes, output_names=["classes"])
frames = iter({"frame": random.random((1, 3, 8, 8), np.float32)} for _ in range(8))
reader = types.SimpleNamespace(get_next=lambda: next(frames, None))
quantization.quantize_static(
    "open.onnx", "qdq.onnx", reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
)
onnx.save(
    onnx.load("open.onnx"), "split.onnx", save_as_external_data=True, location="w.data", size_threshold=64
)

FUNCTIONS = {
    "norms": lambda self, x: self.up(self.norms(x)),
    "attention": lambda self, x: functional.gelu((self.linear(x) @ x.transpose(2, 3) / 4).softmax(-1))[:, 1],
    "resizing": lambda self, x: functional.pixel_shuffle(
        functional.interpolate(x, scale_factor=2, mode="bilinear") + functional.interpolate(x, size=(16, 16)),
        2,
    ),
    "pieces": lambda self, x: functional.pad(
        torch.cat(x.split([1, 3], 1)[::-1], 1)[..., 1::2], (1, 2), value=3
    ),
    "activations": lambda self, x: (
        functional.hardswish(x)
        + functional.hardsigmoid(x) * functional.leaky_relu(x)
        - functional.elu(x).clamp(-0.5, 1)
    ),
    "reducing": lambda self, x: (
        functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False).amax(1).mean(-1) ** 2 + x.sum((1, 2, 3))
    ),
}
example, gaps = torch.randn(1, 4, 8, 8), {}
for opset in (13, 20):
    for name, function in FUNCTIONS.items():
        save(Layers(function), example, "one.onnx", opset)
        gaps[f"{name} in opset {opset}"] = gap("one.onnx", example)
kernel = random.normal(size=(2, 4, 3, 3)).astype(np.float32)
for model in (
    single("Conv", kernel, auto_pad="SAME_UPPER", strides=[2, 2]),
    single("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
    single("DepthToSpace", blocksize=2),
    single("SpaceToDepth", blocksize=2),
):
    onnx.save(model, "one.onnx")
    gaps[model.graph.node[0].op_type] = gap("one.onnx", example)
model = single("Conv", (kernel * 30 + 128).astype(np.uint8), np.float32([0.1, 0.2]), np.uint8([128, 120]))
model.graph.node[0].input[:] = "frame", "weights"
model.graph.node.insert(0, helper.make_node("DequantizeLinear", ["c0", "c1", "c2"], ["weights"], axis=0))
onnx.save(model, "packed.onnx")
with open("gaps.json", "w") as stream:
    json.dump(gaps, stream)
