"""Tells whether one output of two workloads is the same on equal inputs, allowing only for rounding."""

import math
from dataclasses import dataclass, field

import numpy as np

from nxlab.workloads.arrays import Values

# Sums that are taken in another order differ by about this much of the largest value, and of each value.
_OF_PEAK = {2: 2e-3, 4: 2e-5, 8: 1e-9}  # by the bytes of a float
_OF_VALUE = 1e-4
_SLACK = 1.001  # for a step that is itself rounded
# Two calibrations of one model round in different places, and each layer passes that on.
_STEPS_BETWEEN_SCALES, _SPREAD_BETWEEN_SCALES = 2, 0.1
# Shares of the distance from A's device to the float model. None depends on B, so no error of B's can widen them.
_ALIKE, _COMPARABLE = 1.25, 2
_LOST = 0.25  # of the float output's spread, or of the places in an output of indexes


@dataclass
class _Distance:
    count: int = 0
    squares: float = 0.0
    largest: float = 0.0
    beyond_rounding: int = 0

    def add(self, a: Values, b: Values, *, step: float = 0.0, is_index: bool = False) -> None:
        """A NaN or an infinity equals only its like."""
        first, second = a.astype("f8").ravel(), b.astype("f8").ravel()
        is_equal = (a.ravel() == b.ravel()) | (np.isnan(first) & np.isnan(second))
        with np.errstate(all="ignore"):
            gaps = np.where(is_equal, 0.0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))
            self.squares += float(np.count_nonzero(~is_equal) if is_index else (gaps * gaps).sum())
        allowed: Values | float = _SLACK * step
        if not step and a.dtype.kind == b.dtype.kind == "f":
            sizes = np.abs(np.where(np.isfinite(first), first, 0.0))
            allowed = _OF_PEAK[min(a.itemsize, b.itemsize)] * sizes.max(initial=0) + _OF_VALUE * sizes
        self.count += gaps.size
        self.largest = max(self.largest, float(gaps.max(initial=0)))
        self.beyond_rounding += int(np.count_nonzero(~is_equal & ((gaps > allowed) | (gaps == 0))))

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / max(self.count, 1))


@dataclass
class Likeness:
    """`steps` are A's and B's quantisation steps, or None for values that are not quantised."""

    steps: tuple[float | None, float | None] = (None, None)
    is_index: bool = False
    _device: _Distance = field(default_factory=_Distance)
    _floats: _Distance = field(default_factory=_Distance)
    _errors: tuple[_Distance, _Distance] = field(default_factory=lambda: (_Distance(), _Distance()))
    _moments: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # count, sum and squares of A's
    _ends: set[float] = field(default_factory=set)  # the least and the largest of each of A's samples

    def add(self, device: tuple[Values, Values], floats: tuple[Values, Values] | None = None) -> None:
        """Takes one sample's real values, each as A's and B's. Every sample has `floats`, or none has."""
        self._device.add(*device, step=min(step or 0.0 for step in self.steps))
        if floats:
            self._floats.add(*floats)
            for error, on_device in zip(self._errors, device, strict=True):
                error.add(floats[0], on_device, is_index=self.is_index)
        values = (floats or device)[0].astype("f8")
        values = values[np.isfinite(values)]
        self._ends.update((values.min(), values.max()) if values.size else ())
        for at, more in enumerate((values.size, values.sum(), (values * values).sum())):
            self._moments[at] += float(more)

    @property
    def largest(self) -> float:
        """Gives the largest difference on the device."""
        return self._device.largest

    @property
    def has_floats(self) -> bool:
        return self._floats.count > 0

    @property
    def is_flat(self) -> bool:
        """Says whether A gave one value throughout, as a broken model might too. One real number is no such case."""
        return len(self._ends) == 1 and (self.is_index or self._moments[0] > 1)

    @property
    def change(self) -> str | None:
        """Ends a sentence about the output, or is None if it is the same."""
        if self._floats.beyond_rounding:
            return f"{_differs(self._floats)} in float"
        if not self._device.beyond_rounding:
            return None
        if not self.has_floats:
            return None if self._is_rescaled() else f"{_differs(self._device)} on the device"
        lost = math.sqrt(_LOST) if self.is_index else _LOST * self._spread
        if self.is_comparable or self._errors[1].rms <= lost:
            return None
        return f"is the same in float, but {_differs(self._device)} on the device, where B is far from float"

    @property
    def is_alike(self) -> bool:
        """Says whether it is the same, and neither side is nearer to float than another calibration could bring it."""
        low, high = sorted(error.rms for error in self._errors)
        return self.change is None and (not self._device.beyond_rounding or high <= _ALIKE * low)

    @property
    def is_comparable(self) -> bool:
        """Says whether B is about as near to float as A is, or nearer."""
        a, b = self._errors
        return b.rms <= _COMPARABLE * a.rms

    @property
    def _spread(self) -> float:
        count, total, squares = self._moments
        return math.sqrt(max(squares / count - (total / count) ** 2, 0)) if count else 0.0

    def _is_rescaled(self) -> bool:
        """With no float model to go by, two quantisations may differ by a little of both a step and the spread."""
        if self.steps[0] == self.steps[1]:
            return False
        step = max(filter(None, self.steps))
        return self._device.rms <= min(_STEPS_BETWEEN_SCALES * step, _SPREAD_BETWEEN_SCALES * self._spread)


def _differs(distance: _Distance) -> str:
    how = f"by up to {distance.largest:.3g}" if math.isfinite(distance.largest) else "with NaN or infinity"
    return f"differs {how} in {distance.beyond_rounding:,} of {distance.count:,} values"
