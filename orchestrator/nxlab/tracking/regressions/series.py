"""Turns passed runs into points, and keeps each series' latest result."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nxlab.documents.convert import iso
from nxlab.documents.jobs import Conditions, Measurement, Plan, RunDevice
from nxlab.documents.nightly import Latest, PointProvenance, TopLayer
from nxlab.documents.results import Layer, signature
from nxlab.readings import (
    DEFAULT_MIN_EFFECT_PERCENT,
    EXAMPLE,
    MetricKey,
    Reading,
    listed,
    metric_of,
    readings,
)
from nxlab.report.layer_wording import unnumbered
from nxlab.spec import measurement
from nxlab.stats.detect import Mark
from nxlab.store import jobs, runs, series
from nxlab.store.database import Connection
from nxlab.store.enums import RunState
from nxlab.store.nightly_records import Cell, SeriesRecord
from nxlab.store.records import JobRecord, RunRecord, Side
from nxlab.tracking.regressions import views
from nxlab.tracking.regressions.history import SeriesHistory
from nxlab.workloads.dataset_sources import CLIPS

# Those that stay put on a healthy phone. Clocks, temperatures and charging vary from run to run.
_CONDITIONS = ("screen_on", "fixed_performance", "cpuset")
_MODES = (
    "battery_saver",
    "performance_mode",
)  # These count only when on, so that other series keep their ids.
_TOP_LAYERS = 10
# The points that the detector can name as the last good one: the first of a level, and the latest.
_FIRST_POINTS_KEPT = 20
_LAST_POINTS_KEPT = 10
_NEW_LEVELS: tuple[Mark, ...] = ("new-level", "new-level-and-phone")


@dataclass(frozen=True)
class Feed:
    """A feed says whose series a job's runs continue: a suite's cell, or a published name."""

    suite: str | None
    name: str
    cell: Cell | None = None


def record(connection: Connection, job_id: str, feed: Feed) -> None:
    """Adds a point for each run that passed. It is safe to repeat."""
    job = jobs.get(connection, job_id)
    for run in runs.of_job(connection, job_id):
        if run.state == RunState.PASSED and series.point_of_run(connection, run.id) is None:
            _record_run(connection, job, run, feed)


def _record_run(connection: Connection, job: JobRecord, run: RunRecord, feed: Feed) -> None:
    assert job.plan and run.result and run.device and run.finished_at  # as the run has passed
    (side,), device = job.sides, run.device["id"]
    measured = readings(run.result, _dataset(job))
    latest = _latest(job.id, device, run.finished_at, run.result, measured)
    continued = _series(job.plan, side, run.device, run.result["conditions"], feed, latest)
    if feed.cell and feed.cell.closing:
        if not any(series.are_kin(one, continued) for one in series.of_same_cell(connection, continued)):
            return  # it would only start a series that nothing continues
        continued = replace(continued, retired_at=time.time())
    provenance = _provenance(side, run.result)
    late = any(
        job.seq < last.job_seq and _artifacts(provenance) != _artifacts(last.provenance)
        for last in series.last_timely_points(connection, continued.id, 1)
    )
    if not late:
        series.put(connection, replace(continued, timing_only=bool(job.options.get("timing_only"))))
        # The same request on the same phone now lands here, so those series' shapes or conditions are gone.
        others = (one for one in series.of_same_cell(connection, continued) if one.id != continued.id)
        if gone := {one.id for one in others if one.latest["device"] == device}:
            series.retire(connection, gone, time.time())
    series.add_point(
        connection,
        continued.id,
        job,
        run,
        device=device,
        provenance=provenance,
        measured=measured,
        late=late,
        pooled=feed.suite is not None,
    )
    if feed.suite is None and not late:
        _announce_reruns(connection, run, continued.id)


def _announce_reruns(connection: Connection, run: RunRecord, series_id: str) -> None:
    """Mentions coming reruns in the run's notes, as whoever published it will be gone when they start."""
    history = SeriesHistory(connection, series_id, series.last_point_id(connection, series_id))
    if run.result and (names := dict.fromkeys(metric_of(key).name for key in history.suspects())):
        note = (
            f"nxlab will now check {' and '.join(names)} against earlier results of {history.series.name}, with "
            "reruns that give way to other jobs. `nxlab regressions` shows what they find."
        )
        runs.update(connection, run.id, result={**run.result, "notes": [*run.result["notes"], note]})


def _dataset(job: JobRecord) -> str:
    """Hashes what scores depend on besides the model. The hash is stored in their keys, so it never changes."""
    (side,) = job.sides
    if not side.dataset_files or side.samples_from in ("calibration", "example"):  # the model's own inputs
        return EXAMPLE
    feed = side.subject.get("feed")  # Without it, clips change no score.
    given = [
        {name: blob for name, blob in side.dataset_files.items() if feed or name != CLIPS},
        feed,
        job.options.get("score_range"),
    ]
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12]


