"""What crosses the link to a phone, and what it costs the coordinator to send it."""

import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, require
from benchmarks.speed.labs import OPTIONS, SHARPEN
from benchmarks.speed.relay import Relay

_MB = 1_000_000
_CALLS_BY_HAND = 18


def calls_and_bytes(toy: bool) -> Iterator[Figure]:
    size_mb, many = (1, 2) if toy else (50, 50)
    with (
        labs.scratch() as folder,
        labs.shelf(1) as shelf,
        Relay(shelf.adb_port) as relay,
        labs.coordinator(adb_port=relay.port) as lab,
    ):
        workload = _padded(folder, size_mb)

        def sent(launches: int) -> tuple[int, int]:
            calls, size = relay.device_calls, relay.bytes_sent
            lab.passed(lab.client.submit(workload, **OPTIONS | {"launches": launches}))
            return relay.device_calls - calls, relay.bytes_sent - size

        (_, first), (_, again) = sent(OPTIONS["launches"]), sent(OPTIONS["launches"])
        few_calls, many_calls = sent(1)[0], sent(many)[0]
    require(first > size_mb * _MB, "the workload was not sent")
    yield Figure(
        f"adb calls for a warm batch of 1 and of {many} launches, with the probe before it",
        "virtual",
        f"{few_calls} and {many_calls}",
        f"{_CALLS_BY_HAND} for one launch",
        target="at most 4",
        met=max(few_calls, many_calls) <= 4,
    )
    yield Figure(
        f"Bytes sent for a repeated {size_mb} MB workload, against the first time",
        "virtual",
        f"{again / 1000:.0f} kB",
        f"{first / _MB:.1f} MB",
        f"{100 * again / first:.2f} %",
        "under 1 %",
        again / first < 0.01,
    )


def memory(toy: bool) -> Iterator[Figure]:
    size_mb = 2 if toy else 2000
    with labs.scratch() as folder, labs.shelf(1) as shelf, labs.coordinator(adb_port=shelf.adb_port) as lab:
        workload = _padded(folder, size_mb)
        idle_mb = lab.process.memory_info().rss / _MB
        lab.passed(lab.client.submit(workload, **OPTIONS | {"launches": 1, "capture": False}))
        peak_mb = lab.peak_mb()
    yield Figure(
        f"Peak coordinator memory over the upload and run of a {size_mb:,} MB workload, against idle",
        "virtual",
        f"{peak_mb:.0f} MB",
        f"{idle_mb:.0f} MB",
        f"{peak_mb - idle_mb:.0f} MB more",
        "at most 100 MB more",
        peak_mb - idle_mb <= 100,
    )


def _padded(folder: Path, size_mb: int) -> Path:
    """examples/sharpen with one more file, of that size."""
    workload = Path(shutil.copytree(SHARPEN, folder / "workload"))
    block = random.Random(0).randbytes(_MB)
    with (workload / "ballast.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (size_mb * _MB,)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(size_mb):
            file.write(block)
    scenario = json.loads((workload / "scenario.json").read_text())
    scenario["resources"].append({"raw_data": {"uid": "ballast", "src": "ballast.npy"}})
    (workload / "scenario.json").write_text(json.dumps(scenario))
    return workload
