"""Filters pictures with products of matrices, which are several times faster than a loop and release the GIL.

Pictures are [channels, height, width], and are taken in bands that stay in the processor's cache.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from nxlab.workloads.arrays import Values

_BLOCK = 24  # outputs of one product; a larger one multiplies more zeros
_BAND_PIXELS = 96 * 1024
_FEWEST_ROWS = 48

# These products are too small to share out, and samples are scored side by side instead.
threadpool_limits(1, "blas")


class Filter:
    """A filter gives only the outputs that have all their inputs, so it takes its radius off each end."""

    def __init__(self, weights: Values) -> None:
        self._extra = len(weights) - 1
        self._matrix = np.zeros((_BLOCK + self._extra, _BLOCK))
        for at in range(_BLOCK):
            # A weight too small to count would make subnormal numbers, which are slow.
            self._matrix[at : at + len(weights), at] = weights * (np.abs(weights) > 1e-9)

    def across(self, planes: Values) -> Values:
        rows = planes.reshape(-1, planes.shape[-1])
        out = np.empty((len(rows), rows.shape[1] - self._extra), rows.dtype)
        for taken, matrix, given in self._blocks(out.shape[1], rows):
            np.matmul(rows[:, taken], matrix, out=out[:, given])
        return out.reshape(*planes.shape[:-1], -1)

    def down(self, planes: Values) -> Values:
        *others, height, width = planes.shape
        out = np.empty((*others, height - self._extra, width), planes.dtype)
        for taken, matrix, given in self._blocks(height - self._extra, planes):
            np.matmul(matrix.T, planes[..., taken, :], out=out[..., given, :])
        return out

    def both(self, planes: Values) -> Values:
        return self.across(self.down(planes))

    def _blocks(self, length: int, like: Values) -> Iterator[tuple[slice, Values, slice]]:
        matrix = self._matrix.astype(like.dtype)
        for start in range(0, length, _BLOCK):
            count = min(_BLOCK, length - start)
            taken = count + self._extra
            yield slice(start, start + taken), matrix[:taken, :count], slice(start, start + count)


def gaussian(sigma: float, radius: int) -> Values:
    weights: Values = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


def bands(height: int, width: int, radius: int) -> Iterator[slice]:
    """Yields overlapping rows, which give each output row once when they are filtered."""
    rows = max(_FEWEST_ROWS, _BAND_PIXELS // width)
    for start in range(0, height - 2 * radius, rows):
        yield slice(start, start + rows + 2 * radius)
