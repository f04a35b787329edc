"""Computes each score for one sample."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nxlab.documents.results import IN_DECIBELS, ScoreName
from nxlab.errors import InputError
from nxlab.workloads.arrays import Values

MAX_DB = 100.0  # for identical images, whose PSNR is infinite
SSIM_WINDOW = 11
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
        scaled: Values = np.clip((values.astype("f4") - self.low) / self.span, 0, 1)
        return scaled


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
    a, b = output.astype("f8").ravel(), reference.astype("f8").ravel()
    if np.array_equal(a, b):
        return 1.0
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return max(-1.0, min(1.0, float(a @ b) / norms)) if norms else 0.0


def psnr(output: Values, reference: Values, levels: Levels) -> float:
    error = float(np.mean((output.astype("f8") - reference.astype("f8")) ** 2))
    return min(MAX_DB, 10 * math.log10(levels.span**2 / error)) if error else MAX_DB


def ssim(output: Values, reference: Values, levels: Levels) -> float:
    """Computes the SSIM of [batch, height, width, channels], with the Gaussian window of Wang et al."""
    from skimage.metrics import structural_similarity  # slow to import, and most jobs never need it

    each = [
        structural_similarity(  # type: ignore[no-untyped-call]
            a.astype("f8") - levels.low,
            b.astype("f8") - levels.low,
            data_range=levels.span,
            channel_axis=2,
            gaussian_weights=True,
            sigma=1.5,
            use_sample_covariance=False,
        )
        for a, b in zip(reference, output, strict=True)
    ]
    return float(np.mean(each))


def has_flip() -> bool:
    return importlib.util.find_spec("flip_evaluator") is not None


def flip(output: Values, reference: Values, levels: Levels) -> float:
    """Computes LDR-FLIP of [batch, height, width, channels] in sRGB."""
    import flip_evaluator

    each = [
        flip_evaluator.evaluate(rgb(levels.unit(a)), rgb(levels.unit(b)), "LDR", applyMagma=False)[1]
        for a, b in zip(reference, output, strict=True)
    ]
    return float(np.mean(each))


def rgb(image: Values) -> Values:
    """Expands grey or drops alpha. The result is a copy, since FLIP takes no read-only array."""
    return np.array(np.broadcast_to(image[..., :3], (*image.shape[:2], 3)), order="C")
