"""The lab that the chaos benchmark upsets, and the faults that it can suffer."""

import contextlib
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from docker.errors import APIError

from nxlab.client import Client, LabError
from nxlab.export.container import CACHE_LABEL
from nxlab.fleet.virtual.containers import fault_kinds
from support.images import lab_images
from support.lab import LabFolder
from support.ports import free_port
from support.postgres import Postgres
from support.rack import rack
from support.virtual import Script, wait_until, write_apk, write_layer
from support.webhook import Receiver

T = TypeVar("T")

SLOW_FACTOR = 3
LAB_FAULTS = ("kill-worker", "freeze-worker", "kill-sshd", "kill-adb-server", "database", "gc")
WORKER_FAULTS = ("kill-worker", "freeze-worker")
KILL_EXPORT = "kill-export"
DEVICE_FAULTS = tuple(
    kind.replace("[=N]", "")
    .replace("=NAME", "=update-2")
    .replace("=N", "=1")
    .replace("=SECONDS", "=1")
    .replace("FACTOR", str(SLOW_FACTOR))
    for kind in fault_kinds()
    if kind != "clear"
)
_WORKER_TIMEOUT_S = 4
_PATIENCE_S = 300
_RESTARTS = 5
_GC_KEEPS_S = 30
_DAY_S = 86400
# Faults come hundreds of times as often as in life, so retries are more and waits are shorter.
_SETTINGS = f"""
[scheduling]
max_attempts = 10
worker_timeout_s = {_WORKER_TIMEOUT_S}
retry_wait_s = {_PATIENCE_S}
[health]
quarantine_s = 5
[export]
spare = false
"""
# Values that differ from both the factory's and nxlab's, so that only a true restore passes.
_OWNERS_SETTINGS = (
    "settings put global stay_on_while_plugged_in 2; settings put global gpu_debug_app org.example"
)


@dataclass(eq=False)
class Fault:
    """It was surely in force from `on_s` to `clearing_s`, and cannot have been outside `began_s` to `ended_s`."""

    kind: str
    target: str
    hold_s: float
    began_s: float = 0
    on_s: float = 0
    clearing_s: float = 0
    ended_s: float = 0


