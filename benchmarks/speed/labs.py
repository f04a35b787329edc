"""Coordinators and virtual devices that last for one benchmark. None looks at this machine's adb server."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from benchmarks.speed.figures import require, wait_until, wall_s
from benchmarks.speed.releases import CURRENT, ROOT, Version

from nxlab.client import Client, private
from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.documents.jobs import Job
from nxlab.fleet.virtual.pool import Script, VirtualPool
from nxlab.home import Home
from nxlab.spec.options import Options, Subject

SHARPEN = ROOT / "examples/sharpen"
# MLIA is asked once for a workload, after the phone has been released, so it is in none of these figures.
OPTIONS: Options = {"device": "kind=virtual", "launches": 5, "warmup": 10, "repeat": 50, "mlia": False}


@dataclass(frozen=True)
class Coordinator:
    home: Home
    client: Client
    process: psutil.Process
    environment: dict[str, str]
    version: Version

    def passed(self, job: Job) -> Job:
        job = self.client.wait(job["id"])
        require(job["state"] == "passed", f"a job ended as {job['state']}: {job['error']}")
        return job

    def run(self, source: Path | Subject, *, captures: bool = True) -> Job:
        job = self.passed(self.client.submit(source, **OPTIONS))
        (run,) = job["runs"]
        require(
            bool(run["cycles"]) == captures and run["outputs"]["passed"],
            "a run has no cycles, or no output check",
        )
        return job

    def template(self) -> str:
        """The id of a run of examples/sharpen."""
        with scratch() as folder:  # outside git, as 0.1.0 refuses a request that names a commit
            return self.run(Path(shutil.copytree(SHARPEN, folder / SHARPEN.name)))["id"]

    def command_s(self, *words: object) -> float:
        return process_s(self.version.nxlab, *words, env=self.environment)

    def cpu_s(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def until_idle(self, count: int) -> None:
        def idle() -> int:
            return sum(device["state"] == "idle" for device in self.client.devices()["devices"])

        wait_until(lambda: idle() >= count, "finding the devices", poll_s=0.2)


def process_s(*words: object, **more: Any) -> float:
    command = [str(word) for word in words]
    return wall_s(lambda: subprocess.run(command, check=True, capture_output=True, timeout=900, **more))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="nxlab-bench-") as folder:
        yield Path(folder)


@contextmanager
def coordinator(
    *,
    adb_port: int | None = None,
    simulated: int = 0,
    run_s: float = 0,
    version: Version = CURRENT,
    database_url: str | None = None,
    workers: int = 1,
    settings: str = "",
) -> Iterator[Coordinator]:
    """A lab with the devices of an adb server, or simulated ones whose runs last `run_s`. SQLite's is private."""
    local = f"adb_port = {adb_port}\nstart_server = false" if adb_port else "enabled = false"
    command = [str(version.python), "-m", "benchmarks.speed.simulated", str(simulated), str(run_s)]
    with scratch() as folder, ExitStack() as stack:
        home = Home(folder)
        home.settings.write_text(f"host_device = false\n[local]\n{local}\n{settings}")
        environment = environment_for(folder) | ({"NXLAB_DATABASE_URL": database_url} if database_url else {})

        def start() -> subprocess.Popen[bytes]:
            process = stack.enter_context(subprocess.Popen(command, cwd=version.root, env=environment))
            stack.callback(process.terminate)  # not killed, so that it removes its containers
            wait_until(lambda: process.poll() is not None or private.is_running(home), "starting a lab")
            require(process.poll() is None, "the coordinator did not start")
            return process

        first, *_ = [start() for _ in range(workers)]
        client = stack.enter_context(Client(home=folder))
        client._transport.accept_outdated()  # or it would replace an earlier version's lab
        lab = Coordinator(home, client, psutil.Process(first.pid), environment, version)
        lab.until_idle(simulated or bool(adb_port))
        yield lab


def environment_for(home: Path) -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NXLAB_")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed nxlab is compiled
    return environment | {"NXLAB_HOME": str(home)}


def images(folder: Path) -> Images:
    return Images(BuildSettings(), folder / "image-logs")


def note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Shelf:
    pool: VirtualPool
    adb_port: int


@contextmanager
def shelf(count: int) -> Iterator[Shelf]:
    """Scripted virtual devices, on an adb server of their own that scans for nothing."""
    with scratch() as folder:
        pool = VirtualPool(folder / "virtual", images(folder))
        try:
            pool.up(count, lambda _: None, script=Script())
            port = pool.adb_port()
            assert port is not None
            yield Shelf(pool, port)
        finally:
            pool.down()
