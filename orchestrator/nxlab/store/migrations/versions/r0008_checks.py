"""A run's result gains its checks, and a comparison's its verdict. Old runs keep the verdicts that they had."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from nxlab.store.rewriting import fill, rewrite

revision = "0008"
down_revision = "0007"

_WORST_FIRST = ("regressed", "inconclusive", "improved", "same")


def upgrade() -> None:
    rewrite("runs", "result", lambda result: fill(result, checks=[], verdict=_verdict(result["comparison"])))
    rewrite("jobs", "sides", _sides, key="seq")
    _mark_random_weights()


def _sides(sides: list[dict[str, Any]]) -> None:
    for side in sides:
        fill(side, timing_only=False)


def _mark_random_weights() -> None:
    """RANDOM_WEIGHTS now stands for --timing-only, which the names that were published with it must say."""
    connection = op.get_bind()
    jobs = sa.table("jobs", sa.column("seq"), sa.column("options", sa.JSON), sa.column("sides", sa.JSON))
    found = [
        (seq, options)
        for seq, options, sides in connection.execute(sa.select(jobs))
        if all(
            side["export"] and any(one["code"] == "random-weights" for one in side["export"]["warnings"])
            for side in sides
        )
    ]
    for seq, options in found:
        connection.execute(
            jobs.update().where(jobs.c.seq == seq).values(options={**options, "timing_only": True})
        )


def _verdict(comparison: dict[str, Any] | None) -> str | None:
    if comparison is None:
        return None
    if any(comparison[side]["outputs"]["passed"] is False for side in "ab"):
        return "inconclusive"
    return min((str(one["verdict"]) for one in comparison["results"]), key=_WORST_FIRST.index)
