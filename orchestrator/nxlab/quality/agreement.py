"""Measures an output against its reference in a way that no constant can pass, a sample at a time.

Each measure is a skill: the share of the best constant answer's error that the output removes. It is 1 for a
perfect output, and at most 0 for one that ignores its input, since the constant has its own value for each element.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nxlab.workloads.arrays import Values

_MOST_ELEMENTS = 2**20  # of one output; each takes 64 bytes
_MOST_CLASSES = 2**22  # of all samples together
_FLOAT_NOISE = 1e-6  # of the largest magnitude


def thinning(shape: Sequence[int], most: int) -> tuple[Values, ...]:
    """Gives an index that keeps at most `most` elements. It thins the longest axes, and so keeps the channels.

    The choice is random but always the same, since a stride could miss a pattern such as a pixel shuffle's.
    """
    kept = list(shape)
    while math.prod(kept) > most:
        kept[kept.index(max(kept))] = max(kept) // 2
    chance = np.random.default_rng(0)
    return np.ix_(*(np.sort(chance.permutation(dim)[:some]) for dim, some in zip(shape, kept, strict=True)))


@dataclass(frozen=True)
class Sums:
    """This holds sums of squares and extremes. Each array has a value for each channel, or one for the whole output."""

    count: int  # of the values in each
    error: Values
    changes: Values  # of the reference, about each element's own mean
    spread: Values  # of the reference, about the channel's mean
    shared: Values  # the products of the output's changes and the reference's
    low: Values  # of the reference
    high: Values
    reach: Values  # the output's largest magnitude
    noise: float  # a difference that float arithmetic explains

    @property
    def peak(self) -> Values:
        """Gives the reference's largest magnitude."""
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def has_changes(self) -> Values:
        """Tells whether the reference differs from sample to sample."""
        return np.asarray(self.changes > self.noise**2)

    @property
    def skill(self) -> Values:
        """Gives R² against each element's mean over the samples. It is NaN if the samples do not differ."""
        return 1 - _ratio(self.error, self.changes, self.has_changes)

    @property
    def flat_skill(self) -> Values:
        """Gives R² against one value for a whole channel, as in a flat image."""
        return 1 - _ratio(self.error, self.spread, self.spread > self.noise**2)

    @property
    def slope(self) -> Values:
        """Tells how much of the reference's change between samples the output follows. Noise does not lower it."""
        return _ratio(self.shared, self.changes, self.has_changes)


def _ratio(above: Values, below: Values, is_known: Values) -> Values:
    return np.asarray(np.divide(above, below, out=np.full(above.shape, np.nan), where=is_known))


class Agreement:
    """Sums up how an output's real values follow their reference. Its memory does not grow with the samples."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._kept = thinning(shape or (1,), _MOST_ELEMENTS)
        self.shape = tuple(index.size for index in self._kept)
        self.samples = 0
        self._mean, self._output_mean, self._error, self._changes, self._shared, self._reach = np.zeros(
            (6, *self.shape)
        )
        self._low, self._high = np.full(self.shape, np.inf), np.full(self.shape, -np.inf)

    def add(self, output: Values, reference: Values) -> None:
        """Welford's updates keep their precision where the values lie far from 0."""
        given, right = self._thinned(output), self._thinned(reference)
        self.samples += 1
        step = right - self._mean
        self._mean += step / self.samples
        self._output_mean += (given - self._output_mean) / self.samples
        self._changes += step * (right - self._mean)
        self._shared += step * (given - self._output_mean)
        self._error += (given - right) ** 2
        np.minimum(self._low, right, out=self._low)
        np.maximum(self._high, right, out=self._high)
        np.maximum(self._reach, np.abs(given), out=self._reach)

    def _thinned(self, values: Values) -> Values:
        values = np.atleast_1d(values)
        for axis, kept in enumerate(self._kept):
            values = values.take(kept.ravel(), axis) if kept.size < values.shape[axis] else values
        return np.ascontiguousarray(values, "f8")

    def index(self, axis: int, channel: int) -> int:
        """Finds where a channel of `sums(axis)` is in the output, which may have been thinned."""
        return int(self._kept[axis].flat[channel])

    def sums(self, axis: int | None = None) -> Sums:
        """Gives the sums of each channel along an axis. With no axis, the whole output is one channel."""

        def rows(values: Values) -> Values:
            if axis is None:
                return values.reshape(1, -1)
            return np.moveaxis(values, axis, 0).reshape(self.shape[axis], -1)

        means, changes = rows(self._mean), rows(self._changes).sum(axis=1)
        low, high = rows(self._low).min(axis=1), rows(self._high).max(axis=1)
        return Sums(
            self.samples * means.shape[1],
            rows(self._error).sum(axis=1),
            changes,
            changes + self.samples * means.shape[1] * means.var(axis=1),
            rows(self._shared).sum(axis=1),
            low,
            high,
            rows(self._reach).max(axis=1),
            _FLOAT_NOISE * max(-low.min(), high.max()),
        )


class ClassAgreement:
    """Counts how often an output has its reference's class. A sample may be one class or a map of them."""

    def __init__(self, size: int, samples: int) -> None:
        self._kept = thinning((size,), max(1, _MOST_CLASSES // samples))
        self._references: list[Values] = []
        self.each: list[float] = []  # each sample's accuracy

    def add(self, output: Values, reference: Values) -> None:
        self._references.append(kept := reference.ravel()[self._kept])
        self.each.append(float(np.mean(output.ravel()[self._kept] == kept)))

    @property
    def count(self) -> int:
        return len(self._references) * self._kept[0].size

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.each))

    def constant(self, *, is_flat: bool = False) -> float:
        """Gives the accuracy of each element's commonest class, or if `is_flat` of one class for all."""
        references = np.stack(self._references)
        ordered = np.sort(references.reshape(-1, 1) if is_flat else references, axis=0)
        # In a sorted column, the commonest class is the longest run.
        places = np.arange(len(ordered))[:, np.newaxis]
        starts = np.maximum.accumulate(np.where(ordered != np.roll(ordered, 1, axis=0), places, 0), axis=0)
        return float((places - starts + 1).max(axis=0).sum() / self.count)
