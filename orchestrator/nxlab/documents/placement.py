"""Operators that ran off NX."""

from collections import Counter
from collections.abc import Sequence

from nxlab.documents.results import Operator

_MAX_NAMED = 12


class OffNx(Operator):
    """An operator of the graph for which the capture holds no NX work. Its time is in the latency alone."""

    segment: int
    float: bool  # NX runs integer operators only


def signature(operators: Sequence[OffNx] | None) -> list[str]:
    """Two cycle counts can be compared only if this is equal. Ids and lines move between exports; types do not."""
    return sorted(operator["type"] for operator in operators or ())


def why_unlike(a: Sequence[OffNx] | None, b: Sequence[OffNx] | None) -> str | None:
    """Why two sides' cycles give no verdict: work that leaves NX would count as an improvement."""
    if signature(a) == signature(b):
        return None
    of_a, of_b = ("unknown" if side is None else listed(side) or "none" for side in (a, b))
    return f"Cycles give no verdict, as other operators ran off NX in A ({of_a}) than in B ({of_b})."


def no_nx_work(operators: Sequence[OffNx] | None) -> str:
    why = "all of its operators are float" if operators else "it only passes its input on"
    return f"No NX cycles: the graph has no work for NX, as {why}."


def listed(operators: Sequence[OffNx]) -> str:
    """By type, with the first place of each."""
    counts = Counter(operator["type"] for operator in operators)
    places = {one["type"]: one["location"] for one in reversed(operators) if one["location"]}
    names = [
        f"{kind}{f' × {count}' if count > 1 else ''}"
        + (f" ({'first ' if count > 1 else ''}at {places[kind]})" if kind in places else "")
        for kind, count in counts.items()
    ]
    return ", ".join(names[:_MAX_NAMED]) + (
        f" and {len(names) - _MAX_NAMED} more types" if names[_MAX_NAMED:] else ""
    )
