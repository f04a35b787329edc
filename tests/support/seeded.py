"""A lab with no worker, whose rows are written directly: for sizes and states that take too long to reach."""

import itertools
import time

from prometheus_client import generate_latest

from nxlab.documents.convert import iso
from nxlab.home import Home
from nxlab.server.coordinator.lab import Lab
from nxlab.server.metrics.collector import LabCollector
from nxlab.store import tables
from nxlab_agent.contract import Health
from support.prometheus import Scrape

HEALTH = Health(battery_percent=57, temperature_c=31.5, free_kib=2048)
LATEST = {
    "job": "abcd1234",
    "device": "phone",
    "measured_at": iso(1_700_000_000),
    "latency_ms": 4.0,
    "p95_ms": 5.0,
    "spread_percent": 1.0,
    "cycles": 9000.0,
    "mode": 1,
    "output_passed": True,
    "output_max_error": 0.5,
    "output_cosine": 1.0,
    "counters": {f"unit{n}_active": 100.0 for n in range(8)} | {f"cause{n}_stall": n for n in range(24)},
    "layers": [{"name": f"layer {n}", "cycles": 100.0 - n} for n in range(10)],
    "scores": [],
    "readings": [
        {"metric": "latency", "unit": "ms", "value": 4.0},
        {"metric": "cycles", "unit": "cycles", "value": 9000.0},
        {"metric": "session_memory", "unit": "bytes", "value": 40960},
    ],
}


class SeededLab:
    def __init__(self, folder, database_url=None, settings=""):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "lab.toml").write_text(settings)
        self.lab = Lab(Home(folder), database_url, private=False)
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lab.database.close()

    def exposition(self):
        return generate_latest(LabCollector(self.lab))

    def scrape(self):
        return Scrape(self.exposition().decode())

    def insert(self, table, rows):
        with self.lab.database.write() as connection:
            connection.execute(table.insert(), list(rows))

    def devices(self, ids, **values):
        usual = {
            "identified": True,
            "host": "rack",
            "kind": "android",
            "model": "Phone",
            "condition": "ready",
        }
        self.insert(
            tables.devices, ({"id": id, "serial": id, **usual, "health": HEALTH, **values} for id in ids)
        )

    def jobs(self, count, state, at=None, attempt=None):
        """Each has one run and, if `attempt` is its state, one attempt. Gives their ids, as numbers."""
        numbers, at = list(itertools.islice(self._numbers, count)), at or time.time()
        job = {
            "kind": "run",
            "name": "w",
            "user": "u",
            "state": state,
            "options": {},
            "sides": [],
            "created_at": at,
        }
        self.insert(tables.jobs, ({"id": str(n), **job} for n in numbers))
        run = {"state": state, "target": "", "queued_at": at, "lane": "lane" if state == "queued" else None}
        self.insert(tables.runs, ({"id": n, "job_id": str(n), **run} for n in numbers))
        if attempt:
            rest = {"number": 1, "user": "u", "device": {}, "state": attempt, "started_at": at}
            self.insert(
                tables.attempts, ({"id": str(n), "job_id": str(n), "run_id": n, **rest} for n in numbers)
            )
        return numbers

    def series(self, names, latest=None, **values):
        usual = {"suite": "nightly", "cell": "", "variant": "", "model": "Phone", "kind": "android"}
        usual |= {"shapes": {}, "options": {}, "conditions": {}, "min_effect_percent": 2}
        usual |= {"latest": LATEST | (latest or {}), **values}
        self.insert(tables.series, ({"id": name, "name": name, **usual} for name in names))

    def regressions(self, series, count=1, state="confirmed", direction="regressed", closed_at=None):
        evidence = {"metric": "latency", "state": state, "kind": "step", "ratio": 1.3, "causes": []}
        evidence |= {"score": None, "watch": None}
        evidence |= {"device": "phone", "first_bad": {"id": 1, "measured_at": LATEST["measured_at"]}}
        row = {"series_id": series, "direction": direction, "state": state, "point_id": 1, "suspects": {}}
        row |= {"evidence": {"latency": evidence}, "raised_at": 1, "closed_at": closed_at}
        self.insert(tables.regressions, [row] * count)

    def points(self, series, count):
        usual = {"series_id": series, "job_id": "1", "job_seq": 1, "device": "phone", "measured_at": 0}
        usual |= {"provenance": {}, "labels": {}, "late": False, "pending": False}
        ids = list(itertools.islice(self._numbers, count))
        self.insert(tables.points, ({"id": n, "run_id": n, **usual} for n in ids))
        reading = {"metric": "latency", "value": 4, "samples": [4], "disputed": False}
        self.insert(tables.readings, ({"point_id": n, **reading} for n in ids))
