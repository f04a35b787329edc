"""Stored export reports gain the keys that say how a model was calibrated."""

from typing import Any

from nxlab.store.rewriting import fill, rewrite

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    rewrite("jobs", "sides", _sides, key="seq")


def _sides(sides: list[dict[str, Any]]) -> None:
    for report in (side["export"] for side in sides if side["export"]):
        is_spent = any(one["code"] == "calibrated-on-example" for one in report["warnings"])
        fill(report, calibrated_by=None, held_out_samples=0, example_judges=not is_spent)
        fill(report, has_dataset=None, precision_stated=True)
