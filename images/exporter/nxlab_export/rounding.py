"""Says whether rounding explains the gap between two computations of one model.

The bound never comes from the gap. It comes from trials, in which the original is run again and rounds otherwise.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nxlab_export import checks
from nxlab_export.answer import Array
from nxlab_export.samples import Row

INT16_STEPS = 64  # TOSA's 16-bit tables have an entry for every 128 steps, and interpolate between them
_TRIALS = 16
_MARGIN = 2  # times the worst trial


@dataclass(frozen=True)
class Layer:
    name: str
    values: Array
    sources: Sequence[int]  # the earlier layers that it reads


Trial = Callable[[int], list[Array]]
Layers = Callable[[int | None], list[Layer]]  # of a trial, or of the original as it is


def unit_of(values: Array, step: float | None, *, is_quantised: bool, int16: int = INT16_STEPS) -> float:
    """Returns the error that needs no explaining. A float has a `step` if it was dequantised."""
    if values.dtype.kind == "f":
        return step or checks.plain_tolerance(values)["max_error"]
    return (int16 if values.dtype == np.int16 else 1) * is_quantised


def unexplained(
    expected: Sequence[Array], actual: Sequence[Array], units: Sequence[float], trial: Trial
) -> int | None:
    """Returns the first output that is further off than rounding explains. It runs no more trials than it needs."""
    gaps, worst = _gaps(expected, actual, units), np.zeros((len(units), 2))
    for number in range(_TRIALS + 1):
        wrong = ~(gaps <= _bounds(worst, units)).all(axis=1)
        if not wrong.any():
            return None
        if number < _TRIALS:
            worst = np.maximum(worst, _finite(_gaps(expected, trial(number), units)))
    return int(wrong.argmax())


def widest(expected: Sequence[Array], units: Sequence[float], trial: Trial) -> list[tuple[float, float]]:
    """Returns the largest error and the RMS error of each output that rounding explains."""
    gaps = [_finite(_gaps(expected, trial(number), units)) for number in range(_TRIALS)]
    return [(float(most), float(rms)) for most, rms in _bounds(np.max(gaps, axis=0), units)]


def first_differing(layers: Layers, found: Sequence[Array]) -> str | None:
    """Names the first layer whose values are not among `found`, the tensors of the other computation.

    Those have other names and layouts, so they are told by their values. A layer that was only fused away is
    passed over, as one that reads it is found.
    """
    exact = layers(None)
    units = [unit_of(layer.values, None, is_quantised=True) for layer in exact]
    values = [layer.values for layer in exact]
    gaps = [_gaps(values, [layer.values for layer in layers(number)], units) for number in range(2)]
    sound = set()
    for at, bound in enumerate(_bounds(_finite(np.max(gaps, axis=0)), units)):
        forms = (form for other in found for form in _forms(other, values[at]))
        if any((_gaps([values[at]], [form], [units[at]]) <= bound).all() for form in forms):
            sound |= {at, *exact[at].sources}
    return next((layer.name for at, layer in enumerate(exact) if at not in sound), None)


def noises(example: Row, ranges: Mapping[int, tuple[float, float]]) -> Iterator[Row]:
    """Yields signed noise, and then tamer noise for a model that cannot take it, such as one with a logarithm.

    A quantised input has its range in `ranges`. Other integers may be indexes, so they stay as they are.
    """
    chance = np.random.default_rng(1)

    def noise(position: int, like: Array | None, least: float) -> Array | None:
        if like is None or (like.dtype.kind != "f" and position not in ranges):
            return like
        peak = float(np.abs(like.astype("f8")).max(initial=0)) or 1
        low, high = ranges.get(position, (-peak, peak))
        return np.asarray(chance.uniform(max(low, least * high), high, like.shape), like.dtype)

    for least in (-math.inf, 0.05):
        yield [noise(position, like, least) for position, like in enumerate(example)]
    yield [one if one is None else chance.permutation(one.ravel()).reshape(one.shape) for one in example]


def as_signed(values: Array) -> Array:
    """TOSA holds a quantised uint8 as an int8."""
    return (values.astype("i2") - 128).astype("i1") if values.dtype == np.uint8 else values


def _gaps(expected: Sequence[Array], actual: Sequence[Array], units: Sequence[float]) -> Array:
    """Gives each output's largest and RMS error. An index is right or wrong, so it has only its wrong share."""
    gaps = np.zeros((len(units), 2))
    for at, (right, got, unit) in enumerate(zip(expected, actual, units, strict=True)):
        errors = checks.errors_of(right, got)
        if errors.size:
            gaps[at] = (errors.max(), checks.rms(errors)) if unit else (0, np.mean(errors != 0))
    return gaps


def _finite(gaps: Array) -> Array:
    return np.where(np.isfinite(gaps), gaps, 0)


def _bounds(worst: Array, units: Sequence[float]) -> Array:
    # A dequantised step is not exact in float32.
    return np.asarray(_MARGIN * worst + 1.001 * np.reshape(units, (-1, 1)))


def _forms(other: Array, like: Array) -> Iterator[Array]:
    if other.size != like.size or other.dtype != like.dtype:
        return
    yield other
    other = other.squeeze()
    for order in itertools.permutations(range(other.ndim)):
        if (form := other.transpose(order)).shape == like.squeeze().shape:
            yield form
