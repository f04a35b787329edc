"""gc by size, on a wrong clock, and beside submissions."""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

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


def test_a_limit_on_size_takes_the_oldest_jobs_that_nothing_needs(team, monkeypatch):
    def large(number, **options):
        folder = team.workload(10 + number)
        with (folder / "work.comp").open("a") as shader:
            shader.write(f"// {os.urandom(MIB // 2).hex()}\n")
        return team.finish(team.ann, folder, launches=1, **options)["id"]

    def stored_mib():
        return sum(path.stat().st_size for path in team.lab.blobs) / MIB

    jobs = [large(0, name="net", publish="main"), *(large(n) for n in range(1, 5))]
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
