"""Joins suites and regressions to a coordinator."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.jobs import lookup
from nxlab.regressions import confirmations, decisions, series
from nxlab.store import nightly_tables as tables
from nxlab.store.database import UNAVAILABLE
from nxlab.suites import calendar, definitions, nights

_log = logging.getLogger(__name__)


def attach(lab: Lab) -> None:
    """Before the worker starts."""
    lab.on_job_finished.append(job_finished)
    lab.chores += [lambda: run_nights(lab), lambda: judge_points(lab)]
    lab.needed_jobs += [series.needed_jobs, decisions.needed_jobs, nights.needed_jobs]
    lab.needed_files.append(definitions.needed_files)
    lab.stay_up += [definitions.exist, _judging]


def job_finished(connection: sa.Connection, job_id: str) -> None:
    # The savepoint lets the job end whatever becomes of its points.
    with _contained(f"Recording job {job_id}"), connection.begin_nested():
        job = lookup.job(connection, job_id)
        if tag := job.options.get("publish"):
            series.record(connection, job, series.Feed(None, f"{job.name}@{tag}"))
        else:
            nights.job_finished(connection, job)


def run_nights(lab: Lab) -> None:
    with lab.database.read() as connection:
        due, running = calendar.needing_attention(connection, time.time()), nights.running(connection)
    if due:
        with _contained("Starting nights"), lab.database.write() as connection:
            calendar.tick(connection, time.time())
    for night_id in running:
        with _contained(f"Night {night_id}"):
            nights.step(lab, night_id)


def judge_points(lab: Lab) -> None:
    with lab.database.read() as connection:
        ready = confirmations.with_work(connection)
    for series_id in ready:
        with _contained(f"Judging series {series_id}"):
            while confirmations.step(lab, series_id) and not lab.stopping.is_set():
                pass


def _judging(connection: sa.Connection) -> bool:
    pending = sa.exists().where(tables.points.c.pending == sa.true())
    return bool(connection.scalar(sa.select(pending | sa.exists(tables.inquiries.c.id))))


@contextmanager
def _contained(work: str) -> Iterator[None]:
    """One that fails must not hold up the others."""
    try:
        yield
    except UNAVAILABLE:
        raise
    except Exception:
        _log.exception("%s failed", work)
