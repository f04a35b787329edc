"""Drives suites and regressions. One night or series that fails does not hold up the others."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nxlab.store import suites
from nxlab.store.database import UNAVAILABLE, Connection, savepoint
from nxlab.store.enums import JobState
from nxlab.store.records import JobHead
from nxlab.tracking.regressions import confirmations, history, pooling, series
from nxlab.tracking.regressions.confirmations import Confirmations
from nxlab.tracking.suites import calendar, nights
from nxlab.tracking.suites.nights import Nights

_log = logging.getLogger(__name__)


def record_results(connection: Connection, job: JobHead) -> None:
    # The savepoint lets the job end whatever becomes of its points.
    with _contained(f"Recording job {job.id}"), savepoint(connection):
        if not (tag := job.options.get("publish")):
            nights.record_results(connection, job)
        elif job.state == JobState.PASSED:
            series.record(connection, job.id, series.Feed(None, f"{job.name}@{tag}"))


def run_nights(runner: Nights) -> None:
    with runner.database.read() as connection:
        due, running = calendar.needing_attention(connection, time.time()), suites.running_nights(connection)
    if due:
        with _contained("Starting nights"), runner.database.write() as connection:
            calendar.tick(connection, time.time())
    for night in running:
        with _contained(f"Night {night.id}"):
            runner.step(night)


def judge_points(judge: Confirmations, stopping: threading.Event) -> None:
    with _contained("Pooling the nights' points"):
        pooling.pool(judge.database)
    with judge.database.read() as connection:
        ready = confirmations.with_work(connection)
    for series_id in ready:
        with _contained(f"Judging series {series_id}"):
            while judge.step(series_id) and not stopping.is_set():
                pass
            with judge.database.write() as connection:
                history.refresh_changes(connection, series_id)


@contextmanager
def _contained(work: str) -> Iterator[None]:
    try:
        yield
    except UNAVAILABLE:
        raise
    except Exception:
        _log.exception("%s failed", work)
