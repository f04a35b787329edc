"""Writes the operators that LiteRT's quantiser or Arm's converter get wrong in terms of those that they get right."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nxlab_export import litert_model
from nxlab_export.answer import Array
from nxlab_export.litert_model import Op, Type

_FUSED = schema.ActivationFunctionType
_STORED = {Type.INT8: "i1", Type.UINT8: "u1", Type.INT16: "<i2", Type.INT32: "<i4", Type.FLOAT32: "<f4"}
# The converter takes these, but what it writes for them is not valid TOSA.
_INVALID = {(Op.SQRT, Type.INT8), (Op.SQRT, Type.INT16), (Op.EXP, Type.INT16)}
# Abramowitz and Stegun's 26.2.17, over the root of 2 pi. It is within 1e-7 of the normal distribution's tail.
_NORMAL_TAIL = (0.5307027145, -0.7265760135, 0.7107068705, -0.142248368, 0.127414796, 0.0)
_ADDED = "/nxlab_"
MOST_SHRINKING = 16  # TOSA's RESIZE takes less than this


class _Site:
    """Collects the operators that take the place of one. Their tensors are named after its result."""

    def __init__(self, model: Any, operator: Any) -> None:
        self.model, self.operator, self.tensors = model, operator, model.subgraphs[0].tensors
        self.x, self.out = int(operator.inputs[0]), int(operator.outputs[0])
        self.made: list[Any] = []

    def shape(self, tensor: int) -> list[int]:
        return [int(size) for size in litert_model.dims_of(self.tensors[tensor])]

    def values(self, tensor: int) -> Array | None:
        data = self.model.buffers[self.tensors[tensor].buffer].data
        kind = _STORED.get(self.tensors[tensor].type)
        return (
            None
            if data is None or not kind
            else np.asarray(data, "u1").view(kind).reshape(self.shape(tensor))
        )

    def tensor(self, shape: Sequence[int], like: int | None = None) -> int:
        """It is float, unless it is to be quantised `like` another."""
        made = schema.TensorT()
        made.name = f"{litert_model.name_of(self.tensors[self.out])}{_ADDED}{len(self.tensors)}".encode()
        made.shape, made.hasRank = list(shape), True
        if like is not None:
            made.type, made.quantization = self.tensors[like].type, copy.copy(self.tensors[like].quantization)
        self.tensors.append(made)
        return len(self.tensors) - 1

    def constant(self, values: Any) -> int:
        array = np.asarray(values)
        made = self.tensors[index := self.tensor(array.shape)]
        made.type = Type.FLOAT32 if array.dtype.kind == "f" else Type.INT32
        litert_model.fill(self.model, made, array.astype(_STORED[made.type]))
        return index

    def apply(self, code: int, inputs: Sequence[int], out: int, options: str = "", **fields: Any) -> int:
        self.made.append(litert_model.operator_of(self.model, code, inputs, out, options, **fields))
        return out

    def binary(self, kind: str, a: int, b: int, out: int | None = None, fused: int = _FUSED.NONE) -> int:
        out = self.tensor(np.broadcast_shapes(self.shape(a), self.shape(b))) if out is None else out
        return self.apply(getattr(Op, kind.upper()), [a, b], out, kind, fusedActivationFunction=fused)

    def positive(self, sign: float) -> int:
        """Gives what is above zero of the input times `sign`."""
        return self.binary("Mul", self.x, self.constant([sign]), fused=_FUSED.RELU)

    def reshaped(self, x: int, shape: Sequence[int], out: int | None = None) -> int:
        return self.apply(
            Op.RESHAPE, [x, self.constant(shape)], self.tensor(shape, x) if out is None else out
        )

    def keep(self) -> None:
        self.made.append(self.operator)


def for_converter(model: Any) -> bool:
    """Makes the changes that any precision needs. Says whether there were any."""
    rules = dict.fromkeys((Op.CONV_2D, Op.DEPTHWISE_CONV_2D), _without_unread_edge)
    return _rewrite(model, rules | {Op.RESIZE_NEAREST_NEIGHBOR: _nearest})


def for_integers(model: Any) -> bool:
    """Makes the changes that a quantised model needs. Says whether there were any."""
    tensors, operators = model.subgraphs[0].tensors, model.subgraphs[0].operators
    invalid = [
        one
        for one in operators
        if (litert_model.kind_of(model, one), tensors[one.outputs[0]].type) in _INVALID
    ]
    return _rewrite(model, {Op.QUANTIZE: _saturating, Op.GELU: _gelu}) | in_float(model, invalid)


def for_quantiser(model: Any, precision: str) -> bool:
    """Makes the changes that a float model needs before it is quantised. Says whether there were any."""
    rules = {Op.ABS: _absolute, Op.SUM: _sum, Op.PADV2: _padded}
    if precision == "int8":
        rules |= {Op.ELU: _elu}
    else:
        rules |= {Op.PRELU: _prelu, Op.RELU_N1_TO_1: _clamped, Op.SQUARED_DIFFERENCE: _squared_difference}
        rules |= {Op.DEPTH_TO_SPACE: _shuffled, Op.SPACE_TO_DEPTH: _shuffled, Op.CONV_2D: _by_groups}
    tensors = model.subgraphs[0].tensors
    return _rewrite(model, rules, lambda operator: tensors[operator.outputs[0]].type == Type.FLOAT32)


def in_float(model: Any, operators: Collection[Any]) -> bool:
    """Runs those of the operators that are quantised in float, between a dequantise and a quantise."""
    tensors = model.subgraphs[0].tensors
    kinds = {litert_model.kind_of(model, one) for one in operators} - {Op.QUANTIZE, Op.DEQUANTIZE}
    is_changed = _rewrite(
        model,
        dict.fromkeys(kinds, _floated),
        lambda one: (
            one in operators and len(one.outputs) == 1 and litert_model.is_scaled(tensors[one.outputs[0]])
        ),
    )
    return _rewrite(model, {Op.GELU: _gelu}) | is_changed


def without_casts(model: Any) -> None:
    """Quantises an input of plain bytes straight to int8, where the quantiser would go by way of floats."""
    graph = model.subgraphs[0]

    def only_reader(tensor: int, kind: int) -> Any | None:
        readers = [one for one in graph.operators if tensor in one.inputs]
        is_only = len(readers) == 1 and tensor not in graph.outputs
        return readers[0] if is_only and litert_model.kind_of(model, readers[0]) == kind else None

    for tensor in (at for at in graph.inputs if graph.tensors[at].type == Type.UINT8):
        cast = only_reader(tensor, Op.CAST)
        quantise = cast and only_reader(cast.outputs[0], Op.QUANTIZE)
        if quantise and graph.tensors[quantise.outputs[0]].type == Type.INT8:
            graph.tensors[tensor].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
            graph.operators.remove(cast)
            quantise.inputs = [tensor]


def is_added(tensor: Any) -> bool:
    return _ADDED in litert_model.name_of(tensor)


def _rewrite(
    model: Any, rules: Mapping[int, Callable[[_Site], None]], is_meant: Callable[[Any], bool] = lambda _: True
) -> bool:
    """A rule that adds no operator leaves its own as it is."""
    graph, made, is_changed = model.subgraphs[0], [], False
    for operator in graph.operators:
        if (rule := rules.get(litert_model.kind_of(model, operator))) and is_meant(operator):
            rule(site := _Site(model, operator))
            made += site.made or [operator]
            is_changed |= bool(site.made)
        else:
            made.append(operator)
    graph.operators = made
    litert_model.drop_unused_codes(model)
    return is_changed


def _without_unread_edge(site: _Site) -> None:
    """TOSA wants the last window to end with the input. With SAME padding, the converter does not see to that."""
    options, shape = site.operator.builtinOptions, site.shape(site.x)
    (_, *kernel, _), (_, *size, _) = site.shape(site.operator.inputs[1]), site.shape(site.out)
    steps = (options.strideH, options.dilationHFactor), (options.strideW, options.dilationWFactor)
    read = list(shape)
    for axis, (stride, dilation) in enumerate(steps):
        read[axis + 1] = min(shape[axis + 1], (size[axis] - 1) * stride + (kernel[axis] - 1) * dilation + 1)
    if options.padding == schema.Padding.SAME and read != shape:
        inputs = [site.x, site.constant([0] * 4), site.constant(read)]
        site.operator.inputs = [
            site.apply(Op.SLICE, inputs, site.tensor(read, site.x)),
            *site.operator.inputs[1:],
        ]
        site.keep()


def _nearest(site: _Site) -> None:
    """The converter takes the nearest pixel, where LiteRT, unless it is told otherwise, takes the one before."""
    options, olds, news = site.operator.builtinOptions, site.shape(site.x)[1:3], site.shape(site.out)[1:3]
    wanted, centred, cornered = [], [], []
    for old, new in zip(olds, news, strict=True):
        at, less = np.arange(new), int(options.alignCorners and new > 1)
        places = (at + options.halfPixelCenters / 2).astype("f4") * (
            np.float32(old - less) / np.float32(new - less)
        )
        wanted.append(np.minimum(np.floor(places + options.alignCorners / 2), old - 1).astype(int).tolist())
        centred.append(((2 * at + 1) * old // (2 * new)).tolist())
        cornered.append(((2 * at * (old - 1) + new - 1) // max(2 * new - 2, 1)).tolist())
    is_gentle = all(
        old - 1 < MOST_SHRINKING * (new - 1) or old == new for old, new in zip(olds, news, strict=True)
    )
    if is_gentle and wanted == (cornered if options.alignCorners else centred):
        if not options.alignCorners and not options.halfPixelCenters:
            options.halfPixelCenters = True
            site.keep()
        return
    n, _, w, c = site.shape(site.x)
    rows = site.tensor([n, news[0], w, c], site.x)
    site.apply(Op.GATHER, [site.x, site.constant(wanted[0])], rows, "Gather", axis=1)
    site.apply(Op.GATHER, [rows, site.constant(wanted[1])], site.out, "Gather", axis=2)


def _saturating(site: _Site) -> None:
    if site.tensors[site.x].type == Type.FLOAT32:
        site.operator.inputs = [_in_range(site, site.x)]
        site.keep()


def _in_range(site: _Site, real: int) -> int:
    """What the converter writes for a quantise wraps round where it should saturate."""
    scaling, ends = site.tensors[site.out].quantization, np.iinfo(_STORED[site.tensors[site.out].type])
    for code, end in ((Op.MAXIMUM, ends.min), (Op.MINIMUM, ends.max)):
        limit = site.constant([(end - int(scaling.zeroPoint[0])) * float(scaling.scale[0])])
        real = site.apply(code, [real, limit], site.tensor(site.shape(real)))
    return real


def _absolute(site: _Site) -> None:
    site.apply(Op.MAXIMUM, [site.x, site.binary("Mul", site.x, site.constant([-1.0]))], site.out)


def _prelu(site: _Site) -> None:
    site.binary(
        "Sub", site.positive(1.0), site.binary("Mul", site.positive(-1.0), site.operator.inputs[1]), site.out
    )


def _clamped(site: _Site) -> None:
    site.binary("Mul", site.x, site.constant([1.0]), site.out, _FUSED.RELU_N1_TO_1)


def _squared_difference(site: _Site) -> None:
    difference = site.binary("Sub", site.x, site.operator.inputs[1])
    site.binary("Mul", difference, difference, site.out)


def _sum(site: _Site) -> None:
    """The quantiser gives a sum the range of what is summed, which clips it."""
    count, keeps = (
        np.prod(site.shape(site.x)) / np.prod(site.shape(site.out)),
        site.operator.builtinOptions.keepDims,
    )
    mean = site.apply(
        Op.MEAN, site.operator.inputs, site.tensor(site.shape(site.out)), "Reducer", keepDims=keeps
    )
    site.binary("Mul", mean, site.constant(np.full([1] * len(site.shape(mean)), count)), site.out)


def _elu(site: _Site) -> None:
    below = site.binary("Mul", site.positive(-1.0), site.constant([-1.0]))
    curve = site.binary(
        "Add", site.apply(Op.EXP, [below], site.tensor(site.shape(site.x))), site.constant([-1.0])
    )
    site.binary("Add", site.positive(1.0), curve, site.out)


def _gelu(site: _Site) -> None:
    """In float, the converter raises x to a power, which TOSA does not define below zero."""
    if site.tensors[site.x].type != Type.FLOAT32:
        return

    def of(code: int, x: int) -> int:
        return site.apply(code, [x], site.tensor(site.shape(x)))

    def polynomial(x: int, *factors: float) -> int:
        """The highest power comes first."""
        total = site.constant([factors[0]])
        for factor in factors[1:]:
            total = site.binary("Add", site.binary("Mul", x, total), site.constant([factor]))
        return total

    square = site.binary("Mul", site.x, site.x)
    if site.operator.builtinOptions and site.operator.builtinOptions.approximate:
        gate = of(Op.LOGISTIC, site.binary("Mul", site.x, polynomial(square, 0.0713548163, 1.5957691216)))
        site.binary("Mul", site.x, gate, site.out)
        return
    size = of(Op.ABS, site.x)
    t = site.binary("Div", site.constant([1.0]), polynomial(size, 0.2316419, 1.0))
    tail = site.binary("Mul", polynomial(t, *_NORMAL_TAIL), of(Op.EXP, polynomial(square, -0.5, 0.0)))
    site.binary("Sub", site.positive(1.0), site.binary("Mul", size, tail), site.out)


def _padded(site: _Site) -> None:
    """Pads with zeros, and then adds the value round the edge."""
    amounts, value = (site.values(one) for one in site.operator.inputs[1:])
    if amounts is None or value is None or not np.isfinite(value).all():
        return
    inside = np.zeros(
        [size if any(ends) else 1 for size, ends in zip(site.shape(site.x), amounts, strict=True)]
    )
    zeros = site.apply(Op.PAD, site.operator.inputs[:2], site.tensor(site.shape(site.out)))
    site.binary("Add", zeros, site.constant(np.pad(inside, amounts, constant_values=value.item())), site.out)


def _by_groups(site: _Site) -> None:
    """The converter would join the groups' 48-bit sums, which TOSA cannot."""
    weights, *biases = (site.values(one) for one in site.operator.inputs[1:] if one >= 0)
    (*outer, channels), (*size, _), parts = site.shape(site.x), site.shape(site.out), []
    if weights is None or not biases or biases[0] is None or (count := channels // weights.shape[3]) == 1:
        return
    for at, (own, bias) in enumerate(zip(np.split(weights, count), np.split(biases[0], count), strict=True)):
        begin, shape = [0, 0, 0, at * own.shape[3]], [*outer, own.shape[3]]
        x = site.apply(Op.SLICE, [site.x, site.constant(begin), site.constant(shape)], site.tensor(shape))
        inputs, fields = [x, site.constant(own), site.constant(bias)], vars(site.operator.builtinOptions)
        parts.append(site.apply(Op.CONV_2D, inputs, site.tensor([*size, len(own)]), "Conv2D", **fields))
    site.apply(Op.CONCATENATION, parts, site.out, "Concatenation", axis=3)


def _shuffled(site: _Site) -> None:
    by, is_up = site.operator.builtinOptions.blockSize, site.shape(site.out)[3] < site.shape(site.x)[3]
    n, h, w, c = site.shape(site.x if is_up else site.out)
    deep, wide = [n * h, w, by, c // by], [n * h, by, w, c // by]
    inputs = [site.reshaped(site.x, deep if is_up else wide), site.constant([0, 2, 1, 3])]
    site.reshaped(
        site.apply(Op.TRANSPOSE, inputs, site.tensor(wide if is_up else deep)), site.shape(site.out), site.out
    )


def _floated(site: _Site) -> None:
    def real(tensor: int) -> int:
        if tensor < 0 or not litert_model.is_scaled(site.tensors[tensor]):
            return tensor
        if (integers := site.values(tensor)) is None:
            return site.apply(Op.DEQUANTIZE, [tensor], site.tensor(site.shape(tensor)))
        scaling = site.tensors[tensor].quantization
        along = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(integers.ndim)]
        return site.constant(
            (integers - np.reshape(scaling.zeroPoint, along)) * np.reshape(scaling.scale, along)
        )

    site.operator.inputs = list(map(real, site.operator.inputs))
    site.operator.outputs = [site.tensor(site.shape(site.out))]
    site.tensors[-1].name = site.tensors[site.out].name
    site.keep()
    site.apply(Op.QUANTIZE, [_in_range(site, site.operator.outputs[0])], site.out)
