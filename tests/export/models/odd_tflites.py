"""Writes small float .tflite files with LiteRT's schema. It runs in the litert toolchain: `odd_tflites.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from nxlab_export import litert_model
from nxlab_export.litert_model import Op, Type

SHAPE = [1, 6, 6, 2]
WEIGHTS = np.float32([[0, 1.5], [-2, 0]]).reshape(2, 1, 1, 2)


class File:
    """A chain of operators on one input."""

    def __init__(self, kind=Type.FLOAT32, shape=SHAPE):
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])
        self.last = self.tensor("x", shape, kind)

    def tensor(self, name, shape, kind=Type.FLOAT32, **more):
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, name=name, **more))
        return len(self.graph.tensors) - 1

    def constant(self, values, shape=None, **more):
        kind = {"int32": Type.INT32, "float16": Type.FLOAT16}.get(values.dtype.name, Type.FLOAT32)
        at = self.tensor(f"constant_{len(self.graph.tensors)}", shape or values.shape, kind, **more)
        litert_model.fill(self.model, self.graph.tensors[at], values)
        return at

    def apply(self, code, inputs, out, options="", **fields):
        self.graph.operators.append(
            litert_model.operator_of(self.model, code, inputs, out, options, **fields)
        )
        return out

    def then(self, name, *others, shape=SHAPE, options="", **fields):
        inputs = [self.last, *(one if isinstance(one, int) else self.constant(one) for one in others)]
        self.last = self.apply(getattr(Op, name), inputs, self.tensor(name.lower(), shape), options, **fields)
        return self

    def conv(self, weights=WEIGHTS, stride=1, shape=SHAPE):
        fields = {"strideH": stride, "strideW": stride}
        return self.then("CONV_2D", weights, np.float32([0.5, -0.5]), shape=shape, options="Conv2D", **fields)

    def resize(self, kind, size, **fields):
        options = "Resize" + kind.title().replace("_", "")
        return self.then(f"RESIZE_{kind}", np.int32(size), shape=[1, *size, 2], options=options, **fields)

    def save(self, name):
        self.graph.outputs = [self.last]
        litert_model.write(self.model, Path(sys.argv[1], f"{name}.tflite"))


def sparse_weights(file):
    """As MediaPipe stores them: float16, with the last axis compressed."""
    vector = schema.SparseIndexVector.Int32Vector
    packed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        0,
        vector,
        schema.Int32VectorT([0, 1, 2]),
        vector,
        schema.Int32VectorT([1, 0]),
    )
    axes = [*(schema.DimensionMetadataT(denseSize=size) for size in WEIGHTS.shape[:3]), packed]
    sparsity = schema.SparsityParametersT([0, 1, 2, 3], [], axes)
    sparse = file.constant(np.float16([1.5, -2]), WEIGHTS.shape, sparsity=sparsity)
    halves = file.apply(Op.DENSIFY, [sparse], file.tensor("halves", WEIGHTS.shape, Type.FLOAT16))
    return file.apply(Op.DEQUANTIZE, [halves], file.tensor("weights", WEIGHTS.shape))


File().conv().save("plain")
(file := File()).conv(sparse_weights(file)).save("sparse")
File().conv().then("PRELU", np.float32([[[0.1, 0.3]]])).save("prelu")
File(Type.UINT8).then("CAST").conv().save("bytes")
File().conv(stride=2, shape=[1, 3, 3, 2]).save("strided")
File().then("SUM", np.int32([1, 2]), shape=[1, 1, 1, 2], options="Reducer", keepDims=True).save("sum")
File().resize("NEAREST_NEIGHBOR", [12, 12]).save("doubled")
File().resize("NEAREST_NEIGHBOR", [9, 13]).save("stretched")
File().conv().then("L2_NORMALIZATION", options="L2Norm").conv().save("partly")
File().then("L2_NORMALIZATION", options="L2Norm").save("floats")
File().then("CUMSUM", np.array(1, "i4"), options="Cumsum").save("cumsum")
File(Type.STRING).conv().save("text")
(file := File().conv()).tensor("cell", [1], isVariable=True)
file.save("stateful")
LARGE = [1, 40, 40, 2]
File(shape=LARGE).resize("BILINEAR", [2, 2]).save("steep")
File(shape=LARGE).resize("BILINEAR", [8, 8]).resize("BILINEAR", [2, 2]).save("stepped")

file, scaling = File(), schema.QuantizationParametersT(scale=[0.02], zeroPoint=[3])
packed = file.tensor("packed", WEIGHTS.shape, Type.INT8, quantization=scaling)
litert_model.fill(file.model, file.graph.tensors[packed], np.round(WEIGHTS / 0.02 + 3).astype("i1"))
file.conv(file.apply(Op.DEQUANTIZE, [packed], file.tensor("weights", WEIGHTS.shape))).save("weight-only")
