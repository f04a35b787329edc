"""Writes the model files that tests/support/cures.py names: `cure_files.py FOLDER`, in the onnx toolchain."""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from onnx import TensorProto, helper, numpy_helper

OUT = Path(sys.argv[1])
X = torch.rand(1, 2, 4, 4)


class Net(torch.nn.Module):
    def forward(self, x, gain=2):
        return x * gain


def lowered(name, method="forward", example=(X,)):
    (OUT / name).write_bytes(to_edge({method: torch.export.export(Net(), example)}).to_executorch().buffer)


program = torch.export.export(Net(), (X,))
torch.export.save(program, OUT / "plain.pt2")
program._example_inputs = None
torch.export.save(program, OUT / "bare.pt2")
lowered("plain.pte")
lowered("renamed.pte", "predict")
lowered("scalar.pte", example=(X, 2))
lowered("turned.pte", example=(X.transpose(2, 3),))


class Partly(torch.nn.Module):
    def forward(self, x):
        return (x * 2).argmin(1)


vgf = [VgfPartitioner(VgfCompileSpec("TOSA-1.0+FP"))]
partly = (
    to_edge_transform_and_lower(torch.export.export(Partly(), (X,)), partitioner=vgf).to_executorch().buffer
)
(OUT / "partly.pte").write_bytes(partly)
(OUT / "foreign.pte").write_bytes(partly.replace(b"VgfBackend", b"QnnBackend"))


def saved(name, nodes, shape=(1, 2, 4, 4), kind=TensorProto.FLOAT, opset=17, weights=(), **how):
    takes, gives = helper.make_tensor_value_info("x", kind, shape), helper.make_empty_tensor_value_info("y")
    held = [numpy_helper.from_array(np.asarray(values), key) for key, values in dict(weights).items()]
    graph = helper.make_graph(nodes, name, [takes], [gives], held)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), OUT / name, **how)


def node(kind, takes="x", gives="y", **attributes):
    return helper.make_node(kind, takes.split(), gives.split(), **attributes)


RELU, FLOAT = [node("Relu")], TensorProto.FLOAT
saved("plain.onnx", RELU)
saved("shapeless.onnx", RELU, None)
saved("open.onnx", RELU, (1, 2, "height", "width"))
saved("old.onnx", RELU, opset=6)
saved("tailed.onnx", [node("Relu", gives="kept"), node("NonZero", "kept")])
onnx.utils.extract_model(OUT / "tailed.onnx", OUT / "cut.onnx", ["x"], ["kept"])
saved("text.onnx", [node("Cast", to=FLOAT)], kind=TensorProto.STRING)
saved("bytes.onnx", [node("Cast", gives="real", to=FLOAT), node("Sigmoid", "real")], kind=TensorProto.UINT8)
saved("byte_sum.onnx", [node("Add", "x x")], kind=TensorProto.UINT8)
saved("integer_mean.onnx", [node("ReduceMean")], kind=TensorProto.INT32)
saved(
    "float_mean.onnx",
    [node("Cast", gives="real", to=FLOAT), node("ReduceMean", "real")],
    kind=TensorProto.INT32,
)
saved(
    "float_sum.onnx", [node("Cast", gives="real", to=FLOAT), node("Add", "real real")], kind=TensorProto.UINT8
)
for name, kind in (("unsigned.onnx", TensorProto.UINT16), ("signed.onnx", TensorProto.INT32)):
    saved(name, [node("Cast", to=kind)])
for name, is_on in (("training.onnx", True), ("inference.onnx", False)):
    settings = {"ratio": np.float32(0.5), "mode": is_on}
    saved(name, [node("Dropout", "x ratio mode", "kept"), node("Relu", "kept")], weights=settings)
rounding = node("DynamicQuantizeLinear", gives="integers scale zero")
saved("dynamic.onnx", [rounding, node("DequantizeLinear", "integers scale zero")])
apart = {"save_as_external_data": True, "location": "gain.bin", "size_threshold": 0}
saved("apart.onnx", [node("Mul", "x gain")], weights={"gain": np.full((1, 2, 4, 4), 2, "f4")}, **apart)
