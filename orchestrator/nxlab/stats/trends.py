"""Measures how times move: within a launch, as clocks rise, and over a sustained run, as the phone heats."""

import statistics
from collections.abc import Sequence

import numpy as np

_BLOCKS = 20
_LEAST_EXCESS = 0.03  # over the settled time, for a block to count as still warming
_NOISE_DEVIATIONS = 3
_MAD_OF_DIFFERENCES = 0.954  # of neighbours, in standard deviations of normal noise
_LEAST_FOR_DRIFT = 9
_SLOWED = 1.1
_FIRST_WINDOWS = _LASTING_WINDOWS = 3


def warming_iterations(times_ms: Sequence[float]) -> int:
    """Counts the first iterations of a launch that are slower than its last quarter, beyond its own noise."""
    blocks = np.array_split(np.log(times_ms), min(_BLOCKS, len(times_ms)))
    medians = np.array([np.median(block) for block in blocks])
    # Differences of neighbours, so that the step that is looked for does not count as noise.
    noise = np.median(np.abs(np.diff(medians))) / _MAD_OF_DIFFERENCES if len(blocks) > 1 else 0
    excess = medians - np.median(medians[-max(1, len(blocks) // 4) :])
    first_settled = int(np.argmax(excess <= max(np.log1p(_LEAST_EXCESS), _NOISE_DEVIATIONS * noise)))
    return sum(map(len, blocks[:first_settled]))


def drift_percent(times_ms: Sequence[float]) -> float | None:
    """Holds the median of the last third against that of the first. Below 0, the launch was still speeding up."""
    if len(times_ms) < _LEAST_FOR_DRIFT:
        return None
    third = len(times_ms) // 3
    return 100 * (statistics.median(times_ms[-third:]) / statistics.median(times_ms[:third]) - 1)


def first_slow_window(latencies_ms: Sequence[float]) -> int | None:
    """Finds the first window from which the next few all stay slower than the opening ones. One may be a spike."""
    for at in range(1, len(latencies_ms) - 1):
        opening_ms = statistics.median(latencies_ms[: min(at, _FIRST_WINDOWS)])
        if min(latencies_ms[at : at + _LASTING_WINDOWS]) > _SLOWED * opening_ms:
            return at
    return None
