"""Writes the model of blend_pytorch.py as a float .tflite, and quantised by LiteRT: `blend_tflite.py FOLDER`.

The float file's open sizes default to 16 × 12, which holds as many values as the 12 × 16 that it is run at.
"""

import os
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as wrapper
from ai_edge_litert import schema_py_generated as schema
from nxlab_export import litert_model

os.chdir(sys.argv[1])
np.save("kernel.npy", kernel := np.random.default_rng(0).normal(0, 0.1, (3, 3, 3, 3)).astype("f4"))
Op = schema.BuiltinOperator


def write(path, shape, signature):
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.name, graph.tensors, graph.operators = "main", [], []

    def tensor(name, data=None):
        made = schema.TensorT()
        made.name, made.shape, made.shapeSignature = name, shape, signature
        if data is not None:
            made.shape, made.shapeSignature, made.buffer = list(data.shape), None, len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(data.astype("f4").tobytes(), np.uint8)
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def apply(code, inputs, name, options=None):
        operator, entry = schema.OperatorT(), schema.OperatorCodeT()
        entry.builtinCode, entry.deprecatedBuiltinCode, entry.version = code, code, 1
        operator.opcodeIndex, operator.inputs, operator.outputs = len(graph.operators), inputs, [tensor(name)]
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        model.operatorCodes.append(entry)
        graph.operators.append(operator)
        return operator.outputs[0]

    frame, history = graph.inputs = [tensor("frame"), tensor("history")]
    window = schema.Conv2DOptionsT()
    window.strideH = window.strideW = 1
    weights = [tensor("kernel", kernel.transpose(0, 2, 3, 1)), tensor("bias", np.zeros(3))]
    edges = apply(Op.CONV_2D, [frame, *weights], "edges", window)
    faded = apply(
        Op.MUL, [history, tensor("half", np.full((1, 1, 1, 1), 0.5))], "faded", schema.MulOptionsT()
    )
    mixed = apply(Op.ADD, [apply(Op.RELU, [edges], "lit"), faded], "mixed", schema.AddOptionsT())
    graph.outputs = [mixed, edges]
    litert_model.write(model, Path(path))


write("blend.tflite", [1, 16, 12, 3], [1, -1, -1, 3])
write("fixed.tflite", [1, 12, 16, 3], None)
content, random = Path("fixed.tflite").read_bytes(), np.random.default_rng(0)
for ends in ("int16", "float32"):
    calibrator = wrapper.CalibrationWrapper(content, [], [])
    calibrator.Prepare()
    for _ in range(32):
        calibrator.FeedTensor([random.uniform(0, peak, (1, 12, 16, 3)).astype("f4") for peak in (1, 2)])
    outside, inside, bias = (np.dtype(name).num for name in (ends, "int16", "int64"))
    quantised = calibrator.QuantizeModel(outside, outside, False, inside, bias, False, False)
    Path(f"{ends}-ends.tflite").write_bytes(quantised)
