"""Large inputs, through each release's own command line: frames to score, files to upload and points to list."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.speed import labs, releases, samples
from benchmarks.speed.figures import Figure, duration, in_turns, require, wall_s
from PIL import Image
from skimage.data import astronaut

_ONCE = ("--device", "kind=virtual", "--launches", 1, "--warmup", 0, "--repeat", 1, "--no-capture")
_AGAINST = f"against {releases.LAST}"
_UPLOAD = """
import sys, time
from pathlib import Path
from nxlab.client import Client
client = Client()
client.jobs()
started = time.perf_counter()
client.subject(sys.argv[1], dataset=Path(sys.argv[2]))
print(time.perf_counter() - started)
"""


def _versions() -> dict[str, releases.Version]:
    return {"ours": releases.CURRENT, "theirs": releases.installed(releases.LAST)}


def scoring(toy: bool) -> Iterator[Figure]:
    count, (height, width) = (2, (32, 32)) if toy else (24, (540, 960))
    cpu_s, slowest_s = {}, {}
    with labs.scratch() as folder, labs.shelf(1) as shelf:
        photograph = np.tile(astronaut() / np.float32(255), (2, 3, 1))  # type: ignore[no-untyped-call]
        frames = np.stack([photograph[at : at + height, 7 * at : 7 * at + width] for at in range(count)])
        np.savez(folder / "set.npz", input_0=frames, target_0=frames)
        scenario = samples.dimmer(folder, [1, height, width, 3])
        for name, version in _versions().items():
            with labs.coordinator(adb_port=shelf.adb_port, version=version) as lab:
                lab.command_s("submit", scenario, *_ONCE)
                before_s = lab.cpu_s()
                with _calls_s(lab) as calls_s:
                    lab.command_s("submit", scenario, "--dataset", folder / "set.npz", *_ONCE)
                cpu_s[name], slowest_s[name] = (lab.cpu_s() - before_s) / count, max(calls_s)
                quality = lab.client.job(lab.client.jobs(1)["jobs"][0]["id"])["runs"][0]["quality"]
                require(
                    quality and len(quality["scores"]) == 3, "the default scores are not psnr, ssim and flip"
                )
    what = f"The coordinator's CPU for each {height}p frame of a data set, from upload to scores, {_AGAINST}"
    yield Figure.speedup(what, "virtual", cpu_s["ours"], cpu_s["theirs"], 4)
    ours, theirs = map(duration, slowest_s.values())
    yield Figure(
        "The slowest API call meanwhile", "virtual", ours, theirs, "", "under 100 ms", slowest_s["ours"] < 0.1
    )


@contextlib.contextmanager
def _calls_s(lab: labs.Coordinator) -> Iterator[list[float]]:
    taken_s, done = list[float](), threading.Event()

    def call() -> None:
        while not done.wait(0.1):
            taken_s.append(wall_s(lambda: lab.client.jobs(1)))

    (caller := threading.Thread(target=call)).start()
    try:
        yield taken_s
    finally:
        done.set()
        caller.join()


def upload(toy: bool) -> Iterator[Figure]:
    count, chance = 20 if toy else 5000, np.random.default_rng(0)
    with labs.scratch() as folder:
        for number in range(count):
            Image.fromarray(chance.integers(0, 256, (32, 32, 3), "u1")).save(folder / f"{number}.png")

        def upload_s(version: releases.Version) -> float:
            with labs.coordinator(version=version) as lab:
                command = [str(word) for word in (version.python, "-P", "-c", _UPLOAD, labs.SHARPEN, folder)]
                return float(subprocess.check_output(command, env=lab.environment))

        timers = {name: partial(upload_s, one) for name, one in _versions().items()}
        taken_s = in_turns(1 if toy else 3, timers)
    yield Figure.speedup(
        f"Uploading {count:,} small files, {_AGAINST}", "none", taken_s["ours"], taken_s["theirs"], 5
    )


def history(toy: bool) -> Iterator[Figure]:
    series, points = (2, 3) if toy else (30, 1000)
    with contextlib.ExitStack() as stack:
        timers = {}
        for name, version in _versions().items():
            lab = stack.enter_context(labs.coordinator(simulated=1, version=version))
            for number in range(series):
                # A simulated device has one recording, so the iterations must add up alike.
                options = ("--warmup", 10 + number, "--no-mlia", "--name", "many", "--publish", "main")
                lab.command_s(
                    "submit", labs.SHARPEN, "--device", "kind=virtual", "--repeat", 50 - number, *options
                )
            _repeat_points(lab.home.database, points)
            require(len(lab.client.series()["series"]) == series, "the options did not start new series")
            timers[name] = partial(lab.command_s, "history", "many@main")
        taken_s = in_turns(1 if toy else 3, timers)
    yield Figure.speedup(
        f"`history` of {series * points:,} points, {_AGAINST}",
        "simulated",
        taken_s["ours"],
        taken_s["theirs"],
        5,
    )


def _repeat_points(database: Path, count: int) -> None:
    """Plain SQL suits both releases' tables."""
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        columns = [row[1] for row in connection.execute("PRAGMA table_info(points)") if row[1] != "id"]
        changed = {"run_id": "run_id + 1000 * n", "measured_at": "measured_at - 86400 * n", "pending": "0"}
        connection.execute(
            "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
            f" INSERT INTO points ({', '.join(columns)})"
            f" SELECT {', '.join(changed.get(name, name) for name in columns)} FROM points, copies",
            [count - 1],
        )
        if connection.execute("PRAGMA table_info(readings)").fetchall():  # they were once a point's columns
            connection.execute(
                "INSERT OR IGNORE INTO readings (point_id, metric, value, samples, disputed, mark)"
                " SELECT copy.id, metric, value, readings.samples, readings.disputed, readings.mark FROM readings"
                " JOIN points AS first ON first.id = point_id JOIN points AS copy USING (series_id)"
            )


def sizes(toy: bool) -> Iterator[Figure]:
    with labs.scratch() as folder:
        releases.clone(last := folder / "last", releases.COMMITS[releases.LAST])
        sources = releases.ROOT / "client", releases.ROOT, last
        client_mb, ours_mb, theirs_mb = (_installed_mb(source, folder / "site") for source in sources)
    yield Figure(
        "nxlab-client, installed", "none", f"{client_mb:.0f} MB", target="under 25 MB", met=client_mb < 25
    )
    shown = f"{ours_mb:.0f} MB", f"{theirs_mb:.0f} MB", f"{theirs_mb / ours_mb:.2f}× less"
    yield Figure(f"nxlab, installed, {_AGAINST}", "none", *shown, "2× less", 2 * ours_mb <= theirs_mb)


def _installed_mb(source: Path, target: Path) -> float:
    """It counts no bytecode."""
    uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
    subprocess.run(
        [*uv, "pip", "install", "--python", sys.executable, "--target", target, source], check=True
    )
    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    shutil.rmtree(target)
    return size / 1e6
