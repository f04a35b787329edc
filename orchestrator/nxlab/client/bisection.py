"""The search for the commit that made a metric worse. Pure: the caller runs the comparisons."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from nxlab.documents.jobs import MetricVerdict

Standing = Literal["good", "bad", "unknown"]

_MAX_MIN_EFFECT_PERCENT = 50
_SPEED = ("latency", "cycles")  # to which the least effect applies


@dataclass(frozen=True)
class Change:
    """What got worse from the good commit to the bad one."""

    results: Sequence[MetricVerdict]

    @classmethod
    def among(cls, results: Sequence[MetricVerdict]) -> Change:
        return cls(
            [
                result
                for result in results
                if result["verdict"] == "regressed" and result["metric"] != "outputs"
            ]
        )

    @property
    def metrics(self) -> list[str]:
        return sorted({result["metric"] for result in self.results})

    def min_effect_percent(self, asked: float) -> float:
        """Half the change: a commit need only be told to lie on one side of it, which takes few launches."""
        ratios = [ratio for one in self.results if one["metric"] in _SPEED and (ratio := one["ratio"])]
        return round(min(max(asked, 50 * (min(ratios, default=1) - 1)), _MAX_MIN_EFFECT_PERCENT), 2)

    def standing(self, results: Sequence[MetricVerdict]) -> Standing:
        """Of the B of a comparison. Metrics and phone models that the change spared have no say."""
        found = {_key(result): result for result in results}
        each = {_standing(found.get(_key(whole)), whole) for whole in self.results}
        return "bad" if "bad" in each else "unknown" if "unknown" in each else "good"


def _key(result: MetricVerdict) -> tuple[object, ...]:
    return result["device_model"], result["virtual"], result["metric"], result.get("output")


def _standing(result: MetricVerdict | None, whole: MetricVerdict) -> Standing:
    if result is None:
        return "unknown"
    if result["verdict"] != "inconclusive":
        return "bad" if result["verdict"] == "regressed" else "good"
    (low, high), change = result["interval"], whole["ratio"]
    if result["metric"] not in _SPEED or low is None or high is None or change is None:
        return "unknown"
    # Too wide for a verdict, but it may still rule out either no change or the whole change.
    return "good" if low <= 1 and high < change else "bad" if low > 1 and high >= change else "unknown"


def search(
    parents: Mapping[str, Sequence[str]],
    standing: Callable[[str], Standing],
    differs: Callable[[str, str], Standing],
) -> list[str]:
    """The commits that may be to blame, oldest first. `parents` ends with the bad commit, and lacks the good one.

    `standing` is of a commit against the good one, and `differs` of one against its parent.
    """
    ancestors: dict[str, int] = {}  # a bit for the commit itself, and for each that leads to it
    for position, (commit, its_parents) in enumerate(parents.items()):
        ancestors[commit] = 1 << position
        for parent in its_parents:
            ancestors[commit] |= ancestors.get(parent, 0)

    def named(bits: int) -> list[str]:
        return [commit for position, commit in enumerate(parents) if bits >> position & 1]

    *_, worst = parents
    left, unknown = ancestors[worst], set[str]()
    while untried := [commit for commit in named(left) if commit != worst and commit not in unknown]:
        commit = min(untried, key=lambda one: abs(2 * (ancestors[one] & left).bit_count() - left.bit_count()))
        if (found := standing(commit)) == "bad":
            worst, left = commit, left & ancestors[commit]
        elif found == "good":
            left &= ~ancestors[commit]
        else:
            unknown.add(commit)
    candidates, (parent, *_) = named(left), parents[worst] or [""]
    # One wrong answer on the way, or a change made of many small ones, ends at a commit that changes little.
    if len(candidates) == 1 and parent in parents and differs(parent, worst) == "good":
        return list(parents)
    return candidates
