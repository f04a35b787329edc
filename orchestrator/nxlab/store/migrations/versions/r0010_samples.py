"""Stored sides keep fp32 as their default precision, and say what their samples are."""

import re
from typing import Any

from nxlab.store.rewriting import fill, rewrite

revision = "0010"
down_revision = "0009"

# 0.2.0 went on with the model's own exception in the same line. A viewer is shown only a note's first line.
_BEFORE_QUOTATION = re.compile(r"\A(dataset\(\) is not used\.|There are no scores against the float model:) ")


def upgrade() -> None:
    rewrite("jobs", "sides", _sides, key="seq")


def _sides(sides: list[dict[str, Any]]) -> None:
    for side in sides:
        side["notes"] = [_BEFORE_QUOTATION.sub("\\1\n", note) for note in side["notes"]]
        warnings = side["export"]["warnings"] if side["export"] else []
        is_calibrated = "upload" in side["subject"] and any(
            one["code"] == "calibrated-on-dataset" for one in warnings
        )
        fill(
            side,
            samples_from="dataset" if side["dataset_files"] and side["workload"] else None,
            samples_calibrated=is_calibrated,
            samples_doubt=None,
        )
        if side["model"]:
            fill(side["model"], default_precision="fp32")
            if side["workload"] is None:  # so that it does not take the other side's
                fill(side["subject"], default_precision="fp32")
