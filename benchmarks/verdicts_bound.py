"""How often any method could confirm a step on one phone on its first night, within the flat series' targets."""

import math

import numpy as np
from scipy.special import ndtr, ndtri
from verdicts_lab import NIGHTLY_LAUNCHES, WANDER_CORRELATION

STEP = math.log(1.05)
DEVIATION = 0.02
PHONE_NIGHTS = 15  # 30 nights, shared by two phones
RERUN_RATE = 0.05
FALSE_ALERT_RATE = 1 / (100 * 100)


def best_first_night(shape: str, night_deviation: float, rerun_launches: int) -> float:
    """A step must be picked for a rerun, and then pass the best test of all that night's launches.

    The method knows the noise but not the phone's level, and spends both allowances on slowdowns alone.
    """

    def power(launches: int, rate: float) -> float:
        history = _variance(shape, night_deviation, NIGHTLY_LAUNCHES) / PHONE_NIGHTS
        error = math.sqrt(_variance(shape, night_deviation, launches) + history)
        return float(ndtr(STEP / error + ndtri(rate)))

    return min(
        power(NIGHTLY_LAUNCHES, RERUN_RATE), power(NIGHTLY_LAUNCHES + rerun_launches, FALSE_ALERT_RATE)
    )


def _variance(shape: str, night_deviation: float, launches: int) -> float:
    """Of the best weighted mean of one night's launches."""
    correlation = np.eye(launches)
    if shape == "drifting":
        lags = np.abs(np.subtract.outer(np.arange(launches), np.arange(launches)))
        correlation = (correlation + WANDER_CORRELATION**lags) / 2
    return DEVIATION**2 / float(np.linalg.inv(correlation).sum()) + night_deviation**2
