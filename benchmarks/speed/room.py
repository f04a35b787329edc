"""How much work the coordinator has room for: its CPU time for a run, and what a second worker adds."""

import importlib
import sys
import time
from collections.abc import Iterator

import sqlalchemy as sa
from benchmarks.speed import labs, releases, seeding
from benchmarks.speed.figures import Figure, in_turns, require

from nxlab.store.database import Database
from nxlab.store.tables import attempts


def cpu(toy: bool) -> Iterator[Figure]:
    count, run_s, waiting = (3, 0.1, 1000) if toy else (1000, 60, 100_000)

    def each_run_s(version: releases.Version) -> float:
        with labs.coordinator(simulated=count, run_s=run_s, version=version) as lab:
            seeding.add_backlog(lab.home, lab.template(), waiting)
            time.sleep(run_s / 3)  # past the first leases, which come all at once
            with seeding.opened(lab.home) as database:
                before, cpu_s = _passed(database), lab.cpu_s()
                time.sleep(max(run_s * 2 / 3, 2))
                return (lab.cpu_s() - cpu_s) / (_passed(database) - before)

    what = f"The coordinator's CPU for a run, with {count:,} devices, against {releases.FIRST}"
    yield Figure.speedup(
        what, "simulated", each_run_s(releases.CURRENT), each_run_s(releases.installed(releases.FIRST)), 2
    )


def workers(toy: bool) -> Iterator[Figure]:
    count, settle_s, window_s, rounds = (2, 0.1, 3, 1) if toy else (40, 10, 15, 3)
    sys.path.append(str(releases.ROOT / "tests"))

    def judged_each_second(workers: int) -> float:
        url = server.new_database()
        with labs.coordinator(simulated=count, run_s=0.1, database_url=url, workers=workers) as lab:
            seeding.add_backlog(lab.home, lab.template(), 10_000, url)
            time.sleep(settle_s)
            with seeding.opened(lab.home, url) as database:
                before, started = _passed(database), time.monotonic()
                time.sleep(window_s)
                return (_passed(database) - before) / (time.monotonic() - started)

    with importlib.import_module("support.postgres").Postgres() as server:
        rate = in_turns(rounds, {"one": lambda: judged_each_second(1), "two": lambda: judged_each_second(2)})
    ratio = rate["two"] / rate["one"]
    yield Figure(
        "Results judged a second by two PostgreSQL workers, against one",
        "simulated",
        f"{rate['two']:.1f}",
        f"{rate['one']:.1f}",
        f"{ratio:.2f}×",
        "1.5×",
        ratio >= 1.5,
    )


def _passed(database: Database) -> int:
    with database.read() as connection:
        query = sa.select(attempts.c.state, sa.func.count()).group_by(attempts.c.state)
        counts: dict[str, int] = dict(connection.execute(query).all())
    require(counts.keys() <= {"running", "judging", "passed"}, f"not every attempt passed: {counts}")
    return counts["passed"]