class ChaosLab:
    def __init__(
        self, stack: contextlib.ExitStack, folder: Path, database: str, devices: int, seed: int
    ) -> None:
        self.script = Script(seed=seed, latency_ms=5, launch_noise=0.05, wall_s=0.15)
        self.racks = {
            name: stack.enter_context(rack(folder / name, name, devices // 2, self.script))
            for name in ("north", "south")
        }
        self.phones = {phone.device.hardware_id: phone for one in self.racks.values() for phone in one.phones}
        for phone in list(self.phones.values())[::2]:
            phone.shell(_OWNERS_SETTINGS)
        # gc removes jobs, so each is noted here as the lab last showed it.
        self.jobs: dict[str, Any] = {}
        self.nights: dict[int, Any] = {}
        self.collected_until_s = 0.0
        self._own_containers = {"label": f"{CACHE_LABEL}={folder / 'artifacts' / 'exports'}"}
        stack.callback(self._remove_export_containers)
        self.webhook = stack.enter_context(Receiver())
        self.postgres = stack.enter_context(Postgres()) if database == "postgresql" else None
        environment = {"NXLAB_DATABASE_URL": self.postgres.new_database()} if self.postgres else {}
        settings = _SETTINGS + self.webhook.section() + f'[storage]\nartifacts = "{folder / "artifacts"}"\n'
        settings += "".join(one.section() for one in self.racks.values())
        self.workers = {
            f"worker-{n + 1}": stack.enter_context(
                LabFolder(folder / f"worker-{n + 1}", settings, environment)
            )
            for n in range(2 if self.postgres else 1)
        }
        self._ports = {name: free_port() for name in self.workers}
        for name, worker in self.workers.items():
            worker.serve(self._ports[name])
        owner = self.workers["worker-1"].client
        self.token = owner.create_token("chaos", "admin")["token"]
        self._clients = {
            name: stack.enter_context(Client(worker.url, self.token)) for name, worker in self.workers.items()
        }
        self._frozen: set[str] = set()
        for name in ("usual", "other"):
            apk = write_apk(folder / f"{name}.apk", variant="" if name == "usual" else name)
            owner.add_runner(apk, write_layer(folder / "layer.so"), name)
        owner.add_runner(
            next(iter(self.phones.values())).copy_runner(folder / "scenario-runner"), name="plain"
        )

    def ask(self, question: Callable[[Client], T]) -> T:
        """As a load balancer would: whichever worker answers."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            for name in self._clients.keys() - self._frozen:
                try:
                    return question(self._clients[name])
                except LabError as error:
                    if error.code not in ("unreachable", "database-away") or time.monotonic() > deadline:
                        raise
            time.sleep(0.2)

    def devices(self) -> dict[str, Any]:
        return {device["id"]: device for device in self.ask(lambda client: client.devices())["devices"]}

    def targets(self, kind: str) -> list[str]:
        if kind in WORKER_FAULTS:
            return list(self.workers)
        if kind in ("kill-sshd", "kill-adb-server"):
            return list(self.racks)
        return [kind] if kind in ("database", "gc") else list(self.phones)[:-1]  # the last is never harmed

    def suffer(self, fault: Fault) -> None:
        fault.began_s = time.time()
        with self._in_force(fault.kind, fault.target):
            fault.on_s = time.time()
            time.sleep(fault.hold_s)
            fault.clearing_s = time.time()
        fault.ended_s = time.time()

    def kill_export(self, fault: Fault, job: str, spared: int) -> None:
        """Lets `spared` of a job's containers be, kills the next, and waits until the job needs no more."""
        docker, seen = lab_images().client.api, list[str]()
        while not ((now := self.ask(lambda client: client.job(job)))["runs"] or now["finished_at"]):
            for container in docker.containers(quiet=True, filters=self._own_containers):
                if container["Id"] in seen:
                    continue
                seen.append(container["Id"])
                if len(seen) > spared and not fault.ended_s:
                    time.sleep(fault.hold_s)
                    with contextlib.suppress(APIError):  # It may have ended by itself.
                        docker.kill(container["Id"])
                        fault.ended_s = time.time()
            time.sleep(0.5)

    def _remove_export_containers(self) -> None:
        docker = lab_images().client.api
        for container in docker.containers(quiet=True, all=True, filters=self._own_containers):
            with contextlib.suppress(APIError):
                docker.remove_container(container["Id"], v=True, force=True)

    def note_jobs(self) -> set[str]:
        """Notes the jobs and nights that may have changed, and gives the ids of the jobs that the lab has now."""
        listed = {job["id"] for job in self.ask(lambda client: client.jobs(10_000))["jobs"]}
        for notes, keys, read in (
            (self.jobs, listed, Client.job),
            (self.nights, list(self.nights), Client.night),
        ):
            for key in keys:
                if not notes.get(key, {}).get("finished_at"):
                    notes[key] = self.ask(lambda client, key=key, read=read: read(client, key))
        return listed

    def _collect(self) -> None:
        """Has gc remove the jobs that ended well before they were noted."""
        self.collected_until_s = time.time()
        self.note_jobs()
        try:
            self.ask(lambda client: client.gc((time.time() - self.collected_until_s + _GC_KEEPS_S) / _DAY_S))
        except LabError as error:
            if error.code != "conflict":  # A frozen worker's gc may still be running.
                raise

    def do_as_a_person_would(self) -> None:
        """No probe can see that a blocked install has been allowed, so someone has to say so."""
        for name, device in self.devices().items():
            if device["state"] == "needs-attention" and "blocked the runner's install" in device["reason"]:
                self.ask(lambda client, name=name: client.resume(name))

    @contextlib.contextmanager
    def _in_force(self, kind: str, target: str) -> Iterator[None]:
        match kind:
            case "kill-worker":
                self.workers[target].kill()
                yield
                self._restart(target)
            case "freeze-worker":
                self._frozen.add(target)
                self.workers[target].server.send_signal(signal.SIGSTOP)
                time.sleep(_WORKER_TIMEOUT_S)  # long enough to be taken for dead
                yield
                self.workers[target].server.send_signal(signal.SIGCONT)
                self._frozen.remove(target)
            case "kill-sshd":
                self.racks[target].sshd.kill()
                yield
                self.racks[target].sshd.start()
            case "kill-adb-server":
                self.racks[target].kill_adb_server()
                yield
                self.racks[target].start_adb_server()
            case "gc":
                self._collect()
                yield
            case "database" if self.postgres:
                self.postgres.stop()
                yield
                self.postgres.start()
            case "database":  # SQLite has no server to restart; the nearest thing is to lock its writers out
                path = self.workers["worker-1"].home / "lab.db"
                with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_S)) as other:
                    other.execute("BEGIN IMMEDIATE")
                    yield
            case _:
                yield from self._device_fault(kind, target)

    def _restart(self, name: str) -> None:
        """As a supervisor would, since a worker does not start while its database is away."""
        for tries_left in reversed(range(_RESTARTS)):
            try:
                self.workers[name].serve(self._ports[name])
                return
            except AssertionError:
                if not (tries_left and self.postgres and self.workers[name].server.poll() is not None):
                    raise

    def _device_fault(self, kind: str, target: str) -> Iterator[None]:
        phone = self.phones[target]

        def give(fault: str) -> None:
            phone.pool.control(phone.device.name, "fault", fault)  # pool.fault would reconnect it for the lab

        give(kind)
        yield
        if kind == "stuck-layer":
            # A batch takes the stuck values for the owner's, and would rightly put them back afterwards.
            self.ask(lambda client: client.drain(target))
            wait_until(lambda: time.sleep(0.3) or self.devices()[target]["state"] != "busy", _PATIENCE_S)
            give("clear")
            self.ask(lambda client: client.resume(target))
        else:
            give("clear")
            self.do_as_a_person_would()
