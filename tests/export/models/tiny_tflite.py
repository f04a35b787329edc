"""Writes a small .tflite with LiteRT's schema. It runs in the litert toolchain: `tiny_tflite.py FOLDER`.

Like a converted Keras model, it has a dynamic batch size, uint8 inputs and outputs, and int8 inside. The two
inputs have one shape, and so have the two outputs.
"""

import sys

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op, Type = schema.BuiltinOperator, schema.TensorType
model, graph = schema.ModelT(), schema.SubGraphT()
model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
graph.name, graph.tensors, graph.operators = "main", [], []


def tensor(name, kind, scale, zero_point, shape=(1, 8, 8, 4), data=None):
    made = schema.TensorT()
    made.name, made.type, made.shape = name, kind, list(shape if data is None else data.shape)
    made.quantization = schema.QuantizationParametersT()
    made.quantization.scale, made.quantization.zeroPoint = [scale], [zero_point]
    if data is None:
        made.shapeSignature = [-1, *shape[1:]]
    else:
        made.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
    graph.tensors.append(made)
    return len(graph.tensors) - 1


def apply(code, inputs, output, options=None):
    operator, entry = schema.OperatorT(), schema.OperatorCodeT()
    entry.builtinCode, entry.deprecatedBuiltinCode, entry.version = code, min(code, 127), 1
    operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), inputs, [output]
    if options:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    model.operatorCodes.append(entry)
    graph.operators.append(operator)
    return output


random = np.random.default_rng(0)
graph.inputs = [tensor("frame", Type.UINT8, 1 / 255, 0), tensor("history", Type.UINT8, 1 / 64, 128)]
frame = apply(Op.QUANTIZE, graph.inputs[:1], tensor("frame_int8", Type.INT8, 1 / 255, -128))
history = apply(Op.QUANTIZE, graph.inputs[1:], tensor("history_int8", Type.INT8, 1 / 64, 0))
weights = tensor("weights", Type.INT8, 1 / 256, 0, data=random.integers(-127, 128, (4, 3, 3, 4), np.int8))
bias = tensor("bias", Type.INT32, 1 / 255 / 256, 0, data=random.integers(-5000, 5000, 4, np.int32))
window = schema.Conv2DOptionsT()
window.strideH = window.strideW = 1
edges = apply(Op.CONV_2D, [frame, weights, bias], tensor("net/conv", Type.INT8, 1 / 32, 0), window)
mixed = apply(Op.SUB, [edges, history], tensor("net/sub", Type.INT8, 1 / 20, 0), schema.SubOptionsT())
graph.outputs = [
    apply(Op.QUANTIZE, [mixed], tensor("mixed", Type.UINT8, 1 / 20, 128)),
    apply(Op.QUANTIZE, [edges], tensor("edges", Type.UINT8, 1 / 32, 128)),
]

builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
with open(f"{sys.argv[1]}/tiny.tflite", "wb") as out:
    out.write(builder.Output())
