"""gc by size, on a wrong clock, and beside submissions."""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.admin import retention
from nxlab.limits import MIB

DAY_S = 86400


def ids(team):
    return [job["id"] for job in reversed(team.boss.jobs(1000)["jobs"])]


@pytest.mark.parametrize(("days_ahead", "held"), [(100, True), (90.1, False)])
def test_gc_holds_back_when_most_of_the_lab_is_suddenly_old(team, monkeypatch, caplog, days_ahead, held):
    caplog.set_level(logging.INFO, "nxlab")
    jobs, now = [team.finish(team.ann)["id"] for _ in range(4)], time.time
    monkeypatch.setattr(time, "time", lambda: now() + days_ahead * DAY_S)
    for _ in range(2):
        done = team.lab.retention.collect(dry_run=False)  # as the worker does
    if held:
        assert ids(team) == jobs and team.events() == ["gc-held-back"] and "clock" in caplog.text
        assert team.ann.fetch(jobs[0], team.folder / "out") and team.boss.verify()["damaged"] == []
        assert "nxlab gc --keep-days 90" in team.run("boss", "gc").stderr
        done = team.boss.gc(90)
        assert team.bench.alerts()[0].key is None
    assert ids(team) == [] and done["held_back"] is None
    assert "gc removed 4 jobs" in caplog.text and all(job in caplog.text for job in jobs)


def large(team, number, **options):
    folder = team.workload(10 + number)
    with (folder / "work.comp").open("a") as shader:
        shader.write(f"// {os.urandom(MIB // 2).hex()}\n")
    return team.finish(team.ann, folder, launches=1, **options)["id"]


def test_a_limit_on_size_takes_the_oldest_jobs_that_nothing_needs(team, monkeypatch):
    def stored_mib():
        return sum(path.stat().st_size for path in team.lab.blobs) / MIB

    jobs = [
        large(team, 0, name="net", publish="main", timing_only=True),
        *(large(team, n) for n in range(1, 5)),
    ]
    limit_gb = stored_mib() * 0.7 * MIB / 1e9
    planned = team.boss.gc(max_gb=limit_gb, dry_run=True)
    assert team.boss.gc(max_gb=limit_gb) == {**planned, "dry_run": False}
    assert ids(team) == [jobs[0], *jobs[3:]] and stored_mib() * MIB / 1e9 < limit_gb

    monkeypatch.setitem(vars(team.lab.settings.storage), "max_gb", 1e-6)
    assert team.boss.gc()["jobs"] == 0  # somebody may be about to fetch them
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    assert team.boss.gc()["jobs"] == 2 and ids(team) == jobs[:1]
    assert team.boss.verify()["damaged"] == []


@pytest.mark.parametrize("is_needed", [False, True])
def test_one_large_job_does_not_cost_the_small_ones_before_it(team, monkeypatch, is_needed):
    small, now = [team.finish(team.ann, launches=1, repeat=1, warmup=0)["id"] for _ in range(3)], time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    big = large(
        team,
        1,
        repeat=1,
        warmup=0,
        timing_only=True,
        **{"name": "net", "publish": "main"} if is_needed else {},
    )
    monkeypatch.setitem(vars(team.lab.settings.storage), "max_gb", MIB / 2 / 1e9)
    assert team.boss.gc()["jobs"] == 0  # the large one is too recent to go
    monkeypatch.setattr(time, "time", lambda: now() + 2 * 7200)
    team.boss.gc()
    assert ids(team) == small + [big] * is_needed


@given(
    st.lists(st.tuples(st.integers(0, 50), st.sets(st.sampled_from("abcd"))), min_size=1, max_size=9),
    st.integers(0, 300),
)
def test_what_is_removed_makes_the_rest_fit_and_none_of_it_could_stay(parts, limit):
    blob_bytes = {"a": 1, "b": 10, "c": 40, "d": 90}

    def size(kept):
        return sum(one.own_bytes for one in kept) + sum(
            map(blob_bytes.get, {b for one in kept for b in one.blobs})
        )

    needed, *spare = (retention.Holding(*part) for part in parts)
    removed, left = retention.choose_removals([needed], spare, blob_bytes, limit)
    kept, aim = {needed, *spare} - removed, limit if size([needed]) <= limit else 1.1 * size([needed])
    assert left == size(kept) <= aim and all(size([*kept, one]) > aim for one in removed)


def test_a_sweep_is_kept_or_removed_whole(team, monkeypatch):
    sweep = team.ann.sweep(team.bench.model(10), {"param.n": [1, 2, 3]}, launches=1)
    first, second, _ = (row["job"]["id"] for row in sweep["rows"])
    team.ann.cancel(first)
    assert team.boss.gc(0)["jobs"] == 0  # the others are unfinished
    team.ann.cancel(second)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + DAY_S)
    team.bench.drain()
    before = team.ann.sweep_status(sweep["id"])
    assert team.boss.gc(0.5)["jobs"] == 0 and team.ann.sweep_status(sweep["id"]) == before
    stored = sum(path.stat().st_size for path in team.lab.artifacts.root.glob("[jb]*/**/*") if path.is_file())
    assert team.boss.gc(max_gb=stored * 0.9 / 1e9)["jobs"] == 3 and ids(team) == []


def test_a_night_and_a_regression_say_the_same_without_their_jobs(team):
    for cost_ms in (10, 10, 10, 10, 13):
        team.add_suite(team.ann, team.workload(cost_ms))
        night = team.night(team.ann)
    (regression,) = night["regressed"]
    team.ann.remove_suite("nightly")
    before = team.ann.night(night["id"]), team.ann.regression(regression["id"])
    assert team.boss.gc(0)["jobs"] > 5 and ids(team) == []
    assert (team.ann.night(night["id"]), team.ann.regression(regression["id"])) == before


def test_gc_with_no_grace_disturbs_no_submission(team):
    stop = threading.Event()

    def submit():
        made = []
        while not stop.is_set() and len(made) < 150:
            made.append(team.ann.submit(team.workload(10 + len(made)), launches=1)["id"])
            time.sleep(0.05)
        return made

    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(submit)
        try:
            for _ in range(2):
                time.sleep(0.3)
                team.boss.gc(0)
        finally:
            stop.set()
        assert submitting.result() == ids(team)
    assert team.boss.verify()["damaged"] == []
