"""The documents that 0.1.0 stored gain the keys that 0.2.0 added, so that readers know one shape."""

import json
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from nxlab.store.rewriting import fill, rewrite

revision = "0007"
down_revision = "0006"

_Document = dict[str, Any]
_MODELS = (".py", ".pt2", ".pte", ".tosa", ".tflite", ".onnx")


def upgrade() -> None:
    rewrite("runs", "result", _result)
    rewrite("jobs", "sides", _sides, key="seq")
    # 0.1.0 did not look for carried state, and "none" would let a data set's samples share one pipeline.
    rewrite("workloads", "info", lambda info: fill(info, carried_state="possible"), key="hash")
    rewrite("devices", "health", lambda health: fill(health, heat=None, boot_id=None))
    rewrite("entries", "cell", lambda cell: fill(cell, interleave=False))
    rewrite("series", "latest", lambda latest: fill(latest, scores=[]))
    rewrite("inquiries", "suspects", _suspects)
    rewrite("findings", "suspects", _suspects)
    rewrite("findings", "evidence", _evidence)
    rewrite("nights", "report", _report)
    rewrite("notices", "details", _notice)
    if folder := context.config.attributes["jobs_folder"]:
        _batches_in_flight(folder)


def _result(result: _Document) -> None:
    sides = [result["comparison"][side] for side in "ab"] if result["comparison"] else []
    for measured in (result, *sides):
        fill(measured, warmup=None, sustained=None, cycles_error=None, off_nx=None)
        fill(measured, quality=None, frames=None, advice=[])
        if measured["latency_ms"]:
            fill(measured["latency_ms"], drift_percent=None)


def _sides(sides: list[_Document]) -> None:
    for side in sides:
        fill(side, dataset_files={}, dataset_name=None, float_files={})
        if not side.get("model"):  # 0.2.0 stored a null when it finished a job that 0.1.0 had begun
            side["model"] = _model(side["subject"])
        if side["runner"]:
            fill(side["runner"], kind="apk")
        if side["export"]:
            fill(side["export"], calibrated_on=None, lost_in=None)


def _model(subject: _Document) -> _Document | None:
    if "upload" not in subject or not subject["upload"]["entry"].lower().endswith(_MODELS):
        return None
    return {key: subject[key] for key in subject if key not in ("inputs", "replace", "runner", "runner_of")}


def _suspects(by_metric: _Document) -> None:
    for suspect in by_metric.values():
        fill(suspect, routine=False, newer=None, early=None, same=None, tried=None, checks={})


def _evidence(by_metric: _Document) -> None:
    for evidence in by_metric.values():
        fill(evidence, score=None, watch=None, bisect=None)
        for point in (evidence["last_good"], evidence["first_bad"]):
            fill(point, scores=[])
        for test in evidence["tests"]:
            # A rerun against history took one night then.
            fill(test, difference=None, nights=int(test["test"] != "artifacts" and test["launches"] > 0))


def _report(report: _Document) -> None:
    for part in ("regressed", "improved", "unconfirmed", "still_open"):
        for regression in report[part]:
            fill(regression, watched=False, score=None)


def _notice(details: _Document) -> None:
    if regression := details.get("regression"):
        fill(regression, watched=False, score=None)


def _batches_in_flight(jobs_folder: Path) -> None:
    """Only an unfinished attempt replays its batches' records. 0.1.0 kept no checksums of them."""
    unfinished = sa.text("SELECT job_id, id FROM attempts WHERE state IN ('running', 'judging')")
    for job, attempt in op.get_bind().execute(unfinished):
        for path in (jobs_folder / job / attempt).glob("batch-*/batch.json"):
            try:
                record = json.loads(path.read_bytes())
            except ValueError:
                continue  # a damaged file ends its own job, and must not keep the lab shut
            if "duration_s" not in record:
                (draft := path.with_suffix(".new")).write_text(json.dumps(record | {"duration_s": 0.0}))
                draft.replace(path)
