"""ONNX's convolutions and pools. ONNX pads each side by itself, where PyTorch pads both alike."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.nn import functional

from nxlab_export.answer import Array
from nxlab_export.onnx_moves import last_first, picked
from nxlab_export.onnx_node import Node, Scaled, UnsupportedError

_LOWEST = float(np.finfo(np.float16).min)


@dataclass(frozen=True)
class _Axis:
    """How a window moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def steps(self, *, ceil: bool) -> int:
        """Counts the windows. One that would start in the padding at the end is left out."""
        count = (self.size + self.before + self.after - self.span + ceil * (self.stride - 1)) // self.stride
        return count if ceil and count * self.stride >= self.size + self.before else count + 1

    def reach(self, *, ceil: bool) -> int:
        """Gives how far the last window ends beyond the input."""
        return max((self.steps(ceil=ceil) - 1) * self.stride + self.span - self.size - self.before, 0)

    def padded_by(self, total: int, *, is_upper: bool) -> "_Axis":
        total = max(total, 0)
        before = total // 2 if is_upper else total - total // 2
        return replace(self, before=before, after=total - before)

    def counts(self, *, ceil: bool, with_padding: bool) -> Array:
        """Gives the number of values that each window averages."""
        starts = np.arange(self.steps(ceil=ceil))[:, None] * self.stride - self.before
        taps = starts + np.arange(self.kernel) * self.dilation
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        return np.asarray(((taps >= low) & (taps < high)).sum(1))


def _axes(n: Node, kernel: list[int]) -> tuple[list[_Axis], bool | None]:
    """Also says whether SAME padding has its odd unit at the end, or gives None if there is no such padding."""
    rank = len(kernel)
    if not 1 <= rank <= 3:
        raise UnsupportedError(f"its kernel_shape has {rank} axes, and may have 1 to 3")
    is_upper = n.choice("auto_pad", {"NOTSET": None, "VALID": None, "SAME_UPPER": True, "SAME_LOWER": False})
    strides, dilations = (n.setting(name, default=[1] * rank) for name in ("strides", "dilations"))
    pads = n.setting("pads", default=[0] * 2 * rank)
    pads = pads if n.setting("auto_pad") == "NOTSET" else [0] * 2 * rank
    columns = n.shape()[2:], kernel, strides, dilations, pads[:rank], pads[rank:]
    return [_Axis(*row) for row in zip(*columns, strict=True)], is_upper


def _sliding(n: Node, kernel: list[int]) -> list[_Axis]:
    axes, is_upper = _axes(n, kernel)
    if is_upper is None:
        return axes
    return [
        a.padded_by((math.ceil(a.size / a.stride) - 1) * a.stride + a.span - a.size, is_upper=is_upper)
        for a in axes
    ]


def _each(axes: list[_Axis], *names: str) -> list[list[int]]:
    return [[getattr(axis, name) for axis in axes] for name in names]


def _native_ceil(axes: list[_Axis], *, ceil: bool) -> bool | None:
    """Gives the ceil_mode with which a PyTorch pool has the same windows, or None if it has them with neither."""
    for mode in (ceil, not ceil):
        if all(
            2 * a.before <= a.kernel and replace(a, after=a.before).steps(ceil=mode) == a.steps(ceil=ceil)
            for a in axes
        ):
            return mode
    return None


def conv(n: Node) -> Any:
    axes = _sliding(n, list(n.shape(1)[2:]))
    n.needs_no("kernel_shape")  # the weights have it
    strides, before, after, dilations = _each(axes, "stride", "before", "after", "dilation")
    is_even = before == after
    x = n.tensor(0) if is_even else n.moved(lambda x: functional.pad(x, last_first(before, after), value=0))
    window = strides, before if is_even else [0] * len(axes), dilations
    return getattr(functional, f"conv{len(axes)}d")(x, n.tensor(1), n.bias(), *window, n.setting("group"))


