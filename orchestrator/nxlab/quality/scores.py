"""Computes each score for one sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nxlab.documents.results import IN_DECIBELS, ScoreName
from nxlab.errors import InputError
from nxlab.quality import filters, flip
from nxlab.workloads.arrays import Values

MAX_DB = 100.0  # for identical images, whose PSNR is infinite
SSIM_WINDOW = 11
_WINDOW = filters.Filter(filters.gaussian(1.5, SSIM_WINDOW // 2))
_SINGLE_UP_TO = 4  # ranges; beyond it, a variance in float32 is mostly rounding
_LARGEST_LEVEL = 1e12


@dataclass(frozen=True)
class Levels:
    """These are the values that stand for black and for white."""

    low: float
    span: float

    @classmethod
    def parse(cls, given: float | str) -> "Levels":
        """Reads --score-range, which is LOW:HIGH or a span from 0."""
        try:
            low, high = map(float, ["0", *str(given).replace("−", "-").split(":")][-2:])
        except ValueError:
            low = high = math.nan
        if str(given).count(":") > 1 or not -_LARGEST_LEVEL <= low < high <= _LARGEST_LEVEL:
            raise InputError(
                f"--score-range {str(given)[:80]!r} should be LOW:HIGH, the values for black and for white,"
                " such as -1:1 or 0:255."
            )
        return cls(low, high - low)

    @property
    def high(self) -> float:
        return self.low + self.span

    def unit(self, values: Values) -> Values:
        return np.asarray(self.scaled(values).clip(0, 1), "f4")

    def scaled(self, values: Values) -> Values:
        """Gives floats with black at 0 and white at 1. They are float32 wherever that holds the values."""
        exact = values.astype(np.result_type(values.dtype, "f4"), copy=False)
        return np.asarray((exact - self.low) / self.span)


def mean(name: ScoreName, values: Sequence[float] | Values) -> float:
    """Identical frames have no PSNR, so they count only if there are no others. Ten black ones would lift a clip."""
    each = np.asarray(values)
    counted = each[each < MAX_DB] if name in IN_DECIBELS else each
    return float(np.mean(counted if counted.size else each))


def classes(output: Values, rows: int) -> Values:
    """Of equal logits the first wins, as in argmax. One integer in a row is a class already."""
    return output.ravel() if output.size == rows else output.reshape(rows, -1).argmax(axis=1)


def top(k: int, output: Values, labels: Values) -> float:
    if k == 1:
        return float(np.mean(classes(output, labels.size) == labels.ravel()))
    best = np.argsort(-output.reshape(len(labels), -1).astype("f8"), axis=1, kind="stable")[:, :k]
    return float(np.mean((best == labels[:, np.newaxis]).any(axis=1)))


def cosine(output: Values, reference: Values) -> float:
    """The cosine is 1 if both are all zeros, and 0 if only one is."""
    a, b = np.asarray(output, "f8").ravel(), np.asarray(reference, "f8").ravel()
    if np.array_equal(a, b):
        return 1.0
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return max(-1.0, min(1.0, float(a @ b) / norms)) if norms else 0.0


def psnr(output: Values, reference: Values, levels: Levels) -> float:
    errors = np.subtract(output, reference, dtype="f8").ravel("K")
    error = float(errors @ errors) / errors.size
    return min(MAX_DB, 10 * math.log10(levels.span**2 / error)) if error else MAX_DB


def ssim(output: Values, reference: Values, levels: Levels) -> float:
    """Computes the SSIM of [batch, height, width, channels], with the Gaussian window of Wang et al."""
    batch, height, width, channels = output.shape
    total, radius = 0.0, SSIM_WINDOW // 2
    for picture, channel in np.ndindex(batch, channels):
        for rows in filters.bands(height, width, radius):
            total += _ssim_sum(
                *(levels.scaled(one[picture, rows, :, channel]) for one in (output, reference))
            )
    return total / int(batch * channels * (height - 2 * radius) * (width - 2 * radius))


def _ssim_sum(a: Values, b: Values) -> float:
    if max(np.abs(a).max(), np.abs(b).max()) > _SINGLE_UP_TO:
        a, b = a.astype("f8"), b.astype("f8")
    # Each term is written as 1 less a share of the difference, which keeps its digits where a and b are close.
    both, gap = a + b, a - b
    mean, mean_gap, squares, squared_gaps = _WINDOW.both(np.stack([both, gap, both * both, gap * gap]))
    mean, mean_gap = mean * mean, mean_gap * mean_gap
    spread, spread_gap = squares - mean, squared_gaps - mean_gap
    light = 1 - 2 * mean_gap / (mean + mean_gap + 2 * 0.01**2)
    return float((light * (1 - 2 * spread_gap / (spread + spread_gap + 2 * 0.03**2))).sum(dtype="f8"))


def flips(images: Sequence[Values], pairs: Sequence[tuple[int, int]], levels: Levels) -> list[float]:
    """Computes LDR-FLIP for pairs of the images, which are [batch, height, width, channels] in sRGB."""
    each = [
        flip.means([rgb(levels.unit(one)).transpose(2, 0, 1) for one in pictures], pairs)
        for pictures in zip(*images, strict=True)
    ]
    return [float(value) for value in np.mean(each, axis=0)]


def rgb(image: Values) -> Values:
    """Expands grey, or drops alpha."""
    return np.broadcast_to(image[..., :3], (*image.shape[:2], 3))
