"""Rewrites the resizes for which TOSA has no operator. These are rules of `torch_rewrites`."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from nxlab_export.answer import Made

Form = Callable[..., Any]

_aten = torch.ops.aten
_MOST_SHRINKING = 16  # TOSA's RESIZE takes less than this
_MOST_CELLS = 64  # the backend gives each cell of an uneven adaptive pool its own operators
_CUBIC_REACH = 2


def mixed(x: Any, down: Any, across: Any) -> Any:
    """Any resize mixes the columns, and then the rows."""
    return F.linear(F.linear(x, across).transpose(-1, -2), down).transpose(-1, -2)


def warn_of_dense(made: Made, places: list[str]) -> None:
    if places:
        made.warn(
            "dense-resize",
            f"TOSA has no such resize, so these become matrix products, which cost far more: {'; '.join(places)}.",
        )


def enlarged(x: Any, weight: Any) -> Any:
    """Each channel has a filter for each new pixel of an old one."""
    padded = F.pad(x, [weight.shape[-1] // 2] * 4, "replicate")
    by = math.isqrt(len(weight) // x.shape[1])
    return F.pixel_shuffle(F.conv2d(padded, weight, groups=x.shape[1]), by)


def _dense(down: Any, across: Any) -> Form:
    return partial(mixed, down=down, across=across)


def picked(x: Any, dim: int, indexes: Sequence[int]) -> Any:
    """Joins as few slices as it can, since the backend has no gather along a spatial axis."""
    runs: list[list[int]] = []
    for index in indexes:
        run = runs[-1] if runs else []
        if run and index > run[-1] and (len(run) == 1 or index - run[-1] == run[1] - run[0]):
            run.append(index)
        else:
            runs.append([index])
    dim %= x.ndim
    parts = [_aten.slice(x, dim, run[0], run[-1] + 1, run[1] - run[0] if run[1:] else 1) for run in runs]
    return torch.cat(parts, dim) if parts[1:] else parts[0]


def _matrices(a: Any, along: Callable[[Any, int], Any]) -> list[Any]:
    """Learns each axis's mixing from the operator itself, which `along` applies to that axis alone."""
    # With a single column, PyTorch's antialiasing goes wrong.
    eyes = [torch.eye(size)[None, :, :, None].repeat(1, 1, 1, 2) for size in a.x.shape[-2:]]
    return [along(eye, axis)[0, :, :, 0].T.contiguous().to(a.x.dtype) for axis, eye in enumerate(eyes)]


def _interpolation(a: Any, mode: str, *, antialias: bool = False) -> list[Any]:
    def along(eye: Any, axis: int) -> Any:
        to = (
            {"size": (a.output_size[axis], 2)}
            if a.output_size
            else {"scale_factor": (a.scale_factors[axis], 1)}
        )
        corners = getattr(a, "align_corners", None)
        return F.interpolate(eye, **to, mode=mode, align_corners=corners, antialias=antialias)

    return _matrices(a, along)


def _size(a: Any) -> list[int]:
    olds = a.x.shape[-2:]
    return list(a.output_size or (int(old * by) for old, by in zip(olds, a.scale_factors, strict=True)))


def _whole_factors(a: Any) -> list[int] | None:
    factors = a.scale_factors or [new / old for new, old in zip(a.output_size, a.x.shape[-2:], strict=True)]
    return list(map(int, factors)) if all(one == int(one) for one in factors) else None


def _nearest(a: Any, mode: str = "nearest") -> Form | None:
    """TOSA finds each pixel in exact fractions, and PyTorch in floats, which can fall just short of a whole one."""
    rows, columns = (one.argmax(1).tolist() for one in _interpolation(a, mode))
    ratios = [Fraction(by).limit_denominator() for by in a.scale_factors or ()]
    ratios = ratios or list(map(Fraction, a.output_size, a.x.shape[-2:]))
    exact = [[at // ratio for at in range(size)] for ratio, size in zip(ratios, _size(a), strict=True)]
    if mode == "nearest" and [rows, columns] == exact and not _is_steep(a):
        return None
    return lambda x: picked(picked(x, -2, rows), -1, columns)


def _is_steep(a: Any) -> bool:
    less = int(getattr(a, "align_corners", False))
    pairs = zip(a.x.shape[-2:], _size(a), strict=True)
    return any(old - less >= _MOST_SHRINKING * (new - less) and old > 1 for old, new in pairs)


def _nearest_exact(a: Any) -> Form | None:
    if factors := _whole_factors(a):
        return lambda x: F.interpolate(x, scale_factor=tuple(map(float, factors)))
    return _nearest(a, "nearest-exact")


def _bilinear(a: Any) -> Form | None:
    """The backend has its own way for the steepest that TOSA lacks."""
    is_limit = [old / _MOST_SHRINKING for old in a.x.shape[-2:]] == _size(a) and not a.align_corners
    return _dense(*_interpolation(a, "bilinear")) if _is_steep(a) and not is_limit else None


def _bicubic(a: Any) -> Form:
    """Enlarging by a whole factor is a depthwise convolution, with a filter for each new pixel of an old one."""
    factors = _whole_factors(a)
    if not factors or a.align_corners or factors[0] != factors[1]:
        return _dense(*_interpolation(a, "bicubic"))
    by, channels, width = factors[0], a.x.shape[1], 2 * _CUBIC_REACH + 1
    eye = torch.eye(width)[None, :, :, None]
    taps = F.interpolate(eye, scale_factor=(by, 1), mode="bicubic")[0, :, _CUBIC_REACH * by :, 0].T[:by]
    weight = torch.einsum("ai,bj->abij", taps, taps).reshape(-1, 1, width, width).repeat(channels, 1, 1, 1)
    weight = weight.to(a.x.dtype)
    return lambda x: enlarged(x, weight)


def _antialiased(a: Any, mode: str) -> Form:
    return _dense(*_interpolation(a, mode, antialias=True))


def _adaptive_average(a: Any) -> Form | None:
    olds, news = a.x.shape[-2:], a.output_size
    if not any(old % new for old, new in zip(olds, news, strict=True)):
        window = [old // new for old, new in zip(olds, news, strict=True)]
        return None if news[0] * news[1] == 1 else lambda x: F.avg_pool2d(x, window)
    if not any(new % old for old, new in zip(olds, news, strict=True)):
        return lambda x: F.interpolate(x, size=news)
    if news[0] * news[1] <= _MOST_CELLS:
        return None
    return _dense(*_matrices(a, lambda eye, axis: F.adaptive_avg_pool2d(eye, (news[axis], 1))))


RULES: dict[Any, Callable[[Any], Form | None]] = {
    _aten.upsample_nearest2d.vec: lambda a: None if _whole_factors(a) else _nearest(a),
    _aten.upsample_bilinear2d.vec: _bilinear,
    _aten._upsample_nearest_exact2d.vec: _nearest_exact,
    _aten.upsample_bicubic2d.vec: _bicubic,
    _aten._upsample_bilinear2d_aa.vec: partial(_antialiased, mode="bilinear"),
    _aten._upsample_bicubic2d_aa.vec: partial(_antialiased, mode="bicubic"),
    _aten.adaptive_avg_pool2d.default: _adaptive_average,
}
