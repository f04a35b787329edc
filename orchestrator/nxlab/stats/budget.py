"""How many launches a comparison needs, going by the noise that it has seen."""

import bisect
import math
from collections.abc import Sequence

from nxlab.limits import MAX_LAUNCHES
from nxlab.stats import sequential

DEFAULT_MAX_TIME_S = 1800.0
_FARTHEST_PAIRS = 10**6  # nothing is foretold beyond it


def sized(
    a: Sequence[float], b: Sequence[float], min_effect: float, block: int, spent_s: float, max_time_s: float
) -> int:
    """The launches per side that are worth making in all, given those so far and the time that they took.

    That is enough for an interval of half the least effect each way, which settles all but a change close to
    the least effect. It stays at the usual budget if no `same` could come within the time.
    """
    done = min(len(a), len(b))
    affordable = min(int(done * max_time_s / spent_s), MAX_LAUNCHES) if spent_s else MAX_LAUNCHES
    usual = min(sequential.DEFAULT_MAX_PAIRS, affordable)
    if done < sequential.DEFAULT_MAX_PAIRS:
        return max(usual, sequential.next_pairs(0, MAX_LAUNCHES, block))
    pairs = sequential.differences(a, b, block)
    deviation, least = float(pairs.std()), math.log1p(min_effect)
    if block * _pairs_for(max(least, abs(float(pairs.mean()))), deviation) > affordable:
        return usual
    return min(max(block * _pairs_for(least / 2, deviation), usual), affordable)


def launches_to_answer(a: Sequence[float], b: Sequence[float], min_effect: float, block: int) -> int | None:
    """Per side and in all, if the estimate and the noise stay as they are. None if that cannot be told."""
    pairs = sequential.differences(a, b, block)
    if not len(pairs) or sequential.half_width(len(pairs)) == math.inf:
        return None
    shift = float(pairs.mean())
    room = min(math.log1p(min_effect) - shift, shift - math.log1p(-min_effect))
    needed = _pairs_for(room if room > 0 else abs(shift), float(pairs.std()))
    return block * max(needed, len(pairs) + 1) if needed < _FARTHEST_PAIRS else None


def _pairs_for(radius: float, deviation: float) -> int:
    counts = range(1, _FARTHEST_PAIRS)
    return 1 + bisect.bisect_left(counts, True, key=lambda n: sequential.half_width(n) * deviation <= radius)
