"""A launch with seeded timings. Outputs are never invented: the real runner makes them, once per workload."""

import json
import math
import random
import time
from dataclasses import replace
from pathlib import Path

from virtual_device.app import cache, profiles, runner
from virtual_device.app.order import Channel, Order, RunError, Script
from virtual_device.app.workload import Workload

_DISPATCH_MS = 0.05
_COLD_SLOWDOWN = 2  # of the first iteration


def play(channel: Channel, order: Order, script: Script, workload: Workload, slowdown: float) -> None:
    try:
        key = workload.digest() if workload.repeat > 0 else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        key = None
    if not key:
        runner.run(channel, order.arguments)  # for its own account of what is wrong
        return
    if workload.profiling:
        workload.profiling.write_bytes(b"")
    repeat = workload.repeat if workload.updates_an_output else 1
    real = cache.folder(f"{key}-{repeat}", lambda folder: _run_once(channel, workload, folder, repeat))
    once = profiles.first_iteration(real / "profiling.json")

    base_ms = _base_ms(
        script, workload, order.faults, [row["Command type"] for row in once.get("Timestamps", ())]
    )
    chance = random.Random(f"{script.seed}/{order.device}/{order.number}")
    launch = slowdown * math.exp(chance.gauss(0, script.launch_noise))
    factors = [launch * math.exp(chance.gauss(0, script.iteration_noise)) for _ in range(workload.repeat)]
    factors[0] *= _COLD_SLOWDOWN
    times_ms = [[time_ms * factor for time_ms in base_ms] for factor in factors]
    time.sleep(script.wall_s)

    if workload.profiling:
        profiles.write_profiling(workload.profiling, once, times_ms)
    if workload.perf_counters:
        profiles.write_perf_counters(
            workload.perf_counters, json.loads((real / "perf.json").read_text()), times_ms
        )
    workload.output_folder.mkdir(exist_ok=True)
    for name in workload.outputs():
        try:
            (workload.output_folder / name).write_bytes((real / "outputs" / name).read_bytes())
        except OSError:
            raise RunError(f"cannot open {workload.output_folder / name}") from None


def _run_once(channel: Channel, workload: Workload, folder: Path, repeat: int) -> None:
    for name in workload.outputs():
        (folder / "outputs" / name).parent.mkdir(parents=True, exist_ok=True)
    options = {
        "--scenario": workload.scenario,
        "--output": folder / "outputs",
        "--profiling-dump-path": folder / "profiling.json",
        "--perf-counters-dump-path": folder / "perf.json",
        "--repeat": repeat,
        "--log-level": "warning",
    }
    runner.run(channel, [str(word) for pair in options.items() for word in pair])


def _base_ms(script: Script, workload: Workload, faults: list[str], command_types: list[str]) -> list[float]:
    cycles = (replace(graph, falls_back="shader-fallback" in faults).cost for graph in workload.graphs())
    times_ms = [
        _DISPATCH_MS + (next(cycles, 0) if kind == "DataGraphDispatch" else 0) * script.ms_per_megacycle / 1e6
        for kind in command_types
    ]
    if script.latency_ms is None:
        return times_ms
    return [script.latency_ms * time_ms / sum(times_ms) for time_ms in times_ms]