def _series(
    plan: Plan, side: Side, device: RunDevice, observed: Conditions, feed: Feed, latest: Latest
) -> SeriesRecord:
    """A change to what is hashed here would cut every stored series off from its new points."""
    if runner_kind := observed.get("runner_kind"):  # absent for the APK
        observed = {**observed, "screen_on": None}  # an executable leaves the screen as it finds it
    given = {
        "precision": None,  # keeps the first place for it
        "toolchain": feed.cell.toolchain if feed.cell else None,
        "runner": _runner_apart(feed.cell) if feed.cell else None,
        **measurement.series_options(side.as_made, plan),
        "leaves_out": ",".join(side.operators_left_out) or None,
        "runner_kind": str(runner_kind) if runner_kind else None,
    }
    options = {key: value for key, value in given.items() if value is not None}
    conditions: Conditions = {key: value for key in _CONDITIONS if (value := observed.get(key)) is not None}
    conditions |= {key: True for key in _MODES if observed.get(key)}
    # An export may name its inputs otherwise, so only the dimensions count.
    shapes = ["x".join(map(str, dims)) for dims in side.input_shapes.values()]
    asked = [*shapes, *(f"{key}={value}" for key, value in options.items())]
    met = [
        f"{key}={('yes' if value else 'no') if isinstance(value, bool) else value}"
        for key, value in conditions.items()
    ]
    variant, model, kind = " ".join([*asked, *met]), device["model"] or device["id"], device["kind"]
    naming = {"suite": feed.suite, "name": feed.name, "variant": variant, "model": model, "kind": kind}
    return SeriesRecord(
        id=hashlib.sha256(json.dumps(naming).encode()).hexdigest()[:12],
        suite=feed.suite,
        name=feed.name,
        cell=feed.cell.key if feed.cell else " ".join(asked),
        variant=variant,
        model=model,
        kind=kind,
        shapes=side.input_shapes,
        options=options,
        conditions=conditions,
        min_effect_percent=feed.cell.min_effect_percent if feed.cell else DEFAULT_MIN_EFFECT_PERCENT,
        latest=latest,
        timing_only=False,
        sensitivity=None,
        retired_at=None,
    )


def _runner_apart(cell: Cell) -> str | None:
    """A cell's key names its runner only where nothing else tells it from another cell."""
    _, _, numbers, _ = json.loads(cell.key)
    runner: str | None = numbers.get("runner")
    return runner


def _provenance(side: Side, result: Measurement) -> PointProvenance:
    ran = result["provenance"]
    provenance: PointProvenance = {
        "model": str(side.source if side.export else side.workload),
        "workload": str(side.workload),
        "toolchain": ran["toolchain"],
        "runner": ran["runner"],
        "runner_name": side.runner.name if side.runner else None,
        "layer": ran["layer"],
        "firmware": ran["firmware"],
    }
    if off_nx := signature(result["off_nx"]):
        provenance["off_nx"] = off_nx
    return provenance


def _artifacts(provenance: PointProvenance) -> tuple[str | None, ...]:
    return provenance["workload"], provenance["runner_name"]


def _latest(
    job_id: str, device: str, measured_at: float, result: Measurement, measured: Mapping[MetricKey, Reading]
) -> Latest:
    latency, cycles, checks = result["latency_ms"], result["cycles"], result["outputs"]["checks"]
    assert latency is not None
    return {
        "job": job_id,
        "device": device,
        "measured_at": iso(measured_at),
        "latency_ms": latency["median"],
        "p95_ms": latency["p95"],
        "spread_percent": latency["spread_percent"],
        "cycles": cycles["total"] if cycles else None,
        "mode": cycles["mode"] if cycles else None,
        "output_passed": result["outputs"]["passed"],
        "output_max_error": max(
            (one["max_error"] for one in checks if one["max_error"] is not None), default=None
        ),
        "output_cosine": min((one["cosine"] for one in checks if one["cosine"] is not None), default=None),
        "counters": cycles["counters"] if cycles else {},
        "layers": list(_top_layers(cycles["layers"])) if cycles else [],
        "scores": views.scores(measured),
        "readings": listed(measured),
    }


def _top_layers(layers: Sequence[Layer]) -> Iterator[TopLayer]:
    seen: Counter[str] = Counter()
    for layer in layers[:_TOP_LAYERS]:
        seen[name := unnumbered(layer)] += 1
        yield {"name": name if seen[name] == 1 else f"{name} ({seen[name]})", "cycles": layer["cycles"]}


def needed_jobs(connection: Connection) -> Iterator[str]:
    """Lists the jobs whose artifacts a confirmation may have to run again."""
    yield from series.jobs_of_pending_points(connection)
    for series_id in series.live_ids(connection):
        for metric in {
            key
            for last in series.last_points(connection, series_id, _LAST_POINTS_KEPT)
            for key in last.readings
        }:
            yield from series.jobs_at_ends_of_level(
                connection, series_id, metric, _NEW_LEVELS, _FIRST_POINTS_KEPT, _LAST_POINTS_KEPT
            )
