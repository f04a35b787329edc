"""Computes LDR-FLIP (Andersson and others, 2020), with the paper's constants and its usual viewing distance.

A picture is first seen by itself, so one that is held against two others is filtered only once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nxlab.quality.filters import Filter, bands, gaussian
from nxlab.workloads.arrays import Values

_PIXELS_PER_DEGREE = 3840 * math.pi / 180  # a 4K display, as far away as it is wide
_RADIUS = 10
_COLOUR_POWER, _KNEE, _AT_KNEE = 0.7, 0.4, 0.95
_TINY = np.float32(1e-30)

# From linear sRGB to XYZ with white at 1, and on to an achromatic and two opponent channels.
_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
_XYZ /= _XYZ.sum(axis=1, keepdims=True)
_OPPONENT = np.array([[0, 1, 0], [1, -1, 0], [0, 1, -1]]) @ _XYZ
_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])


def _sensitivity(spread: float) -> Values:
    return gaussian(_PIXELS_PER_DEGREE * math.sqrt(spread / 2) / math.pi, _RADIUS)


def _detector(weights: Values) -> Filter:
    """Its positive weights add up to 1, and its negative ones to -1."""
    positive, negative = weights.clip(min=0), weights.clip(max=0)
    return Filter(positive / positive.sum() - negative / negative.sum())


_ACHROMATIC, _RED_GREEN, _WIDE_BLUE, _NARROW_BLUE = map(
    Filter, map(_sensitivity, (0.0047, 0.0053, 0.04, 0.025))
)
# Blue against yellow is the sum of two Gaussians. Each weighs its height times its area.
_BLUES = np.array(
    [
        height / math.sqrt(spread) / _sensitivity(spread).max() ** 2
        for height, spread in ((34.1, 0.04), (13.5, 0.025))
    ]
)
_RGB = np.linalg.inv(_OPPONENT)[:, [0, 1, 2, 2]] * [1, 1, *_BLUES / _BLUES.sum()]

_FEATURE_SIGMA = 0.082 * _PIXELS_PER_DEGREE / 2
_BELL, _OFFSETS = (
    np.pad(gaussian(_FEATURE_SIGMA, _RADIUS - 1), 1),
    np.arange(-_RADIUS, _RADIUS + 1) / _FEATURE_SIGMA,
)
_SMOOTH, _EDGE, _POINT = Filter(_BELL), _detector(-_OFFSETS * _BELL), _detector((_OFFSETS**2 - 1) * _BELL)


@dataclass(frozen=True)
class _Seen:
    colour: Values  # L*a*b*, with less colour where it is dark
    edges: Values
    points: Values


def means(pictures: Sequence[Values], pairs: Sequence[tuple[int, int]]) -> list[float]:
    """Gives each pair's mean error. A picture is float32 sRGB from 0 to 1, of [3, height, width]."""
    _, height, width = pictures[0].shape
    padded = [np.pad(one, [(0, 0), (_RADIUS, _RADIUS), (_RADIUS, _RADIUS)], "edge") for one in pictures]
    totals = np.zeros(len(pairs))
    for rows in bands(height + 2 * _RADIUS, width, _RADIUS):
        seen = [_seen(one[:, rows]) for one in padded]
        totals += [_errors(seen[first], seen[second]).sum(dtype="f8") for first, second in pairs]
    return [float(total) / (height * width) for total in totals]


def _seen(srgb: Values) -> _Seen:
    linear = _power((srgb + 0.055) * (1 / 1.055), 2.4)
    np.copyto(linear, srgb * (1 / 12.92), where=srgb <= 0.04045)
    light, red, blue = _mixed(_OPPONENT, linear)
    blurred = [_ACHROMATIC.both(light), _RED_GREEN.both(red), _WIDE_BLUE.both(blue), _NARROW_BLUE.both(blue)]
    smooth = _SMOOTH.down(light)
    edges, points = (_length(one.across(smooth), _SMOOTH.across(one.down(light))) for one in (_EDGE, _POINT))
    return _Seen(_adjusted_lab(_mixed(_RGB, np.stack(blurred)).clip(0, 1)), edges, points)


def _adjusted_lab(linear: Values) -> Values:
    xyz = _mixed(_XYZ, linear)
    roots = _power(xyz, 1 / 3)
    np.copyto(roots, xyz * (841 / 108) + 4 / 29, where=xyz <= (6 / 29) ** 3)
    lab = _mixed(_LAB, roots)
    lab[0] -= 16
    lab[1:] *= 0.01 * lab[0]
    return lab


def _distance(first: Values, second: Values) -> Values:
    light, *colours = first - second
    return _power(np.abs(light) + _length(*colours), _COLOUR_POWER)


def _errors(first: _Seen, second: _Seen) -> Values:
    share = _distance(first.colour, second.colour) * (1 / _GREEN_TO_BLUE)
    # The slope is steep up to the knee and gentle beyond it, so the lower line is the curve.
    colour = np.minimum(
        share * (_AT_KNEE / _KNEE), _AT_KNEE + (share - _KNEE) * ((1 - _AT_KNEE) / (1 - _KNEE))
    )
    feature = np.maximum(np.abs(first.edges - second.edges), np.abs(first.points - second.points))
    errors = _power(colour, 1 - np.sqrt(feature * math.sqrt(0.5)))
    return np.asarray(errors * (colour > 1e-12))


def _mixed(matrix: Values, planes: Values) -> Values:
    return np.asarray((matrix.astype("f4") @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:]))


def _length(first: Values, second: Values) -> Values:
    return np.asarray(np.sqrt(first * first + second * second))


def _power(values: Values, exponent: float | Values) -> Values:
    """NumPy has vector code for exp and log on more processors than for power."""
    result: Values = np.maximum(values, _TINY)
    np.log(result, out=result)
    result *= exponent
    return np.asarray(np.exp(result, out=result))


_GREEN_TO_BLUE = _distance(*(_adjusted_lab(np.eye(3, dtype="f4")[:, [at]]) for at in (1, 2))).item()
