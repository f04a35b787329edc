"""Gives the metrics of the queue, of jobs and of attempts."""

import itertools
import time
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from nxlab.server.metrics.families import LabelledValues, Labels, counter, gauge
from nxlab.store import counters, jobs, runs
from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, JobState

_STAGES = ("export", "queue", "device", "analysis")
_ENDINGS = [{"state": state} for state in JobState if state not in UNFINISHED_JOBS]
_OUTCOMES = [
    *({"outcome": outcome, "fault": "none"} for outcome in ("passed", "cancelled", "deferred")),
    {"outcome": "failed", "fault": "workload"},
    *({"outcome": "error", "fault": fault} for fault in ("input", "device", "host", "lab")),
]


def collect(connection: Connection) -> Iterator[Metric]:
    yield gauge(
        "nxlab_jobs",
        "Jobs that are queued or running.",
        (({"state": state}, jobs.count(connection, state)) for state in UNFINISHED_JOBS),
    )
    yield counter("nxlab_jobs_finished_total", "Jobs that ended.", _totals(connection, "jobs", _ENDINGS))
    depth = runs.queue_depth(connection)
    yield gauge("nxlab_queue_runs", "Runs that are waiting for a device.", [({}, depth)])
    first_at = runs.first_queued_at(connection)
    yield gauge(
        "nxlab_queue_longest_wait_seconds",
        "How long the run that has waited longest has waited; 0 when none is waiting.",
        [({}, 0 if first_at is None else max(time.time() - first_at, 0))],
    )
    yield counter(
        "nxlab_attempts_total",
        "Attempts that ended, by outcome and by whose fault it was.",
        _totals(connection, "attempts", _OUTCOMES),
    )
    yield _stages(connection)


def _totals(connection: Connection, name: str, known: Sequence[Labels]) -> LabelledValues:
    """What has not happened yet is 0: `increase` misses the first event of a series that starts at 1."""
    stored = counters.read(connection, name)
    seen = [labels for labels, _ in stored]
    return [*stored, *((labels, 0) for labels in known if labels not in seen)]


def _stages(connection: Connection) -> Metric:
    counts = {
        (labels["stage"], float(labels["le"])): count
        for labels, count in counters.read(connection, "stage_bucket")
    }
    sums_s = {labels["stage"]: sum_s for labels, sum_s in counters.read(connection, "stage_seconds")}
    family = HistogramMetricFamily(
        "nxlab_stage_duration_seconds", "Time spent in each stage of a job.", labels=["stage"]
    )
    bounds = [floatToGoString(bound) for bound in counters.BUCKETS_S]  # type: ignore[no-untyped-call]
    for stage in sorted({*_STAGES, *sums_s}):
        within = itertools.accumulate(counts.get((stage, bound), 0) for bound in counters.BUCKETS_S)
        family.add_metric([stage], list(zip(bounds, within, strict=True)), sums_s.get(stage, 0))
    return family
