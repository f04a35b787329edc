"""Each ONNX operator in the PyTorch operators that Arm's backend lowers best. `n` is an onnx_graph.Node."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

Operator = Callable[[Any], Any]


class UnsupportedError(Exception):
    pass


def _plain(function: Callable[..., Any]) -> Operator:
    return lambda n: function(*n.tensors())


def _chained(function: Callable[..., Any]) -> Operator:
    return lambda n: functools.reduce(function, n.tensors())


def _padding(
    n: Any, kernel: list[int], strides: list[int], dilations: list[int]
) -> tuple[list[int], list[int]]:
    """Before and after, for each spatial axis."""
    mode, rank = n.setting("auto_pad", default="NOTSET"), len(kernel)
    if not mode.startswith("SAME"):
        pads = n.setting("pads", default=[0] * 2 * rank)
        return pads[:rank], pads[rank:]
    totals = [
        max((math.ceil(size / stride) - 1) * stride + (window - 1) * dilation + 1 - size, 0)
        for size, window, stride, dilation in zip(n.raw(0).shape[2:], kernel, strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if mode == "SAME_UPPER" else (more, less)


def _last_first(before: list[int], after: list[int]) -> list[int]:
    return [size for pair in reversed(list(zip(before, after, strict=True))) for size in pair]


def _window(n: Any, kernel: list[int], fill: float) -> tuple[Any, list[int], list[int], list[int]]:
    """The input, strides, padding and dilations. PyTorch pads both sides alike, so the rest is padded first."""
    strides, dilations = (n.setting(name, default=[1] * len(kernel)) for name in ("strides", "dilations"))
    before, after = _padding(n, kernel, strides, dilations)
    if before == after:
        return n.tensor(0), strides, before, dilations
    padded = n.moved(lambda x: functional.pad(x, _last_first(before, after), value=fill))
    return padded, strides, [0] * len(kernel), dilations


def _conv(n: Any) -> Any:
    kernel = list(n.raw(1).shape[2:])
    x, *window = _window(n, kernel, 0)
    return getattr(functional, f"conv{len(kernel)}d")(
        x, n.tensor(1), n.bias(), *window, n.setting("group", default=1)
    )


def _conv_transpose(n: Any) -> Any:
    rank = len(n.raw(1).shape) - 2
    pads = n.setting("pads", default=[0] * 2 * rank)
    if pads[:rank] != pads[rank:] or n.setting("output_shape") or "SAME" in n.setting("auto_pad", default=""):
        raise UnsupportedError("give it `pads` that are equal on both sides")
    settings = [n.setting("strides", default=1), pads[:rank], n.setting("output_padding", default=0)]
    settings += [n.setting("group", default=1), n.setting("dilations", default=1)]
    return getattr(functional, f"conv_transpose{rank}d")(n.tensor(0), n.tensor(1), n.bias(), *settings)


def _max_pool(n: Any) -> Any:
    kernel = n.setting("kernel_shape")
    x, *window = _window(n, kernel, float(np.finfo(np.float16).min))
    return getattr(functional, f"max_pool{len(kernel)}d")(x, kernel, *window, bool(n.setting("ceil_mode")))


def _average_pool(n: Any) -> Any:
    kernel, counts_padding = n.setting("kernel_shape"), bool(n.setting("count_include_pad"))
    x, strides, padding, _ = _window(n, kernel, 0)
    if x.shape != n.raw(0).shape and not counts_padding:
        raise UnsupportedError("give it `pads` that are equal on both sides, or count_include_pad")
    pool = getattr(functional, f"avg_pool{len(kernel)}d")
    return pool(x, kernel, strides, padding, bool(n.setting("ceil_mode")), counts_padding)


def _gemm(n: Any) -> Any:
    a, alpha, beta = n.tensor(0), n.setting("alpha", default=1), n.setting("beta", default=1)
    a = a.t() if n.setting("transA") else a
    b = n.tensor(1) if n.setting("transB") else n.as_tensor(n.raw(1).T, "weight")
    if alpha == beta == 1 and (n.raw(2) is None or n.raw(2).shape == b.shape[:1]):
        return functional.linear(a, b, n.bias())
    product = functional.linear(a, b) if alpha == 1 else functional.linear(a, b) * alpha
    return product if n.raw(2) is None else product + n.tensor(2) * beta


def _matmul(n: Any) -> Any:
    if n.is_constant(1) and len(n.raw(1).shape) == 2:
        return functional.linear(n.tensor(0), n.as_tensor(n.raw(1).T, "weight"))
    a, b = n.raw(0).shape, n.raw(1).shape
    if (
        n.is_quantised(0) and len(a) == len(b) >= 2 and a[:-2] == b[:-2]
    ):  # the backend's integer product is 3D
        product = torch.bmm(*(n.moved(lambda x: x.reshape(-1, *x.shape[-2:]), index=at) for at in (0, 1)))
        return product if len(a) == 3 else product.reshape(*a[:-1], b[-1])
    return torch.matmul(*n.tensors())


def _divide(n: Any) -> Any:
    a, b = n.tensors()
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _power(n: Any) -> Any:
    is_number = isinstance(n.raw(1), np.ndarray) and n.raw(1).size == 1
    return torch.pow(n.tensor(0), n.raw(1).item() if is_number else n.tensor(1))


def _clip(n: Any) -> Any:
    low, high = (
        None if (one := n.setting(*at)) is None else np.ravel(one).item() for at in (("min", 1), ("max", 2))
    )
    x = n.tensor(0)
    if low is None or high is None or not x.is_floating_point():
        return x if low is None and high is None else torch.clamp(x, low, high)
    return functional.hardtanh(x, low, high)


def _hard_sigmoid(n: Any) -> Any:
    alpha, beta = n.setting("alpha", default=0.2), n.setting("beta", default=0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5:
        return functional.hardsigmoid(n.tensor(0))
    return functional.hardtanh(n.tensor(0) * alpha + beta, 0, 1)


def _prelu(n: Any) -> Any:
    x, slope = n.tensors()
    if slope.numel() == 1 or (slope.ndim == x.ndim - 1 and slope.shape[0] == slope.numel()):
        is_array = isinstance(n.raw(1), np.ndarray)
        return functional.prelu(x, n.as_tensor(n.raw(1).ravel(), "slope") if is_array else slope.flatten())
    return torch.relu(x) + slope * torch.clamp(x, max=0)


def _softmax(function: Callable[..., Any]) -> Operator:
    def apply(n: Any) -> Any:
        x = n.tensor(0)
        axis = n.setting("axis", default=-1 if n.opset >= 13 else 1) % x.ndim
        if n.opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        return function(x.flatten(axis), axis).reshape(x.shape)

    return apply


def _reduce(function: Callable[..., Any]) -> Operator:
    def apply(n: Any) -> Any:
        x, axes = n.tensor(0), n.setting("axes", 1)
        if axes is None and n.setting("noop_with_empty_axes"):
            return x
        return function(x, axes or list(range(x.ndim)), bool(n.setting("keepdims", default=1)))

    return apply


def _mean(n: Any) -> Any:
    shape, is_global = n.raw(0).shape, n.kind == "GlobalAveragePool"
    axes = range(2, len(shape)) if is_global else n.setting("axes", 1, [])
    is_spatial = len(shape) == 4 and sorted(axis % 4 for axis in axes) == [2, 3]
    if n.is_quantised(0) and is_spatial and n.setting("keepdims", default=1):  # a mean has inner steps
        return functional.avg_pool2d(n.tensor(0), shape[2:])
    return (_spatial if is_global else _reduce)(torch.mean)(n)


def _spatial(function: Callable[..., Any]) -> Operator:
    return lambda n: function(n.tensor(0), list(range(2, len(n.raw(0).shape))), True)


def _arg(function: Callable[..., Any]) -> Operator:
    def apply(n: Any) -> Any:
        x, axis = n.tensor(0), n.setting("axis", default=0)
        found = function(x, axis).to(torch.int32)
        return found.unsqueeze(axis) if n.setting("keepdims", default=1) else found

    return apply


def _batch_norm(n: Any) -> Any:
    x, weight, bias, mean, variance = n.tensors()
    return functional.batch_norm(x, mean, variance, weight, bias, eps=n.setting("epsilon", default=1e-5))


def _layer_norm(n: Any) -> Any:
    shape = n.raw(0).shape[n.setting("axis", default=-1) :]
    return functional.layer_norm(
        n.tensor(0), shape, n.tensor(1), n.tensor(2), n.setting("epsilon", default=1e-5)
    )


def _group_norm(n: Any) -> Any:
    x, weight, bias = n.tensors()
    groups = n.setting("num_groups", default=x.shape[1])
    return functional.group_norm(x, groups, weight, bias, n.setting("epsilon", default=1e-5))


def _reshape(n: Any) -> Any:
    x, shape = n.tensor(0), n.setting("shape", 1, [])
    keeps = not n.setting("allowzero")
    return x.reshape([x.shape[axis] if size == 0 and keeps else size for axis, size in enumerate(shape)])


def _flatten(n: Any) -> Any:
    x = n.tensor(0)
    return x.reshape(math.prod(x.shape[: n.setting("axis", default=1)]), -1)


def _squeeze(n: Any) -> Any:
    x = n.tensor(0)
    axes = [axis % x.ndim for axis in n.setting("axes", 1, range(x.ndim))]
    return x.reshape([size for axis, size in enumerate(x.shape) if size > 1 or axis not in axes])


def _unsqueeze(n: Any) -> Any:
    blank = np.broadcast_to(0, tuple(n.raw(0).shape))
    return n.tensor(0).reshape(np.expand_dims(blank, tuple(np.ravel(n.setting("axes", 1)))).shape)


def _slice(n: Any) -> Any:
    x, starts, ends = n.tensor(0), n.setting("starts", 1), n.setting("ends", 2)
    axes, steps = n.setting("axes", 3, range(len(starts))), n.setting("steps", 4, [1] * len(starts))
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0:
            raise UnsupportedError("its steps must be positive")
        index[axis] = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[tuple(index)]


def _split(n: Any) -> Any:
    x, axis = n.tensor(0), n.setting("axis", default=0)
    sizes = n.setting("split", 1) or [math.ceil(x.shape[axis] / len(n.gives))] * len(n.gives)
    ends = [min(end, x.shape[axis]) for end in itertools.accumulate(sizes)]
    return [torch.ops.aten.slice(n.tensor(0), axis, *span) for span in itertools.pairwise([0, *ends])]


def _gather(n: Any) -> Any:
    x, indexes = n.tensor(0), n.raw(1)
    axis = n.setting("axis", default=0) % x.ndim
    if isinstance(indexes, np.ndarray) and not indexes.ndim:
        return x.select(axis, int(indexes))
    if isinstance(indexes, np.ndarray):
        flat = n.as_tensor(indexes.ravel() % x.shape[axis], "indexes")
    elif axis == 0 and x.ndim == 2:
        return functional.embedding(indexes, x)
    else:
        flat = indexes.flatten()
    return x.index_select(axis, flat).reshape(*x.shape[:axis], *indexes.shape, *x.shape[axis + 1 :])


def _pad(n: Any) -> Any:
    x, pads = n.tensor(0), n.setting("pads", 1)
    before, after = [0] * x.ndim, [0] * x.ndim
    for index, axis in enumerate(n.setting("axes", 3, range(x.ndim))):
        before[axis], after[axis] = pads[index], pads[len(pads) // 2 + index]
    if (mode := n.setting("mode", default="constant")) == "constant":
        return functional.pad(x, _last_first(before, after), value=np.ravel(n.setting("value", 2, 0)).item())
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x, _last_first(before[2:], after[2:]), mode)


def _resize(n: Any) -> Any:
    x, mode, is_old = n.tensor(0), n.setting("mode", default="nearest"), n.opset < 11
    size, sizes, scales = list(x.shape), n.setting("sizes", 3), n.setting("scales", 1 if is_old else 2)
    for index, axis in enumerate(n.setting("axes", default=range(x.ndim))):
        size[axis] = sizes[index] if sizes else math.floor(size[axis] * scales[index])
    corners = n.setting("coordinate_transformation_mode", default="asymmetric" if is_old else "half_pixel")
    if x.ndim != 4 or size[:2] != list(x.shape[:2]):
        raise UnsupportedError("only the height and width of an NCHW tensor can be resized")
    if mode == "nearest":
        return functional.interpolate(x, size[2:], mode="nearest")
    if mode != "linear" or corners not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        raise UnsupportedError(f"it is {mode} and {corners}. Use nearest, or linear with half_pixel")
    return functional.interpolate(x, size[2:], mode="bilinear", align_corners=corners == "align_corners")


def _depth_to_space(n: Any) -> Any:
    block, (batch, _, height, width) = n.setting("blocksize"), n.raw(0).shape
    if n.setting("mode") == "CRD":
        return functional.pixel_shuffle(n.tensor(0), block)
    spread = n.moved(
        lambda x: x.reshape(batch, block, block, -1, height, width), lambda x: x.permute(0, 3, 4, 1, 5, 2)
    )
    return spread.reshape(batch, -1, height * block, width * block)


def _space_to_depth(n: Any) -> Any:
    block, (batch, channels, height, width) = n.setting("blocksize"), n.raw(0).shape
    shape = batch, channels, height // block, block, width // block, block
    gathered = n.moved(lambda x: x.reshape(shape), lambda x: x.permute(0, 3, 5, 1, 2, 4))
    return gathered.reshape(batch, -1, height // block, width // block)


def _cast(n: Any) -> Any:
    name = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(n.setting("to"))).name
    dtype, x = getattr(torch, "int32" if name == "int64" else name), n.tensor(0)
    return x if x.dtype == dtype else x.to(dtype)


def _grid_sample(n: Any) -> Any:
    mode = n.setting("mode", default="linear")
    settings = n.setting("padding_mode", default="zeros"), bool(n.setting("align_corners"))
    return functional.grid_sample(
        *n.tensors(), {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode), *settings
    )


_SAME_NAME = (
    "Abs Add Ceil Cos Erf Exp Floor Log Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Sub Tanh Where"
)
_RENAMED = {
    "And": torch.logical_and,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSwish": functional.hardswish,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Mish": functional.mish,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Softplus": functional.softplus,
}
# Those that only move or pick values, so that what they give has their input's scale.
MOVERS: dict[str, Operator] = {
    "DepthToSpace": _depth_to_space,
    "Expand": lambda n: n.tensor(0).expand(np.broadcast_shapes(tuple(n.raw(0).shape), n.setting("shape", 1))),
    "Flatten": _flatten,
    "Gather": _gather,
    "MaxPool": _max_pool,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda n: n.tensor(0).repeat(n.setting("repeats", 1)),
    "Transpose": lambda n: n.tensor(0).permute(n.setting("perm") or list(range(len(n.raw(0).shape)))[::-1]),
    "Unsqueeze": _unsqueeze,
}
OPERATORS: dict[str, Operator] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    **MOVERS,
    "ArgMax": _arg(torch.argmax),
    "ArgMin": _arg(torch.argmin),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda n: torch.cat(n.tensors(), n.setting("axis")),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": _divide,
    "Einsum": lambda n: torch.einsum(n.setting("equation"), *n.tensors()),
    "Elu": lambda n: functional.elu(n.tensor(0), n.setting("alpha", default=1.0)),
    "Gelu": lambda n: functional.gelu(n.tensor(0), approximate=n.setting("approximate", default="none")),
    "Gemm": _gemm,
    "GlobalAveragePool": _mean,
    "GlobalMaxPool": _spatial(torch.amax),
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "HardSigmoid": _hard_sigmoid,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda n: functional.leaky_relu(n.tensor(0), n.setting("alpha", default=0.01)),
    "LogSoftmax": _softmax(torch.log_softmax),
    "MatMul": _matmul,
    "Max": _chained(torch.maximum),
    "Min": _chained(torch.minimum),
    "Pad": _pad,
    "Pow": _power,
    "PRelu": _prelu,
    "ReduceL2": _reduce(lambda x, *axes: torch.sqrt(torch.sum(x * x, *axes))),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _mean,
    "ReduceMin": _reduce(torch.amin),
    "ReduceSum": _reduce(torch.sum),
    "Resize": _resize,
    "Softmax": _softmax(torch.softmax),
    "Sum": _chained(torch.add),
    "Upsample": _resize,
}
