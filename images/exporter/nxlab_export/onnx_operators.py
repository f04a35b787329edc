"""Each ONNX operator, from opset 13 on, in the PyTorch operators that Arm's backend lowers best."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

from nxlab_export import onnx_moves, onnx_quantised, onnx_resize, onnx_windows
from nxlab_export.onnx_node import Node, Operator, UnsupportedError


def _plain(function: Callable[..., Any]) -> Operator:
    return lambda n: function(*n.tensors())


def _chained(function: Callable[..., Any]) -> Operator:
    return lambda n: functools.reduce(function, n.tensors())


def _gemm(n: Node) -> Any:
    a, alpha, beta = n.tensor(0), n.setting("alpha"), n.setting("beta")
    a = a.t() if n.setting("transA") else a
    b = n.tensor(1) if n.setting("transB") else n.as_tensor(n.raw(1).T, "weight")
    if alpha == beta == 1 and (n.raw(2) is None or n.raw(2).shape == b.shape[:1]):
        return functional.linear(a, b, n.bias())
    product = functional.linear(a, b) if alpha == 1 else functional.linear(a, b) * alpha
    return product if n.raw(2) is None else product + n.tensor(2) * beta


def _matmul(n: Node) -> Any:
    if n.is_constant(1) and len(n.raw(1).shape) == 2:
        return functional.linear(n.tensor(0), n.as_tensor(n.raw(1).T, "weight"))
    a, b = n.raw(0).shape, n.raw(1).shape
    if (
        n.is_quantised(0) and len(a) == len(b) >= 2 and a[:-2] == b[:-2]
    ):  # the backend's integer product is 3D
        product = torch.bmm(*(n.moved(lambda x: x.reshape(-1, *x.shape[-2:]), index=at) for at in (0, 1)))
        return product if len(a) == 3 else product.reshape(*a[:-1], b[-1])
    return torch.matmul(*n.tensors())


def _divide(n: Node) -> Any:
    a, b = n.tensors()
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _power(n: Node) -> Any:
    x, is_number = n.tensor(0), isinstance(n.raw(1), np.ndarray) and n.raw(1).size == 1
    y = torch.pow(x, n.raw(1).item() if is_number and n.raw(1).ndim <= x.ndim else n.tensor(1))
    return _as_type(y, x.dtype)


def _clip(n: Node) -> Any:
    x = n.tensor(0)
    if any(n.raw(at) is not None and not n.is_constant(at) for at in (1, 2)):
        return torch.clamp(x, n.tensor(1), n.tensor(2))
    low, high = (None if (one := n.constant(at)) is None else one.item() for at in (1, 2))
    if low is None or high is None or low > high or not x.is_floating_point():
        return x if low is None and high is None else torch.clamp(x, low, high)
    return functional.hardtanh(x, low, high)


def _hard_sigmoid(n: Node) -> Any:
    alpha, beta = n.setting("alpha"), n.setting("beta")
    if math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5:
        return functional.hardsigmoid(n.tensor(0))
    return functional.hardtanh(n.tensor(0) * alpha + beta, 0, 1)


def _prelu(n: Node) -> Any:
    x, slope = n.tensors()
    if slope.numel() == 1 or (slope.ndim == x.ndim - 1 and slope.shape[0] == slope.numel()):
        is_array = isinstance(n.raw(1), np.ndarray)
        return functional.prelu(x, n.as_tensor(n.raw(1).ravel(), "slope") if is_array else slope.flatten())
    return torch.relu(x) + slope * torch.clamp(x, max=0)


def _selu(n: Node) -> Any:
    return functional.elu(n.tensor(0), n.setting("alpha")) * n.setting("gamma")


def _softsign(n: Node) -> Any:
    x = n.tensor(0)
    return x / (torch.abs(x) + 1)


def _swish(n: Node) -> Any:
    x, alpha = n.tensor(0), n.setting("alpha")
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha)


def _softmax(function: Callable[..., Any]) -> Operator:
    return lambda n: function(n.tensor(0), n.setting("axis") % len(n.shape()))


def _reduce(
    function: Callable[..., Any],
    before: Callable[[Any], Any] = lambda x: x,
    after: Callable[[Any], Any] = lambda x: x,
) -> Operator:
    def apply(n: Node) -> Any:
        x, axes, keeps = n.tensor(0), n.setting("axes", 1), bool(n.setting("keepdims"))
        if n.setting("noop_with_empty_axes") and not axes:
            return _as_type(after(before(x)), x.dtype)
        if function is torch.mean and not x.is_floating_point():
            raise UnsupportedError("it takes integers. Cast them to float first")
        return _as_type(after(function(before(x), axes or list(range(x.ndim)), keeps)), x.dtype)

    return apply


def _product(x: Any, axes: list[int], keeps: bool) -> Any:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = torch.prod(x, axis, keeps)
    return x


def _square(x: Any) -> Any:
    return x * x


def _mean(n: Node) -> Any:
    shape, is_global = n.shape(), n.kind == "GlobalAveragePool"
    axes = range(2, len(shape)) if is_global else n.setting("axes", 1, [])
    is_spatial = len(shape) == 4 and sorted(axis % 4 for axis in axes) == [2, 3]
    if n.is_quantised(0) and is_spatial and n.setting("keepdims", default=1):  # a mean has inner steps
        n.needs_no("noop_with_empty_axes")
        return functional.avg_pool2d(n.tensor(0), shape[2:])
    return (_spatial if is_global else _reduce)(torch.mean)(n)


def _spatial(function: Callable[..., Any]) -> Operator:
    return lambda n: function(n.tensor(0), list(range(2, len(n.shape()))), True)


def _arg_max(n: Node) -> Any:
    """TOSA has only the first of the largest values."""
    axis, is_last = n.setting("axis") % len(n.shape()), n.setting("select_last_index")
    x = n.moved(lambda x: x.flip(axis)) if is_last else n.tensor(0)
    if n.kind == "ArgMin":
        x = -x if x.is_floating_point() else -1 - x
    found = torch.argmax(x, axis).to(torch.int32)
    if is_last:
        found = n.as_tensor(np.full([1] * found.ndim, x.shape[axis] - 1, np.int32), "last") - found
    return found.unsqueeze(axis) if n.setting("keepdims") else found


def _cumulative_sum(n: Node) -> Any:
    x, is_reversed = n.tensor(0), n.setting("reverse")
    axis = np.ravel(n.setting("axis", 1)).item() % x.ndim
    sums = torch.cumsum(x.flip(axis), axis).flip(axis) if is_reversed else torch.cumsum(x, axis)
    return _as_type(sums - x if n.setting("exclusive") else sums, x.dtype)


def _batch_norm(n: Node) -> Any:
    if n.setting("training_mode"):
        raise UnsupportedError("its training_mode is on. Export the model for inference")
    n.needs_no("momentum")  # only training has a use for it
    x, weight, bias, mean, variance = n.tensors()
    return functional.batch_norm(x, mean, variance, weight, bias, eps=n.setting("epsilon"))


def _last_axes(n: Node) -> list[int]:
    return list(range(n.setting("axis") % len(n.shape()), len(n.shape())))


def _layer_norm(n: Node) -> Any:
    x, weight, bias, epsilon = n.tensor(0), n.tensor(1), n.tensor(2), n.setting("epsilon")
    axes = _last_axes(n)
    shape = x.shape[axes[0] :]
    if weight.shape == shape and (bias is None or bias.shape == shape):
        y = functional.layer_norm(x, shape, weight, bias, epsilon)
    else:
        y = functional.layer_norm(x, shape, eps=epsilon) * weight
        y = y if bias is None else y + bias
    if not any(n.gives[1:]):
        return y
    mean = x.mean(axes, True)
    return y, mean, torch.rsqrt(_square(x - mean).mean(axes, True) + epsilon)


def _rms_norm(n: Node) -> Any:
    x = n.tensor(0)
    return x * torch.rsqrt(_square(x).mean(_last_axes(n), True) + n.setting("epsilon")) * n.tensor(1)


def _group_norm(n: Node) -> Any:
    x, weight, bias = n.tensors()
    groups, channels = n.setting("num_groups", default=x.shape[1]), x.shape[1]
    if weight.numel() != channels:  # before opset 21 they are for each group
        weight, bias = (
            n.as_tensor(np.repeat(np.asarray(n.constant(at)), channels // groups), f"repeated_{at}")
            for at in (1, 2)
        )
    return functional.group_norm(x, groups, weight, bias, n.setting("epsilon"))


def _lp_norm(n: Node) -> Any:
    x, axis = n.tensor(0), n.setting("axis")
    is_squared = n.choice("p", {1: False, 2: True})
    total = torch.clamp(
        torch.sum(_square(x) if is_squared else x.abs(), axis, True), torch.finfo(x.dtype).tiny
    )
    return x * (torch.rsqrt(total) if is_squared else torch.reciprocal(total))


def _local_response_norm(n: Node) -> Any:
    """The sum over neighbouring channels is a 1×1 convolution."""
    x, size = n.tensor(0), n.setting("size")
    apart = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = (apart >= -((size - 1) // 2)) & (apart <= size // 2)
    weight = n.like(x, near[..., None, None] * n.setting("alpha") / size, "weight")
    bias = n.like(x, np.full(x.shape[1], n.setting("bias")), "offset")
    return x * torch.pow(functional.conv2d(_square(x), weight, bias), -n.setting("beta"))


def _as_type(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.to(dtype)


def _cast(n: Node) -> Any:
    """The backend has no int64 and no uint8. Pixels of uint8 are held as floats, and other bytes as int32."""
    n.needs_no("saturate", "round_mode")  # they are for float8
    x, name = n.tensor(0), np.dtype(onnx.helper.tensor_dtype_to_np_dtype(n.setting("to"))).name
    if name == "uint16" or (n.is_unsigned and x.dtype in (torch.int8, torch.int16)):
        raise UnsupportedError("it casts to uint16, or from a quantised unsigned type. Use signed types")
    if name == "uint8" and x.is_floating_point():
        return x if n.is_unsigned else torch.floor(_as_type(x, torch.float32))
    return _as_type(x, getattr(torch, "int32" if name in ("int64", "uint8") else name))


def _grid_sample(n: Node) -> Any:
    modes = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear"}
    mode = n.choice("mode", modes | {"cubic": "bicubic", "bicubic": "bicubic"})
    edges = n.choice("padding_mode", {name: name for name in ("zeros", "border", "reflection")})
    return functional.grid_sample(*n.tensors(), mode, edges, bool(n.setting("align_corners")))


def _affine_grid(n: Node) -> Any:
    theta, (batch, _, *sizes), corners = n.tensor(0), n.setting("size", 1), n.setting("align_corners")
    lines = [np.linspace(-1, 1, size) * (1 if corners else 1 - 1 / size) for size in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    flat = n.like(theta, np.tile(points.reshape(1, -1, len(sizes) + 1), (batch, 1, 1)), "points")
    return torch.bmm(flat, theta.transpose(1, 2)).reshape(batch, *sizes, len(sizes))


_SAME_NAME = (
    "Abs Acos Add Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh"
    " Sqrt Sub Tan Tanh Where"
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
    "Xor": torch.logical_xor,
}
# Those that only move or pick values, so that what they give has their input's scale.
MOVERS = {**onnx_moves.MOVERS, "MaxPool": onnx_windows.max_pool}
OPERATORS: dict[str, Operator] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    **{name: onnx_moves.keeping_scale(operator) for name, operator in MOVERS.items()},
    "AffineGrid": _affine_grid,
    "ArgMax": _arg_max,
    "ArgMin": _arg_max,
    "AveragePool": onnx_windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Celu": lambda n: functional.celu(n.tensor(0), n.setting("alpha")),
    "Clip": _clip,
    "Concat": onnx_moves.concat,
    "Conv": onnx_windows.conv,
    "ConvTranspose": onnx_windows.conv_transpose,
    "CumSum": _cumulative_sum,
    "DequantizeLinear": onnx_quantised.dequantise_linear,
    "Div": _divide,
    "Dropout": onnx_moves.dropout,
    "Einsum": lambda n: torch.einsum(n.setting("equation"), *n.tensors()),
    "Elu": lambda n: functional.elu(n.tensor(0), n.setting("alpha")),
    "Gelu": lambda n: functional.gelu(n.tensor(0), approximate=n.setting("approximate")),
    "Gemm": _gemm,
    "GlobalAveragePool": _mean,
    "GlobalMaxPool": _spatial(torch.amax),
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda n: n.raw(0),
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda n: functional.leaky_relu(n.tensor(0), n.setting("alpha")),
    "LogSoftmax": _softmax(torch.log_softmax),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "MatMul": _matmul,
    "Max": _chained(torch.maximum),
    "Mean": lambda n: _chained(torch.add)(n) * (1 / len(n.takes)),
    "Min": _chained(torch.minimum),
    "Mod": lambda n: n.choice("fmod", {0: torch.remainder, 1: torch.fmod})(*n.tensors()),
    "Pad": onnx_moves.pad,
    "Pow": _power,
    "PRelu": _prelu,
    "QuantizeLinear": onnx_quantised.quantise_linear,
    "ReduceL1": _reduce(torch.sum, torch.abs),
    "ReduceL2": _reduce(torch.sum, _square, torch.sqrt),
    "ReduceLogSum": _reduce(torch.sum, after=torch.log),
    "ReduceLogSumExp": _reduce(torch.logsumexp),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _mean,
    "ReduceMin": _reduce(torch.amin),
    "ReduceProd": _reduce(_product),
    "ReduceSum": _reduce(torch.sum),
    "ReduceSumSquare": _reduce(torch.sum, _square),
    "Resize": onnx_resize.resize,
    "RMSNormalization": _rms_norm,
    "ScatterND": onnx_moves.scatter_nd,
    "Selu": _selu,
    "Softmax": _softmax(torch.softmax),
    "Softsign": _softsign,
    "Sum": _chained(torch.add),
    "Swish": _swish,
}
