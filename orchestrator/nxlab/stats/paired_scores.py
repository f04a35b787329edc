"""Judges the difference between two models' scores on the same samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nxlab.stats.distributions import student_beyond
from nxlab.stats.sequential import ALPHA

_BLOCKS = 10


@dataclass(frozen=True)
class Difference:
    verdict: Literal["regressed", "inconclusive", "improved", "same"]
    mean: float  # B minus A
    low: float | None  # None for one sample
    high: float | None


def judge(
    a: Sequence[float],
    b: Sequence[float],
    least_effect: float,
    *,
    lower_is_better: bool = False,
    is_share: bool = False,
    is_sequence: bool = False,
) -> Difference:
    """A change is a mean difference of at least `least_effect` whose interval leaves out 0.

    `is_share`: each score is right or wrong. `is_sequence`: neighbours are alike, so they are taken in blocks.
    """
    differences = np.asarray(b, float) - np.asarray(a, float)
    mean, count = float(differences.mean()), len(differences)
    low = high = mean
    if count > 1:
        groups = np.array_split(differences, min(count, _BLOCKS)) if is_sequence else None
        units = differences if groups is None else np.array([group.mean() for group in groups])
        error = float(units.std(ddof=1)) / math.sqrt(len(units))
        if is_share:
            # Agresti and Min's half a count in each cell: a few samples that all agree prove little.
            spread = float((differences**2).sum()) + 1 - float(differences.sum()) ** 2 / (count + 2)
            error = max(error, math.sqrt(spread) / (count + 2))
        margin = student_beyond(len(units) - 1, ALPHA / 2) * error
        low, high = mean - margin, mean + margin
    verdict: Literal["regressed", "inconclusive", "improved", "same"] = "inconclusive"
    if abs(mean) >= least_effect and (low > 0 or high < 0):
        verdict = "regressed" if (mean > 0) == lower_is_better else "improved"
    elif -least_effect < low and high < least_effect:
        verdict = "same"
    return Difference(verdict, mean, *((low, high) if count > 1 else (None, None)))
