"""Turns passed runs into points, and keeps each series' latest result."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from nxlab.documents.convert import iso
from nxlab.documents.jobs import Measurement
from nxlab.documents.nightly import Latest, PointProvenance, TopLayer
from nxlab.documents.results import Layer
from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target
from nxlab.jobs.sides import Side, sides_of
from nxlab.store.database import upsert
from nxlab.store.nightly_tables import findings, inquiries, points, series
from nxlab.store.tables import Row, runs
from nxlab.suites import cells
from nxlab.suites.cells import Cell

# Those that stay put on a healthy phone. Clocks, temperatures and charging vary from run to run.
_CONDITIONS = ("screen_on", "fixed_performance", "cpuset")
_TOP_LAYERS = 10
# The points that the detector can name as the last good one: the first of a level, and the latest.
_FIRST_POINTS_KEPT = 20
_LAST_POINTS_KEPT = 10


@dataclass(frozen=True)
class Feed:
    """Whose series a job's runs continue."""

    suite: str | None
    name: str
    cell: Cell | None = None


def record(connection: sa.Connection, job: Row, feed: Feed) -> None:
    """Safe to repeat: a run gives one point."""
    known = sa.exists().where(points.c.run_id == runs.c.id)
    passed = sa.select(runs).where(runs.c.job_id == job.id, runs.c.state == "passed", ~known)
    for run in connection.execute(passed.order_by(runs.c.id)).all():
        _record_run(connection, job, run, feed)


def _record_run(connection: sa.Connection, job: Row, run: Row, feed: Feed) -> None:
    (side,) = sides_of(job)
    values = _identity(job, run, side, feed)
    provenance, latest = _provenance(side, run.result), _latest(job, run)
    mine = sa.select(points).where(points.c.series_id == values["id"], ~points.c.late)
    last = connection.execute(mine.order_by(points.c.id.desc()).limit(1)).first()
    late = (
        last is not None and job.seq < last.job_seq and _artifacts(provenance) != _artifacts(last.provenance)
    )
    if not late:
        upsert(connection, series, {**values, "latest": latest, "retired_at": None})
        _retire_superseded(connection, values, latest["device"])
    cycles = run.result["cycles"]
    connection.execute(
        points.insert().values(
            series_id=values["id"],
            job_id=job.id,
            job_seq=job.seq,
            run_id=run.id,
            device=latest["device"],
            measured_at=run.finished_at,
            latency_ms=latest["latency_ms"],
            samples=run.result["latency_ms"]["samples"],
            cycles=latest["cycles"],
            disputed=bool(cycles and cycles["confirmation"] == "disagreed"),
            provenance=provenance,
            labels=job.options.get("labels", {}),
            late=late,
            pending=not late,
        )
    )


def _identity(job: Row, run: Row, side: Side, feed: Feed) -> dict[str, Any]:
    options = {
        "precision": side.export and side.export["precision"],
        "toolchain": feed.cell and feed.cell.toolchain,
        **{key: job.plan[key] for key in ("repeat", "warmup", "statistics_mode")},
    }
    options = {key: value for key, value in options.items() if value is not None}
    conditions = {
        key: value for key in _CONDITIONS if (value := run.result["conditions"].get(key)) is not None
    }
    # An export may name its inputs otherwise, so only the dimensions count.
    shapes = ["x".join(map(str, dims)) for dims in side.input_shapes.values()]
    asked = [*shapes, *(f"{key}={value}" for key, value in options.items())]
    met = [
        f"{key}={('yes' if value else 'no') if isinstance(value, bool) else value}"
        for key, value in conditions.items()
    ]
    naming = {
        "suite": feed.suite,
        "name": feed.name,
        "variant": " ".join([*asked, *met]),
        "model": run.device["model"] or run.device["id"],
        "kind": run.device["kind"],
    }
    return {
        "id": hashlib.sha256(json.dumps(naming).encode()).hexdigest()[:12],
        **naming,
        "cell": feed.cell.key if feed.cell else " ".join(asked),
        "shapes": side.input_shapes,
        "options": options,
        "conditions": conditions,
        "min_effect_percent": feed.cell.min_effect_percent if feed.cell else cells.DEFAULT_MIN_EFFECT_PERCENT,
    }


