"""A job's sides and its workloads say which backend they are for. All earlier ones ran whole on nx."""

from typing import Any

from nxlab.store.rewriting import fill, rewrite

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    rewrite("jobs", "sides", _sides, key="seq")
    rewrite("workloads", "info", lambda info: fill(info, backend="nx", saved=None), key="hash")


def _sides(sides: list[dict[str, Any]]) -> None:
    for side in sides:
        fill(side, backend="nx", left_out=[])
        if side["runner"]:
            fill(side["runner"], files={})
