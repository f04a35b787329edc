"""ONNX's Resize. It first works out where each result is sampled, and then finds operators that sample there.

PyTorch's own resizes become one TOSA operator, so they come first. Any other is a gather or a matrix product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from torch.nn import functional

from nxlab_export import torch_resizes
from nxlab_export.answer import Array
from nxlab_export.onnx_moves import picked, picked_along
from nxlab_export.onnx_node import Node, UnsupportedError

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_NEAR_PIXELS = 1e-3  # float32 coordinates are about that far off at the end of a long row
_CUBIC_REACH = 2
_MOST_NUMERATOR, _MOST_GROWTH, _MOST_SHRINKING = 1024, 256, 16  # TOSA's limits


@dataclass(frozen=True)
class _Axis:
    size: int
    scale: float
    at: Array  # where in the input each result lies

    def samples_at(self, other: Array) -> bool:
        ours, theirs = (np.clip(one, 0, self.size - 1) for one in (self.at, other))
        return bool(np.allclose(ours, theirs, rtol=0, atol=_NEAR_PIXELS))


@dataclass(frozen=True)
class _Filter:
    cubic_a: float | None  # None for a linear one
    antialias: bool
    exclude_outside: bool

    def weights(self, distances: Array) -> Array:
        d, a = np.abs(distances), self.cubic_a
        if a is None:
            return np.asarray(np.maximum(1 - d, 0))
        return np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))

    def matrix(self, axis: _Axis) -> Array:
        """Gives the weight of each input in each result."""
        stretch = min(axis.scale, 1) if self.antialias else 1
        reach = math.ceil(_CUBIC_REACH / stretch)
        taps = np.floor(axis.at).astype(int)[:, None] + np.arange(-reach, reach + 1)
        weights = self.weights((taps - axis.at[:, None]) * stretch)
        if self.exclude_outside:
            weights *= (taps >= 0) & (taps < axis.size)
        weights /= np.maximum(weights.sum(1, keepdims=True), np.finfo(np.float32).tiny)
        matrix = np.zeros((len(taps), axis.size), np.float32)
        np.add.at(matrix, (np.arange(len(taps))[:, None], np.clip(taps, 0, axis.size - 1)), weights)
        return matrix


def resize(n: Node) -> Any:
    axes, mode = _axes(n), n.choice("mode", {name: name for name in ("nearest", "linear", "cubic")})
    rounding, fill = n.choice("nearest_mode", _ROUNDINGS), n.setting("extrapolation_value")
    cubic_a, antialias = n.setting("cubic_coeff_a"), bool(n.setting("antialias"))
    shrinks = any(axis.scale < 1 for axis in axes.values())
    how = _Filter(
        cubic_a if mode == "cubic" else None, antialias and shrinks, bool(n.setting("exclude_outside"))
    )
    crops = n.setting("coordinate_transformation_mode") == "tf_crop_and_resize"
    outside = {at: crops & ((axis.at < 0) | (axis.at > axis.size - 1)) for at, axis in axes.items()}
    is_inside = not any(one.any() for one in outside.values())
    if mode == "nearest":
        if not is_inside:
            raise UnsupportedError("its roi reaches outside the input, which only linear and cubic may do")
        # Before opset 11, ONNX Runtime rounds up where it shrinks.
        rounded = {
            at: np.ceil(axis.at) if n.saved_opset < 11 and axis.scale < 1 else rounding(axis.at)
            for at, axis in axes.items()
        }
        return _nearest(
            n, {at: np.clip(one, 0, axes[at].size - 1).astype(int) for at, one in rounded.items()}
        )
    if n.is_unsigned or not (n.is_quantised(0) or n.tensor(0).is_floating_point()):
        raise UnsupportedError(f"its mode is {mode} on integers. Cast them to float first")
    if is_inside and not how.antialias and (planes := _planes(n, axes)):
        sides = [axes.get(at) or _Axis(n.shape()[at], 1, np.arange(n.shape()[at])) for at in planes]
        if way := _bilinear(n, sides) if mode == "linear" else _bicubic(n, sides, how):
            return _over_planes(n, planes, way)
    x, n.is_dense_resize = n.tensor(0), bool(axes)
    for at, axis in axes.items():
        weight = n.like(x, how.matrix(axis) * ~outside[at][:, None], f"weight_{at}")
        bias = n.like(x, outside[at] * fill, f"bias_{at}") if outside[at].any() else None
        is_last = at == x.ndim - 1
        x = functional.linear(x if is_last else x.transpose(at, -1), weight, bias)
        x = x if is_last else x.transpose(at, -1)
    return x


def _axes(n: Node) -> dict[int, _Axis]:
    """Gives those that change. The sums are in float32, as in ONNX Runtime, so that ties fall alike."""
    shape = n.shape()
    named = [axis % len(shape) for axis in n.setting("axes", default=range(len(shape)))]
    sizes = np.array([shape[axis] for axis in named], np.float32)
    roi = np.reshape(n.setting("roi", 1, [0] * len(named) + [1] * len(named)), (2, -1)).astype(np.float32)
    wanted, scales = n.setting("sizes", 3), np.array(n.setting("scales", 2, []), np.float32)
    policies = {"stretch": None, "not_larger": np.min, "not_smaller": np.max}
    common = n.choice("keep_aspect_ratio_policy", policies) if n.saved_opset >= 18 else None
    if wanted:
        scales = np.array(wanted, np.float32) / sizes
        if common:
            scales = np.full_like(scales, common(scales))
            wanted = np.floor(scales * sizes + 0.5)
    else:
        wanted = scales * sizes
    crops = n.setting("coordinate_transformation_mode") == "tf_crop_and_resize"
    axes = {}
    for index, axis in enumerate(named):
        ends = tuple(roi[:, index]) if crops else (0, 1)
        if scales[index] != 1 or ends != (0, 1):
            at = _coordinates(n, shape[axis], int(wanted[index]), scales[index], *ends)
            axes[axis] = _Axis(shape[axis], float(scales[index]), at)
    return axes


def _coordinates(n: Node, size: int, wanted: int, scale: Any, start: Any, end: Any) -> Array:
    steps = np.arange(wanted, dtype=np.float32)
    centres, corners = (steps + 0.5) / scale - 0.5, steps * (size - 1) / max(wanted - 1, 1)
    cropped = start * (size - 1) + corners * (end - start)
    ways = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + size / 2 * (1 - wanted / (scale * size)),
        "pytorch_half_pixel": centres if wanted > 1 else steps,
        "align_corners": corners,
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
        "tf_crop_and_resize": cropped if wanted > 1 else steps + (start + end) * (size - 1) / 2,
    }
    return np.asarray(n.choice("coordinate_transformation_mode", ways))


def _planes(n: Node, changed: dict[int, Any]) -> tuple[int, int] | None:
    """Gives the axes of height and width, if it resizes a batch of images in either layout."""
    fitting = [planes for planes in ((2, 3), (1, 2)) if set(changed) <= set(planes)]
    return fitting[0] if changed and fitting and len(n.shape()) == 4 else None


def _over_planes(n: Node, planes: tuple[int, int], way: Any) -> Any:
    if planes == (2, 3):
        return way(n.tensor(0))
    return way(n.moved(lambda x: x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)


def _tosa_takes(wanted: int, size: int) -> bool:
    ratio = Fraction(wanted, size) if wanted and size else Fraction(1)
    return ratio.numerator <= _MOST_NUMERATOR and Fraction(1, _MOST_SHRINKING) < ratio <= _MOST_GROWTH


def _nearest(n: Node, indexes: dict[int, Array]) -> Any:
    shape = n.shape()
    if (planes := _planes(n, indexes)) and all(
        np.array_equal(
            own, np.floor(np.arange(len(own), dtype=np.float32) * np.float32(shape[at] / len(own)))
        )
        and np.array_equal(own, np.arange(len(own)) * shape[at] // len(own))  # TOSA's sums are exact
        and _tosa_takes(len(own), shape[at])
        for at, own in indexes.items()
    ):
        size = [len(indexes[at]) if at in indexes else shape[at] for at in planes]
        return _over_planes(n, planes, lambda x: functional.interpolate(x, size, mode="nearest"))
    return picked_along(n, indexes)


def _bilinear(n: Node, sides: list[_Axis]) -> Any:
    """Gives a function of an NCHW tensor, or None if PyTorch has no resize that samples there."""
    size = [len(side.at) for side in sides]

    def is_spaced(by: int, shift: float) -> bool:
        return all(
            _tosa_takes(wanted - by, side.size - by)
            and side.samples_at((np.arange(wanted) + shift) * (side.size - by) / max(wanted - by, 1) - shift)
            for side, wanted in zip(sides, size, strict=True)
        )

    if (centres := is_spaced(0, 0.5)) or is_spaced(1, 0):
        return lambda x: functional.interpolate(x, size, mode="bilinear", align_corners=not centres)

    def asymmetric(x: Any) -> Any:
        """With one more row and column on both sides of it, the corners are aligned."""
        x = n.kept(functional.pad(x, [0, 1, 0, 1], "replicate"))
        x = functional.interpolate(x, [one + 1 for one in size], mode="bilinear", align_corners=True)
        return picked(n, picked(n, x, 2, np.arange(size[0])), 3, np.arange(size[1]))

    return asymmetric if is_spaced(0, 0) else None


def _bicubic(n: Node, sides: list[_Axis], how: _Filter) -> Any:
    """By a whole factor, each place within a pixel has its own kernel, which costs far less than a matrix."""
    factor = len(sides[0].at) // sides[0].size
    places = sides[0].at[:factor]
    is_regular = factor > 1 and not how.exclude_outside and np.abs(places).max() < 1
    if not is_regular or not all(
        len(side.at) == factor * side.size
        and np.allclose(side.at, np.add.outer(np.arange(side.size), places).ravel(), 0, _NEAR_PIXELS)
        for side in sides
    ):
        return None
    taps = how.weights(np.arange(-_CUBIC_REACH, _CUBIC_REACH + 1) - places[:, None])
    kernels = np.einsum("ay,bx->abyx", taps, taps).reshape(factor**2, 1, *2 * taps.shape[1:])
    return lambda x: torch_resizes.enlarged(x, n.like(x, np.tile(kernels, (x.shape[1], 1, 1, 1)), "weight"))
