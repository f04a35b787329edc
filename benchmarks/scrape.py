"""The cost of a scrape at one and ten times the queue and history: python benchmarks/scrape.py"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.postgres import Postgres
from support.seeded import SeededLab

DEVICES, SERIES, QUEUED, FINISHED, ROUNDS = 50, 50, 1000, 10_000, 60


def fill(lab: SeededLab, times: int) -> None:
    lab.devices(f"phone-{n}" for n in range(DEVICES))
    lab.series(f"workload-{n}" for n in range(SERIES))
    lab.jobs(FINISHED * times, "passed", attempt="passed")
    lab.points("workload-0", FINISHED * times)
    lab.jobs(QUEUED * times, "queued")
    if lab.lab.database.shared:  # as autovacuum would have, had the rows come over months
        with lab.lab.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


def compare(name: str, urls: list[str | None]) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        labs = [stack.enter_context(SeededLab(Path(folder, str(n)), url)) for n, url in enumerate(urls)]
        for lab, times in zip(labs, (1, 10), strict=True):
            fill(lab, times)
        taken_s: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for lab, times_s in zip(labs, taken_s, strict=True):
                started = time.perf_counter()
                size = len(lab.exposition())
                times_s.append(time.perf_counter() - started)
    ratio = statistics.median(large / small for small, large in zip(*taken_s, strict=True))
    small_ms, large_ms = (1000 * statistics.median(times_s) for times_s in taken_s)
    print(f"{name}: {small_ms:.0f} ms, then {large_ms:.0f} ms; median ratio {ratio:.2f}; {size // 1000} kB")


if __name__ == "__main__":
    compare("SQLite", [None, None])
    with Postgres() as postgres:
        compare("PostgreSQL", [postgres.new_database(), postgres.new_database()])
