"""Suites keep the default precision that they were added under, and nights the state that they ended in."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from nxlab.store.rewriting import rewrite

revision = "0013"
down_revision = "0012"

_QUANTISABLE = (".py", ".pt2", ".onnx", ".tflite")


def upgrade() -> None:
    rewrite("suites", "definition", _pin_workloads, key="name")
    rewrite("entries", "cell", lambda cell: _pin(cell["subject"]))
    op.add_column("nights", sa.Column("state", sa.Text(), nullable=False, server_default="running"))
    nights = sa.table("nights", sa.column("id"), sa.column("state"), sa.column("report", sa.JSON))
    connection = op.get_bind()
    for night in connection.scalars(sa.select(nights.c.id).where(nights.c.report.is_not(None))).all():
        report = connection.execute(sa.select(nights.c.report).where(nights.c.id == night)).scalar_one()
        connection.execute(nights.update().where(nights.c.id == night).values(state=_state(report)))


def _pin_workloads(definition: dict[str, Any]) -> None:
    for workload in definition["workloads"]:
        if any("precision" not in one for one in workload.get("options") or [{}]):
            _pin(workload["subject"])


def _pin(subject: dict[str, Any]) -> None:
    """As a default, which a file's PRECISION or its own integers overrule as before. Calibration meant int8."""
    entry = subject["upload"]["entry"] if "upload" in subject else ""
    if entry.lower().endswith(_QUANTISABLE) and not {"precision", "calibration"} & subject.keys():
        subject["default_precision"] = "fp32"


def _state(report: dict[str, Any]) -> str:
    if report["regressed"] or report["failed"]:
        return "failed"
    if not report["measured"]:
        return "error"
    undecided = any(one["direction"] == "regressed" and not one["watched"] for one in report["unconfirmed"])
    return "partial" if report["not_run"] or undecided else "passed"
