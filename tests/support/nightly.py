"""A webhook that keeps what it is sent, and a lab whose phones are played by the test."""

import json
import math
import random
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import sqlalchemy as sa

from nxlab.coordinator import nightly
from nxlab.coordinator.lab import Lab
from nxlab.export import Exported
from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target
from nxlab.home import Home
from nxlab.jobs import lookup, states
from nxlab.jobs.kinds import measurement
from nxlab.jobs.sides import sides_of
from nxlab.jobs.submit import preparation, submission
from nxlab.regressions import confirmations, views
from nxlab.stats import sequential
from nxlab.store.tables import devices, jobs, notices, runs
from nxlab.suites import calendar, definitions, nights
from nxlab.workloads.sources import gather
from support.lab import NO_PHONES
from support.scripted import SHARPEN

VGFS = SHARPEN.parents[1] / "tests" / "data" / "vgf"
_SHADER = "shaders/to_luma.comp"


class Webhook:
    def __enter__(self):
        received = self.received = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Bench:
    """The coordinator's own code and database, with no background work. `drain` does that work, and ends each
    queued run with made-up numbers: `cost_ms` of the workload, times `slowness` of the phone, with noise.
    """

    def __init__(self, folder, database_url=None):
        folder.mkdir()
        (folder / "lab.toml").write_text(NO_PHONES)
        self._home, self._url, self._labs = Home(folder), database_url, []
        self.lab = self.worker()
        self.random, self.noise = random.Random(1), 0.01
        self.slowness, self.firmware, self.app = {}, {}, "own-app"
        self.cost_ms, self.spike, self.conditions = {}, 1.0, {"screen_on": True}
        self.toolchain, self.toolchain_slowness = "first", {"first": 1.0}
        self.plug("a")
        self.plug("b", slowness=1.03)

    def worker(self):
        """Another coordinator of the same lab."""
        self._labs.append(lab := Lab(self._home, self._url, private=False))
        nightly.attach(lab)
        return lab

    def _export(self, *_):
        report = {"toolchain": {"tag": self.toolchain}, "precision": "fp32", "validation": None}
        return Exported(SHARPEN, self.toolchain, False, report)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for lab in self._labs:
            lab.database.close()

    def plug(self, phone, model="Phone", kind="android", slowness=1.0):
        self.slowness[phone], self.firmware[phone] = slowness, "first"
        row = {"id": phone, "identified": True, "host": "rack", "serial": phone, "kind": kind, "model": model}
        with self.lab.database.write() as connection:
            connection.execute(devices.insert().values(**row, condition="ready"))

    def set_away(self, phone, away=True):
        with self.lab.database.write() as connection:
            condition = "offline" if away else "ready"
            connection.execute(devices.update().where(devices.c.id == phone).values(condition=condition))

    def subject(self, cost_ms, source=SHARPEN):
        """The example is made into a workload of its own for each cost."""
        found, name = gather(source), f"costs-{cost_ms}"
        files = {name: self.lab.blobs.put(path) for name, path in found.files.items()}
        if shader := found.files.get(_SHADER):
            with self.lab.blobs.writer() as writer:
                writer.write(shader.read_bytes() + f"#define COST {cost_ms}\n".encode())
            files[_SHADER] = writer.sha256
        self.cost_ms[name] = cost_ms
        return {"upload": {"name": name, "entry": found.entry, "files": files}}

    def model(self, cost_ms):
        """A model to export. Its export is slower by the `toolchain_slowness` of the lab's `toolchain`."""
        self.lab.exporter.export = self._export
        self.lab.queue.enqueue = self.lab.queue.wake = lambda *_: None  # `play` does the export
        with self.lab.blobs.writer() as writer:
            writer.write(f"COST = {cost_ms}\n".encode())
        self.cost_ms[name := f"costs-{cost_ms}"] = cost_ms
        return {"upload": {"name": name, "entry": "model.py", "files": {"model.py": writer.sha256}}}

    def add_suite(self, cost_ms=10, name="s", workload=None, **more):
        workloads = [{"name": "net", "subject": self.subject(cost_ms), **(workload or {})}]
        return definitions.add(self.lab, {"name": name, "workloads": workloads, **more}, "owner")

    def start(self, name="s"):
        with self.lab.database.write() as connection:
            return calendar.start_now(connection, name, "owner", None, time.time())

    def night(self, name="s"):
        night = self.start(name)
        self.drain()
        return self.read(nights.document, night)

    def submit(self, cost_ms=10, **options):
        request = {"subjects": [self.subject(cost_ms)], "options": options}
        return submission.submit(self.lab, request, "owner")

    def publish(self, cost_ms=10, **options):
        job = self.submit(cost_ms, **{"name": "net", "publish": "main", "device": "id=a", **options})
        self.drain()
        return job

    def drain(self, labs=None):
        for _ in range(200):
            for lab in labs or [self.lab]:
                nightly.judge_points(lab)
                nightly.run_nights(lab)
            if not self.play() and not self.read(nights.running) and not self.read(confirmations.with_work):
                return
        raise AssertionError("the work never ended")

    def read(self, function, *arguments, **options):
        with self.lab.database.read() as connection:
            return function(connection, *arguments, **options)

    def findings(self):
        return self.read(views.regressions, closed=True)[::-1]

    def alerts(self):
        return self.read(lambda c: c.execute(sa.select(notices).order_by(notices.c.id)).all())

    def jobs(self):
        return self.read(lambda c: c.execute(sa.select(jobs).order_by(jobs.c.seq)).all())

    def play(self, only=None):
        """Ends the queued runs. One with no phone to go to is not run, as at its deadline."""
        for job in self.jobs():
            if job.plan is None:
                preparation.prepare(self.lab, job.id)
        with self.lab.database.write() as connection:
            queued = connection.execute(
                sa.select(runs).where(runs.c.state == "queued").order_by(runs.c.id)
            ).all()
            for run in queued:
                if only not in (None, run.job_id):
                    continue
                phones = device_views.matching(device_views.working(connection), Target.decode(run.target))
                if not phones:
                    error = {"kind": "lab", "code": "queue-timeout", "message": "No device took it."}
                    states.end_run(self.lab, connection, run, "not-run", error)
                    continue
                phone = self.random.choice(sorted(phones, key=lambda row: row.id))
                connection.execute(
                    runs.update().where(runs.c.id == run.id).values(device=device_views.run_device(phone))
                )
                result = self._result(connection, lookup.job(connection, run.job_id), phone.id)
                states.end_run(self.lab, connection, run, "passed", None, result)
        return len(queued)

    def _result(self, connection, job, phone):
        sides = sides_of(job)
        spike = 1.0 if job.user == confirmations.USER else self.spike
        level = spike * self.slowness[phone]
        samples = [
            [
                level * self._cost(connection, side) * math.exp(self.random.gauss(0, self.noise))
                for _ in range(job.plan["launches"])
            ]
            for side in sides
        ]
        result = measurement.unmeasured(sides[-1])
        median = statistics.median(samples[-1])
        result["latency_ms"] = {
            **{"median": median, "p95": max(samples[-1]), "samples": samples[-1]},
            **{"spread_percent": None, "source": "measured"},
        }
        result["conditions"] = self.conditions
        runner = sides[-1].runner
        result["provenance"] |= {
            "firmware": self.firmware[phone],
            "runner": runner.apk if runner else self.app,
        }
        results = [self._verdict(job, samples)]
        return {**result, "comparison": {"results": results} if job.kind == "compare" else None}

    def _verdict(self, job, samples):
        judged = sequential.judge(samples[0], samples[-1], job.plan["min_effect_percent"] / 100)
        found = {"verdict": judged.verdict, "ratio": judged.ratio, "interval": [judged.low, judged.high]}
        return {"metric": "latency", "virtual": False, "samples": samples, **found}

    def _cost(self, connection, side):
        if "upload" in side.subject:
            slowness = self.toolchain_slowness[side.export["toolchain"]["tag"]] if side.export else 1.0
            return slowness * self.cost_ms[side.subject["upload"]["name"]]
        origin = (
            lookup.job(connection, side.subject["job"])
            if "job" in side.subject
            else lookup.published_job(connection, side.subject["published"])
        )
        return self._cost(connection, sides_of(origin)[0])
