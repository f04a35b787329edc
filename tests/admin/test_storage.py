"""gc, a full disk, and the Slack form of the webhook."""

import contextlib
import itertools
import os
import sqlite3
import subprocess
import tarfile
import threading
import time

import numpy as np
import pytest

from nxlab.limits import MIB
from nxlab.runners import builds
from nxlab.runners.compilation import cache_volume
from support.images import remove_build_cache
from support.lab import NO_PHONES, LabFolder
from support.ports import free_port
from support.rack import QUICK, until_idle, until_launching
from support.seeded import SeededLab
from support.virtual import wait_until
from support.webhook import Receiver


def blobs(lab):
    return {path.name for path in lab.home.glob("artifacts/blobs/*/*")}


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    """None where this user may not mount one."""
    folder = tmp_path_factory.mktemp("disk")
    mounted = (
        os.getuid() == 0
        and not subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]).returncode
    )
    yield folder if mounted else None
    if mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, small_disk, north):
    with LabFolder(
        small_disk or tmp_path_factory.mktemp("lab"), "[storage]\nmin_free_mb = 4\n" + north.section()
    ) as lab:
        lab.serve()
        until_idle(lab.client)
        yield lab


@contextlib.contextmanager
def filled(disk):
    """By somebody else's file."""
    if disk is None:
        pytest.skip("needs the right to mount a tmpfs")
    with (disk / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        for _ in range(33):
            filler.write(bytes(MIB))
    try:
        yield
    finally:
        (disk / "filler").unlink()


@pytest.mark.docker
def test_gc_keeps_what_a_published_name_or_an_unfinished_job_needs(lab, phone, tiny, tmp_path):
    def with_input(value):
        np.save(tmp_path / "input.npy", np.full((1, 32, 32, 3), value, np.int8))
        return lab.client.subject(tiny, inputs={"": tmp_path / "input.npy"})

    published = lab.finish(tiny, **QUICK, name="tiny", publish="main")
    before = blobs(lab)
    old = lab.finish(with_input(1), **QUICK)
    only_old = blobs(lab) - before
    lab.client.drain(phone.device.hardware_id)
    waiting = lab.client.submit(with_input(2), **QUICK)
    assert lab.client.gc()["jobs"] == 0

    planned = lab.json("gc", "--keep-days", 0, "--dry-run")
    assert lab.client.job(old["id"]) == old
    assert lab.json("gc", "--keep-days", 0) == {**planned, "dry_run": False}
    assert {job["id"] for job in lab.client.jobs()["jobs"]} == {published["id"], waiting["id"]}
    assert only_old - blobs(lab) and not (lab.home / "artifacts/jobs" / old["id"]).exists()

    lab.client.resume(phone.device.hardware_id)
    assert lab.client.wait(waiting["id"])["state"] == "passed"
    assert lab.finish("tiny@main", **QUICK)["runs"][0]["outputs"]["passed"]
    assert "output.npy" in {path.name for path in lab.client.fetch(published["id"], tmp_path / "out")}


@pytest.mark.docker
@pytest.mark.long
def test_gc_removes_a_compiler_cache_that_no_build_has_used_for_that_long(tmp_path, request):
    with SeededLab(tmp_path, settings=NO_PHONES) as seeded:
        lab, source = seeded.lab, tmp_path / "source.tar"
        state = lab.artifacts.root / "runner-builds"
        request.addfinalizer(lambda: remove_build_cache(state))
        with tarfile.open(source, "w") as archive:
            archive.add(tmp_path / "lab.toml", "lab.toml")
        command = ["touch", "/cache/filler"]
        build = {
            "source": lab.blobs.put(source),
            "image": "runner-native",
            "command": command,
            "artifact": "lab.toml",
        }
        builds.build(lab.database, lab.artifacts, lab.images, build, print, threading.Event())

        def survives_gc(dry_run=False):
            lab.retention.collect(1, dry_run=dry_run)
            return bool(lab.images.client.volumes.list(filters={"name": cache_volume(state)}))

        assert survives_gc()
        os.utime(state / "last-build", (time.time() - 2 * 86400,) * 2)
        assert survives_gc(dry_run=True)
        assert not survives_gc()


def test_a_disk_short_of_its_margin_refuses_new_work(tmp_path, tiny):
    with LabFolder(tmp_path, "[storage]\nmin_free_mb = 1_000_000_000\n") as lab:
        error = lab.json("submit", tiny, code=3)["error"]
        assert error["code"] == "lab-disk-full" and "nxlab gc" in error["message"]
        assert lab.client.jobs()["jobs"] == [] and not blobs(lab)


@pytest.mark.docker
def test_a_disk_that_fills_under_a_running_job_corrupts_nothing(lab, small_disk, north, phone, tiny):
    earlier = lab.finish(tiny, **QUICK)
    north.slow_down(1)
    job = lab.client.submit(tiny, **QUICK)
    until_launching(phone, job)
    with filled(small_disk):
        assert (
            lab.json("submit", tiny, "--device", "kind=virtual", code=3)["error"]["code"] == "lab-disk-full"
        )
        wait_until(lambda: not any(path.startswith("/data/local/tmp/") for path in phone.snapshot()["files"]))
        assert lab.client.job(earlier["id"]) == earlier
    north.slow_down(0)
    job = lab.client.wait(job["id"])
    if job["state"] != "passed":
        assert job["error"]["kind"] == "lab" and job["runs"][0]["latency_ms"] is None
        job = lab.client.wait(lab.client.rerun(job["id"], missing=True)["id"])
    assert job["state"] == "passed"
    with contextlib.closing(sqlite3.connect(lab.home / "lab.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.docker
def test_gc_works_on_a_disk_with_no_byte_free(lab, small_disk, phone, tiny):
    job = lab.finish(tiny, **QUICK)
    with contextlib.closing(sqlite3.connect(lab.home / "lab.db", timeout=120)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that any write needs new space
    with filled(small_disk):
        assert lab.client.gc(0)["jobs"] >= 1
    assert job["id"] not in {one["id"] for one in lab.client.jobs()["jobs"]}


def test_slack_gets_plain_text_once_a_second(tmp_path):
    hosts = "".join(f'[hosts.shelf{n}]\nssh = "<!channel>@127.0.0.1:{free_port()}"\n' for n in range(3))
    with Receiver() as webhook, LabFolder(tmp_path, webhook.section("slack") + hosts) as lab:
        lab.client.hosts(refresh=True)
        wait_until(lambda: len(webhook.bodies) == 3)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(webhook.times))
    body = min(webhook.bodies, key=lambda body: body["text"])
    assert set(body) == {"text", "mrkdwn"}
    assert body["text"].startswith("shelf0 is down") and "&lt;!channel&gt;" in body["text"]