def _provenance(side: Side, result: Measurement) -> PointProvenance:
    ran = result["provenance"]
    return {
        "model": str(side.source if side.export else side.workload),
        "workload": str(side.workload),
        "toolchain": ran["toolchain"],
        "runner": ran["runner"],
        "runner_name": side.runner.name if side.runner else None,
        "layer": ran["layer"],
        "firmware": ran["firmware"],
    }


def _artifacts(provenance: PointProvenance) -> tuple[str | None, ...]:
    return provenance["workload"], provenance["runner_name"]


def _latest(job: Row, run: Row) -> Latest:
    latency, cycles, outputs = (run.result[key] for key in ("latency_ms", "cycles", "outputs"))

    def checked(key: str) -> list[float]:
        return [check[key] for check in outputs["checks"] if check[key] is not None]

    return {
        "job": job.id,
        "device": run.device["id"],
        "measured_at": iso(run.finished_at),
        "latency_ms": latency["median"],
        "p95_ms": latency["p95"],
        "spread_percent": latency["spread_percent"],
        "cycles": cycles and cycles["total"],
        "mode": cycles and cycles["mode"],
        "output_passed": outputs["passed"],
        "output_max_error": max(checked("max_error"), default=None),
        "output_cosine": min(checked("cosine"), default=None),
        "counters": cycles["counters"] if cycles else {},
        "layers": list(_top_layers(cycles["layers"])) if cycles else [],
    }


def _top_layers(layers: Sequence[Layer]) -> Iterator[TopLayer]:
    seen: Counter[str] = Counter()
    for layer in layers[:_TOP_LAYERS]:
        seen[name := layer["name"]] += 1
        yield {"name": name if seen[name] == 1 else f"{name} ({seen[name]})", "cycles": layer["cycles"]}


def _retire_superseded(connection: sa.Connection, values: dict[str, Any], device: str) -> None:
    """The same request on the same phone now lands here: its shapes or conditions have changed."""
    alike = [series.c[key] == values[key] for key in ("suite", "name", "cell", "model", "kind")]
    others = sa.select(series).where(*alike, series.c.id != values["id"], series.c.retired_at.is_(None))
    superseded = [row.id for row in connection.execute(others) if row.latest["device"] == device]
    if superseded:
        connection.execute(series.update().where(series.c.id.in_(superseded)).values(retired_at=time.time()))


def retire_unwanted(connection: sa.Connection, suite: str, wanted: Sequence[Cell]) -> None:
    """Retires the suite's series that none of these cells would continue, and closes their findings."""
    devices, now = device_views.everything(connection), time.time()
    selectors: dict[str, set[str]] = {}
    for cell in wanted:
        selectors.setdefault(cell.key, set()).add(cell.options.get("device", ""))

    def continued(row: Row) -> bool:
        phones = [device for device in devices if (device.model, device.kind) == (row.model, row.kind)]
        return any(
            not phones or device_views.matching(phones, Target(selector))
            for selector in selectors.get(row.cell, ())
        )

    rows = connection.execute(sa.select(series).where(series.c.suite == suite)).all()
    gone = [row.id for row in rows if not continued(row)]
    live = series.update().where(series.c.id.in_(gone), series.c.retired_at.is_(None))
    connection.execute(live.values(retired_at=now))
    connection.execute(
        points.update().where(points.c.series_id.in_(gone), points.c.pending).values(pending=False)
    )
    connection.execute(inquiries.delete().where(inquiries.c.series_id.in_(gone)))
    still_open = findings.update().where(findings.c.series_id.in_(gone), findings.c.closed_at.is_(None))
    connection.execute(still_open.values(state="retired", closed_at=now, waiting_for=None))


def needed_jobs(connection: sa.Connection) -> Iterator[str]:
    """Those whose artifacts a confirmation may have to run again."""
    yield from connection.scalars(sa.select(points.c.job_id).where(points.c.pending))
    for series_id in connection.scalars(sa.select(series.c.id).where(series.c.retired_at.is_(None))).all():
        mine = points.c.series_id == series_id
        judged = sa.select(points.c.job_id).where(mine, ~points.c.late)
        yield from connection.scalars(judged.order_by(points.c.id.desc()).limit(_LAST_POINTS_KEPT))
        for mark in (points.c.latency_mark, points.c.cycles_mark):
            starts = sa.select(sa.func.max(points.c.id)).where(mine, mark.like("new-level%"))
            level = judged.where(points.c.id >= (connection.scalar(starts) or 0))
            yield from connection.scalars(level.order_by(points.c.id).limit(_FIRST_POINTS_KEPT))