def conv_transpose(n: Node) -> Any:
    """What the padding takes from one side more than PyTorch can is cut off afterwards."""
    axes, is_upper = _axes(n, list(n.shape(1)[2:]))
    n.needs_no("kernel_shape")
    extras = n.setting("output_padding", default=[0] * len(axes))
    whole = [(a.size - 1) * a.stride + a.span + extra for a, extra in zip(axes, extras, strict=True)]
    asked = n.setting("output_shape", default=[])[-len(axes) :]
    if asked or is_upper is not None:
        sizes = asked or [a.size * a.stride for a in axes]
        axes = [
            a.padded_by(most - size, is_upper=bool(is_upper))
            for a, most, size in zip(axes, whole, sizes, strict=True)
        ]
    sizes = asked or [most - a.before - a.after for a, most in zip(axes, whole, strict=True)]
    padding, output_padding = [], []
    for a, size in zip(axes, sizes, strict=True):
        after = (a.size - 1) * a.stride + a.span - a.before - size
        padding.append(
            min(a.before if 0 <= a.before - after < a.stride else max(after, 0), a.before, a.span - 1)
        )
        output_padding.append(max(padding[-1] - after, 0))
        if output_padding[-1] >= a.stride:
            raise UnsupportedError(
                "its output_shape or output_padding adds a whole stride, and must add less"
            )
    strides, dilations = _each(axes, "stride", "dilation")
    x, weight = n.tensor(0), n.raw(1)
    if max(dilations) > 1 and n.is_constant(1):
        weight, dilations = _spread(weight, axes), [1] * len(axes)
    y = getattr(functional, f"conv_transpose{len(axes)}d")(
        x,
        n.as_tensor(weight, "input_1"),
        n.bias(),
        strides,
        padding,
        output_padding,
        n.setting("group"),
        dilations,
    )
    for axis, (a, taken, size) in enumerate(zip(axes, padding, sizes, strict=True), 2):
        y = picked(n, y, axis, np.arange(size) + a.before - taken)
    return y


def _spread(weight: Array | Scaled, axes: list[_Axis]) -> Array | Scaled:
    """Puts zeros between a kernel's weights, as TOSA's transposed convolution has no dilation."""
    values = weight.integers if isinstance(weight, Scaled) else weight
    spread = np.zeros([*values.shape[:2], *(a.span for a in axes)], values.dtype)
    if isinstance(weight, Scaled):
        spread += weight.zero_point.reshape([-1 if at == weight.axis else 1 for at in range(values.ndim)])
    spread[tuple(slice(None, None, step) for step in (1, 1, *(a.dilation for a in axes)))] = values
    return replace(weight, integers=spread) if isinstance(weight, Scaled) else spread


def max_pool(n: Node) -> Any:
    axes, ceil = _sliding(n, n.setting("kernel_shape")), bool(n.setting("ceil_mode"))
    n.needs_no("storage_order")  # it orders the second output
    kernel, strides, before, dilations = _each(axes, "kernel", "stride", "before", "dilation")
    pool = getattr(functional, f"max_pool{len(axes)}d")
    if (native := _native_ceil(axes, ceil=ceil)) is not None:
        return pool(n.tensor(0), kernel, strides, before, dilations, native)
    # A repeated edge changes no maximum and, unlike a very low number, leaves the range of int8 as it is.
    fill = {"mode": "replicate"} if max(dilations) == 1 else {"value": _LOWEST}
    pads = last_first(before, [a.reach(ceil=ceil) for a in axes])
    padded = n.moved(lambda x: functional.pad(x, pads, **fill))
    return pool(padded, kernel, strides, [0] * len(axes), dilations)


def average_pool(n: Node) -> Any:
    axes, ceil = _sliding(n, n.setting("kernel_shape")), bool(n.setting("ceil_mode"))
    with_padding = bool(n.setting("count_include_pad"))
    kernel, strides, before, after, dilations = _each(axes, "kernel", "stride", "before", "after", "dilation")
    pool, native = getattr(functional, f"avg_pool{len(axes)}d"), _native_ceil(axes, ceil=ceil)
    if max(dilations) == 1 and native is not None and (not with_padding or (before, ceil) == (after, native)):
        return pool(n.tensor(0), kernel, strides, before, native, with_padding)
    pads, channels = last_first(before, [a.reach(ceil=ceil) for a in axes]), n.shape()[1]
    x = n.moved(lambda x: functional.pad(x, pads, value=0)) if any(pads) else n.tensor(0)
    if max(dilations) == 1:
        y = pool(x, kernel, strides)
    else:
        weight = n.like(x, np.full([channels, 1, *kernel], 1 / math.prod(kernel)), "weight")
        y = getattr(functional, f"conv{len(axes)}d")(x, weight, None, strides, 0, dilations, channels)
    counts = functools.reduce(
        np.multiply.outer, [a.counts(ceil=ceil, with_padding=with_padding) for a in axes]
    )
    shares = math.prod(kernel) / np.maximum(counts, 1)
    return y if (shares == 1).all() else y * n.like(y, shares[None, None], "shares")
