"""A lab whose phones, and whose background work, are played by the test."""

import math
import random
import time
from unittest import mock

import sqlalchemy as sa

from nxlab.export.exporter import Exported
from nxlab.home import Home
from nxlab.jobs.queue import matcher, waiting
from nxlab.jobs.workflows import EXPORT, PREPARE
from nxlab.server.coordinator import nightly
from nxlab.server.coordinator.lab import Lab
from nxlab.store import attempts, jobs, runs, suites, tables
from nxlab.tracking.regressions import confirmations, incident_views, views
from nxlab.tracking.suites import calendar, definitions
from nxlab.tracking.suites import views as suite_views
from nxlab.workloads.sources import gather
from support import needs
from support.lab import NO_PHONES
from support.played import PlayedHost, PlayedPhone, write_workload


class Bench:
    """The coordinator's own code and database, without DBOS or threads: `drain` takes their turns.

    A launch lasts `cost_ms` of its workload, times `slowness` of its phone, with `noise`.
    """

    def __init__(self, folder, database_url=None):
        needs.server()
        folder.mkdir(exist_ok=True)
        (folder / "lab.toml").write_text(NO_PHONES)
        self._home, self._url, self._labs = Home(folder), database_url, []
        self._hosts = {"android": PlayedHost("rack", "android"), "host": PlayedHost("own", "host")}
        self._work, self._unsettled, self.phones = [], [], {}
        self.lab = self.worker()
        self.random, self.noise = random.Random(1), 0.01
        self.slowness, self.firmware, self.app = {}, {}, "own-app"
        self.spike, self.conditions = 1.0, {"screen_on": True}
        self.toolchain, self.toolchain_slowness = "first", {"first": 1.0}
        self.plug("a")
        self.plug("b", slowness=1.03)

    def worker(self):
        """Another coordinator of the same lab."""
        lab = Lab(self._home, self._url, private=False, more_hosts=list(self._hosts.values()))
        lab.durable.enqueue = lambda _, work, rank=0: self._work.append(work)
        lab.durable.wake = lambda _: None
        lab.exporter.find, lab.exporter.export = lambda *_: None, self._export
        self._labs.append(lab)
        return lab

    def __enter__(self):
        # A job's id seeds the order of its launches, and so which side gets which noise.
        ids = random.Random(3)
        self._ids = mock.patch("nxlab.jobs.states.secrets", token_hex=lambda size: ids.randbytes(size).hex())
        self._ids.start()
        return self

    def __exit__(self, *_):
        self._ids.stop()
        for lab in self._labs:
            lab.database.close()

    def plug(self, phone, model="Phone", kind="android", slowness=1.0):
        self.slowness[phone], self.firmware[phone] = slowness, "first"
        played = self.phones.setdefault(phone, PlayedPhone(self, phone, model, emulated=kind != "android"))
        self._hosts["host" if kind == "host" else "android"].phones[phone] = played
        self.set_away(phone, False)

    def set_away(self, phone, away=True):
        """Unplugs it, or plugs it in anew, so that it is probed."""
        self.phones[phone].connected = not away
        self.phones[phone].plugs += 1
        self.lab.fleet.refresh()

    def level(self, phone, attempt_id):
        """A `spike` is over by the time of the reruns."""
        rerun = self.read(attempts.get, attempt_id).user == "nxlab:confirm"
        return self.slowness[phone] * (1.0 if rerun else self.spike)

    def jitter(self):
        return math.exp(self.random.gauss(0, self.noise))

    def subject(self, cost_ms, source=None):
        found = gather(source or self._workload(cost_ms))
        files = {name: self.lab.blobs.put(path) for name, path in found.files.items()}
        return {"upload": {"name": f"costs-{cost_ms}", "entry": found.entry, "files": files}}

    def model(self, cost_ms):
        """A model to export. Its export is slower by the `toolchain_slowness` of the lab's `toolchain`."""
        with self.lab.blobs.writer() as writer:
            writer.write(f"# {cost_ms}".encode())
        return {
            "upload": {"name": f"costs-{cost_ms}", "entry": "model.py", "files": {"model.py": writer.sha256}}
        }

    def _export(self, request, *_):
        cost_ms = float(request.files["model.py"].path.read_text().removeprefix("# "))
        unknown = ("expected_by", "calibration_samples", "calibrated_on", "lost_in", "against_float")
        report = {
            **dict.fromkeys([*unknown, "against_tosa", "validation", "calibrated_by"]),
            "schema_version": 1,
            "model": request.entry,
            "toolchain": {"name": "played", "tag": self.toolchain, "packages": []},
            "precision": request.precision or request.default_precision or "int8",
            "precision_stated": request.precision is not None,
            "held_out_samples": 0,
            "example_judges": True,
            "has_dataset": False,
            "vgf_sha256": str(cost_ms),
            "inputs": [],
            "outputs": [],
            "warnings": [],
        }
        return Exported(
            self._workload(cost_ms * self.toolchain_slowness[self.toolchain]), self.toolchain, False, report
        )

    def _workload(self, cost_ms):
        return write_workload(self._home.root / "workloads" / f"costs-{cost_ms}", cost_ms)

    def add_suite(self, cost_ms=10, name="s", workload=None, **more):
        workloads = [{"name": "net", "subject": self.subject(cost_ms), **(workload or {})}]
        request = {"name": name, "workloads": workloads, **more}
        return definitions.add(self.lab.database, self.lab.subjects, request, "owner")

    def add_many(self, costs_ms, name="s", make=None, **more):
        """Adds a suite with a workload for each cost. `make` gives their subjects."""
        workloads = [
            {"name": f"net{n}", "subject": (make or self.subject)(cost), "options": [{"capture": False}]}
            for n, cost in enumerate(costs_ms)
        ]
        definitions.add(
            self.lab.database, self.lab.subjects, {"name": name, "workloads": workloads, **more}, "owner"
        )

    def remove_suite(self, name="s"):
        definitions.remove(self.lab.database, self.lab.submissions, name, "owner")

    def start(self, name="s"):
        with self.lab.database.write() as connection:
            return calendar.start_now(connection, name, "owner", None, time.time())

    def night(self, name="s"):
        night = self.start(name)
        self.drain()
        return self.read(suite_views.night, night)

    def submit(self, cost_ms=10, **options):
        return self.lab.submissions.submit({"subjects": [self.subject(cost_ms)], "options": options}, "owner")

    def publish(self, cost_ms=10, **options):
        job = self.submit(cost_ms, **{"name": "net", "publish": "main", "device": "id=a", **options})
        self.drain()
        return job

    def drain(self):
        for _ in range(200):
            nightly.judge_points(self.lab.confirmations, self.lab.stopping)
            nightly.run_nights(self.lab.nights)
            if not (self.play() or self.read(suites.running_nights) or self.read(confirmations.with_work)):
                return
        raise AssertionError("the work never ended")

    def play(self, only=None, expire=True):
        """Runs what is queued, and settles it all or `only` one job. A run with no phone meets its deadline."""
        lab, played = self.lab, len(self._unsettled)
        while self._work or self._match():
            work, played = self._work.pop(0), played + 1
            if work.workflow == PREPARE:
                lab.preparer.prepare(work.argument)
            elif work.workflow == EXPORT:
                lab.preparer.export(work.argument)
            else:
                lab.executor.execute(work.argument)
                self._unsettled.append(work.argument)
        for attempt in [one for one in self._unsettled if one.startswith(only or "")]:
            self._unsettled.remove(attempt)
            lab.settler.settle(attempt)
        if stranded := expire and self.read(runs.queue_depth):
            with lab.database.write() as connection:
                connection.execute(tables.runs.update().filter_by(state="queued").values(deadline=0))
            waiting.expire(lab.database, lab.transitions)
        return played + stranded

    def _match(self):
        if not self.read(runs.queue_depth):
            return 0
        with self.lab.database.write() as connection:
            for (
                phone
            ) in self.phones:  # the least used is chosen, which real time would make a matter of chance
                connection.execute(
                    tables.devices.update().filter_by(id=phone).values(busy_s=self.random.random())
                )
        return matcher.match(self.lab.database, self.lab.transitions, self.lab.durable)

    def read(self, function, *arguments, **options):
        with self.lab.database.read() as connection:
            return function(connection, *arguments, **options)

    def regressions(self):
        return self.read(views.newest, closed=True)[::-1]

    def incidents(self):
        return self.read(incident_views.newest, closed=True)[::-1]

    def alerts(self):
        return self.read(lambda c: c.execute(sa.select(tables.notices).order_by(tables.notices.c.id)).all())

    def jobs(self):
        return [self.read(jobs.get, job.id) for job in reversed(self.read(jobs.newest, 10_000))]
