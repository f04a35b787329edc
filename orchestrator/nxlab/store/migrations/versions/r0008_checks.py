"""A run's result gains its checks, and a comparison's its verdict. Old runs keep the verdicts that they had."""

from typing import Any

from nxlab.store.rewriting import fill, rewrite

revision = "0008"
down_revision = "0007"

_WORST_FIRST = ("regressed", "inconclusive", "improved", "same")


def upgrade() -> None:
    rewrite("runs", "result", lambda result: fill(result, checks=[], verdict=_verdict(result["comparison"])))


def _verdict(comparison: dict[str, Any] | None) -> str | None:
    if comparison is None:
        return None
    if any(comparison[side]["outputs"]["passed"] is False for side in "ab"):
        return "inconclusive"
    return min((str(one["verdict"]) for one in comparison["results"]), key=_WORST_FIRST.index)
