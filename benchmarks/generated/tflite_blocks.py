"""Draws the blocks of a .tflite network. Its tensors are NHWC."""

import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from generated.plans import Array

if TYPE_CHECKING:
    from generated.as_tflite import Graph

_SAME, _VALID = 0, 1
_FUSED = (0, 0, 0, 1, 1, 2, 3)  # none, ReLU, ReLU from -1 to 1, ReLU6
_PLAIN = ("RELU", "RELU6", "RELU_N1_TO_1", "LOGISTIC", "TANH", "HARD_SWISH", "ABS", "ELU")


@dataclass(eq=False)
class Value:
    name: str  # a constant has none
    array: Array


@dataclass(frozen=True)
class Step:
    code: str
    inputs: list[Value]
    made: Value
    options: str
    fields: dict[str, Any]


class Draw:
    """Each family is a method that adds its operators to the graph, and returns their result."""

    def __init__(self, graph: "Graph", chance: random.Random, x: Value) -> None:
        self._graph, self._apply, self._chance, self._x = graph, graph.apply, chance, x
        self._n, self._h, self._w, self._c = x.array.shape
        self._noise = np.random.default_rng(chance.randrange(2**32))

    def _pick(self, *choices: Any) -> Any:
        return self._chance.choice(choices)

    def _weights(self, *shape: int) -> Array:
        return self._noise.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    def _bias(self, count: int) -> Array:
        return self._noise.uniform(-0.5, 0.5, count)

    def _window(self) -> dict[str, int]:
        down, across = self._pick((1, 1), (1, 1), (2, 2), (2, 2), (3, 3), (2, 1))
        return {"padding": self._pick(_SAME, _SAME, _VALID), "strideH": down, "strideW": across}

    def _convolved(self, x: Value, out: int, kernel: int = 1, fused: int = 0) -> Value:
        inputs = [x, self._weights(out, kernel, kernel, x.array.shape[3]), self._bias(out)]
        return self._apply("CONV_2D", inputs, "Conv2D", strideH=1, strideW=1, fusedActivationFunction=fused)

    def _binary(self, kind: str, a: Any, b: Any, fused: int = 0) -> Value:
        return self._apply(kind.upper(), [a, b], kind, fusedActivationFunction=fused)

    def _reduced(self, code: str, x: Value, axes: list[int]) -> Value:
        return self._apply(code, [x, axes], "Reducer", keepDims=True)

    def _connected(self, x: Value, out: int) -> Value:
        inputs = [x, self._weights(out, x.array.shape[-1]), self._bias(out)]
        return self._apply("FULLY_CONNECTED", inputs, "FullyConnected", keepNumDims=x.array.ndim > 2)

    def _resized(self, x: Value, size: list[int]) -> Value:
        corners, centres = self._pick((False, True), (False, True), (True, False), (False, False))
        code, options = self._pick(
            ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
        )
        return self._apply(code, [x, size], options, alignCorners=corners, halfPixelCenters=centres)

    def conv(self) -> Value:
        pick, c, spread = self._pick, self._c, self._pick(1, 1, 1, 2, 3)
        kernel = pick((1, 1), (2, 2), (3, 3), (3, 3), (4, 4), (5, 5), (1, 3), (5, 1))
        fields = self._window() | {"dilationHFactor": spread, "dilationWFactor": spread}
        fields["fusedActivationFunction"] = pick(*_FUSED)
        if pick(0, 0, 1):
            times = pick(1, 1, 2)
            inputs = [
                self._x,
                self._weights(c * times, *kernel, 1).transpose(3, 1, 2, 0),
                self._bias(c * times),
            ]
            return self._apply(
                "DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", depthMultiplier=times, **fields
            )
        groups = pick(1, 1, 1, 2) if c % 2 == 0 else 1
        out = groups * pick(1, 3, 4, 5, 8)
        inputs = [self._x, self._weights(out, *kernel, c // groups), self._bias(out)]
        return self._apply("CONV_2D", inputs, "Conv2D", **fields)

    def deconv(self) -> Value:
        fields, kernel, out = self._window(), self._pick(1, 2, 2, 3, 3, 4, 4), self._pick(1, 3, 4)
        size = [
            extent * stride + fields["padding"] * max(kernel - stride, 0)
            for extent, stride in ((self._h, fields["strideH"]), (self._w, fields["strideW"]))
        ]
        inputs = [[self._n, *size, out], self._weights(out, kernel, kernel, self._c), self._x]
        inputs += [self._bias(out)] * self._pick(0, 1, 1)
        fused = self._pick(0, 0, 1)
        return self._apply("TRANSPOSE_CONV", inputs, "TransposeConv", fusedActivationFunction=fused, **fields)

    def resize(self) -> Value:
        by = self._pick(2, 2, 2, 3, 4, 0.5, 0.5, 1.5, 0, 0, 0)
        size = [int(extent * by) or self._chance.randint(1, 24) for extent in (self._h, self._w)]
        return self._resized(self._x, size)

    def pool(self) -> Value:
        if self._pick(0, 0, 1):
            return self._reduced(
                self._pick("MEAN", "MEAN", "REDUCE_MAX", "SUM"), self._x, self._pick([1, 2], [3])
            )
        high, wide = self._pick((2, 2), (2, 2), (3, 3), (3, 3), (5, 5), (2, 3), (self._h, self._w))
        code, fields = self._pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), self._window()
        return self._apply(code, [self._x], "Pool2D", filterHeight=high, filterWidth=wide, **fields)

    def pad(self) -> Value:
        amounts = [[self._chance.randint(0, min(3, size - 1)) for _ in "ab"] for size in (self._h, self._w)]
        match self._pick("zeros", "zeros", "value", "mirror", "mirror"):
            case "zeros":
                return self._apply("PAD", [self._x, [[0, 0], *amounts, [0, self._pick(0, 0, 2)]]])
            case "value":
                return self._apply("PADV2", [self._x, [[0, 0], *amounts, [0, 0]], self._pick(0.5, -3.0)])
        return self._apply(
            "MIRROR_PAD", [self._x, [[0, 0], *amounts, [0, 0]]], "MirrorPad", mode=self._pick(0, 1)
        )

    def shuffle(self) -> Value:
        x, (n, h, w, c), apply = self._x, self._x.array.shape, self._apply
        match self._pick("up", "up", "down", "channels", "turn", "flip", "slice", "tile"):
            case "up":
                by = self._pick(2, 2, 3)
                wide = self._convolved(x, self._pick(1, 3) * by * by, 3)
                return apply("DEPTH_TO_SPACE", [wide], "DepthToSpace", blockSize=by)
            case "down":
                even = apply("SLICE", [x, [0, 0, 0, 0], [n, max(h // 2 * 2, 1), max(w // 2 * 2, 1), c]])
                return apply("SPACE_TO_DEPTH", [even], "SpaceToDepth", blockSize=2)
            case "channels":
                turned = apply("TRANSPOSE", [apply("RESHAPE", [x, [n, h, w, 2, c // 2]]), [0, 1, 2, 4, 3]])
                return apply("RESHAPE", [turned, [n, h, w, c]])
            case "turn":
                return apply("TRANSPOSE", [x, self._pick([0, 2, 1, 3], [0, 3, 1, 2])])
            case "flip":
                return apply("REVERSE_V2", [x, [self._pick(1, 2, 3)]])
            case "slice":
                begin, steps = [0, self._pick(0, 1), 0, 0], [1, self._pick(1, 2, 3), 2, 1]
                return apply("STRIDED_SLICE", [x, begin, [n, h, w, c], steps], "StridedSlice")
        return apply("TILE", [x, self._pick([1, 1, 1, 2], [1, 2, 2, 1])])

    def join(self) -> Value:
        x = self._x
        match kind := self._pick("branch", "branch", "branch", "input", "skip", "output"):
            case "input":
                other = Value(
                    f"y{len(self._graph.takes)}", self._noise.uniform(-1, 2, x.array.shape).astype("f4")
                )
                self._graph.takes.append(other)
            case "skip":
                fields = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
                coarse = self._convolved(self._apply("MAX_POOL_2D", [x], "Pool2D", **fields), self._c)
                other = self._resized(coarse, [self._h, self._w])
            case _:
                other = self._convolved(x, self._c, self._pick(1, 3), self._pick(*_FUSED))
                self._graph.gives += [other] * (kind == "output")
        match kind := self._pick("Add", "Add", "Sub", "Mul", "cat", "cat", "MAXIMUM", "Div"):
            case "cat":
                return self._apply("CONCATENATION", [x, other], "Concatenation", axis=self._pick(3, 3, -1, 1))
            case "MAXIMUM":
                return self._apply(kind, [x, other])
            case "Div":
                return self._binary(kind, x, self._binary("Add", self._apply("ABS", [other]), 1.0))
        return self._binary(kind, x, other, self._pick(*_FUSED))

    def norm(self) -> Value:
        x, gain = self._x, self._noise.uniform(0.3, 1.2, self._c)
        match kind := self._pick("batch", "instance", "layer", "unit"):
            case "unit" if self._c > 1:  # of one channel it is a sign, which no rounding keeps
                return self._apply("L2_NORMALIZATION", [x], "L2Norm")
            case "instance" | "layer":
                axes = [1, 2] if kind == "instance" else [3]
                mean = self._reduced("MEAN", x, axes)
                variance = self._reduced("MEAN", self._apply("SQUARED_DIFFERENCE", [x, mean]), axes)
                inverse = self._apply("RSQRT", [self._binary("Add", variance, 1e-3)])
                x = self._binary("Mul", self._binary("Sub", x, mean), inverse)
        return self._binary("Add", self._binary("Mul", x, gain), self._bias(self._c))

    def activation(self) -> Value:
        x = self._x
        match code := self._pick(*_PLAIN, "LEAKY_RELU", "PRELU", "GELU", "SOFTMAX", "swish"):
            case "LEAKY_RELU":
                return self._apply(code, [x], "LeakyRelu", alpha=self._pick(0.1, 0.2))
            case "PRELU":
                return self._apply(code, [x, self._noise.uniform(0.05, 0.5, (1, 1, self._c))])
            case "GELU":
                return self._apply(code, [x], "Gelu", approximate=self._pick(False, True))
            case "SOFTMAX":
                return self._apply(code, [x], "Softmax", beta=1.0)
            case "swish":
                return self._binary("Mul", x, self._apply("LOGISTIC", [x]))
        return self._apply(code, [x])

    def attention(self) -> Value:
        x, n, c = self._x, self._n, self._c
        if self._pick(0, 1):
            squeezed = self._convolved(self._reduced("MEAN", x, [1, 2]), 4, fused=1)
            return self._binary("Mul", x, self._apply("LOGISTIC", [self._convolved(squeezed, c)]))
        x = self._apply("SLICE", [x, [0, 0, 0, 0], shape := [n, min(self._h, 6), min(self._w, 6), c]])
        tokens = self._apply("RESHAPE", [x, [n, shape[1] * shape[2], c]])
        q, k, v = (self._connected(tokens, c) for _ in "qkv")
        scores = self._apply("BATCH_MATMUL", [q, k], "BatchMatMul", adjY=True)
        shares = self._apply("SOFTMAX", [scores], "Softmax", beta=1.0)
        mixed = self._apply("BATCH_MATMUL", [shares, v], "BatchMatMul")
        return self._binary("Add", x, self._apply("RESHAPE", [mixed, shape]))

    def dense(self) -> Value:
        out = self._pick(3, 4, 10)
        if self._pick(0, 1):
            return self._connected(self._x, out)
        flat = self._apply("RESHAPE", [self._x, [self._n, self._h * self._w * self._c]])
        return self._apply("RESHAPE", [self._connected(flat, out), [self._n, 1, 1, out]])
