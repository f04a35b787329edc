"""The share of their time that devices spend running, when there is always more to do."""

import statistics
import time
from collections.abc import Iterator

import sqlalchemy as sa
from benchmarks.speed import labs, seeding
from benchmarks.speed.figures import Figure, duration, require, wait_until, wall_s
from benchmarks.speed.labs import OPTIONS, SHARPEN, Coordinator

from nxlab.fleet.virtual.pool import Script
from nxlab.store.database import Database
from nxlab.store.tables import attempts

_TARGET = 0.95
_TARGET_OF_THOUSAND = 0.97


def virtual(toy: bool) -> Iterator[Figure]:
    count, run_s, cycles = (2, 0.3, 1) if toy else (8, 10, 2)
    with labs.shelf(count) as shelf, labs.coordinator(adb_port=shelf.adb_port) as lab:
        lab.until_idle(count)
        subject = lab.client.subject(SHARPEN)
        lab.passed(lab.client.submit(subject, **OPTIONS | {"each": "device"}))  # sends the files
        template = lab.run(subject)["id"]
        shelf.pool.up(count, labs.note, script=Script(wall_s=run_s / (OPTIONS["launches"] + 1)))
        since = time.time()
        for number in range(1, count + 1):  # out of step, as in a lab that has been busy for a while
            lab.client.submit(subject, **OPTIONS)
            time.sleep(max(since + run_s * number / (count + 1) - time.time(), 0))
        seeding.add_backlog(lab.home, template, 1000)
        yield from _share(lab, "virtual", count, run_s, cycles, since)


def simulated(toy: bool) -> Iterator[Figure]:
    count, run_s = (2, 0.1) if toy else (32, 10)
    with labs.coordinator(simulated=count, run_s=run_s) as lab:
        template, since = lab.run(SHARPEN)["id"], time.time()
        seeding.add_backlog(lab.home, template, 1000)
        yield from _share(lab, "simulated", count, run_s, 1, since)


def thousand(toy: bool) -> Iterator[Figure]:
    count, run_s, waiting, rounds = (3, 0.1, 1000, 1) if toy else (1000, 60, 100_000, 11)
    with labs.coordinator(simulated=count, run_s=run_s) as lab:

        def status_s(job: str) -> tuple[float, float]:
            return (
                statistics.median(lab.command_s("status", job) for _ in range(rounds)),
                statistics.median(wall_s(lambda: lab.client.job(job)) for _ in range(rounds)),
            )

        template = lab.run(SHARPEN)["id"]
        idle_s, since = status_s(template), time.time()
        last = seeding.add_backlog(lab.home, template, waiting)
        time.sleep(run_s)
        busy_s = {"finished": status_s(template), "waiting": status_s(last)}
        yield from _share(lab, "simulated", count, run_s, 1, since, _TARGET_OF_THOUSAND)
        peak_mb = lab.peak_mb()
    what = f"Its peak memory, with {waiting:,} waiting"
    yield Figure(what, "simulated", f"{peak_mb:.0f} MB", target="under 500 MB", met=peak_mb < 500)
    for kind, (command_s, request_s) in busy_s.items():
        what = f"`nxlab status` of a {kind} job there, against an idle lab"
        yield Figure.slowdown(what, "simulated", command_s, idle_s[0], 3)
        yield Figure.slowdown("Its HTTP request alone", "simulated", request_s, idle_s[1], None)


def _share(
    lab: Coordinator, kind: str, count: int, run_s: float, cycles: int, since: float, target: float = _TARGET
) -> Iterator[Figure]:
    """A cycle lasts from one release of a device to the next. Each device's first run only starts the clock."""
    with seeding.opened(lab.home) as database:

        def enough() -> bool:
            passed = _passed(database, since)
            return len(passed) == count and min(map(len, passed.values())) > cycles

        wait_until(enough, "running the backlog", poll_s=run_s / 10)
        passed = _passed(database, since)
        with database.read() as connection:
            others = sa.select(attempts.c.error).where(
                attempts.c.state.not_in(("running", "judging", "passed"))
            )
            errors = connection.scalars(others).all()
            unjudged = connection.scalar(sa.select(sa.func.count()).where(attempts.c.state == "judging"))
    require(not errors, f"{len(errors)} attempts did not pass: {errors[:1]}")
    counted = sum(len(runs) - 1 for runs in passed.values())
    share = counted * run_s / sum(runs[-1][0] - runs[0][0] for runs in passed.values())
    lag_s = max(finished - released for runs in passed.values() for released, finished in runs[1:])
    yield Figure(
        f"Time that {count:,} devices spend running, over {counted:,} runs of {run_s:g} s",
        kind,
        f"{100 * share:.1f} %",
        "100 %",
        f"slowest result {duration(lag_s)} after its run; {unjudged} unjudged at the end",
        f"{100 * target:g} %",
        share >= target and lag_s < run_s,  # a longer lag would be a backlog of results
    )


def _passed(database: Database, since: float) -> dict[str, list[tuple[float, float]]]:
    """When each device's passed attempts were released and finished."""
    query = sa.select(attempts.c.device["id"].as_string(), attempts.c.released_at, attempts.c.finished_at)
    query = query.where(attempts.c.state == "passed", attempts.c.started_at >= since)
    by_device: dict[str, list[tuple[float, float]]] = {}
    with database.read() as connection:
        for device, released_at, finished_at in connection.execute(query.order_by(attempts.c.released_at)):
            by_device.setdefault(device, []).append((released_at, finished_at))
    return by_device
