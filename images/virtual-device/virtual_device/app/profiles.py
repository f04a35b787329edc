"""The runner's profiling.json and perf counters, with times other than its own."""

import json
from pathlib import Path
from typing import Any

_TIME = "Time for command [ms]"
_RAMP_MS, _RAMP_SLOWDOWN = 300, 2
# These are the parts of the load.
_SET_UP_US = {"Scenario Setup": 10_000, "Pipeline Setup": 30_000}
_TOTAL = "Total execution time [ms]"


def _write(path: Path, document: dict[str, Any], times_ms: list[float]) -> None:
    tick = 10**12
    for row, time_ms in zip(document["Timestamps"], times_ms, strict=True):
        ticks = max(1, round(time_ms * 1e6))
        row["Cycle count before command"], tick = tick, tick + ticks
        row |= {"Cycle count after command": tick, "Cycle count for command": ticks}
        row |= {"Timestamp Period": 1.0, _TIME: ticks / 1e6}
    document[_TOTAL] = sum(row[_TIME] for row in document["Timestamps"])
    path.write_text(json.dumps(document))


def stretch(path: Path, factor: float) -> float:
    """Multiplies every time in the file, and gives the seconds that this adds."""
    document = json.loads(path.read_text() or "{}")
    if not (times_ms := [row[_TIME] for row in document.get("Timestamps", ())]):
        return 0
    _write(path, document, [time_ms * factor for time_ms in times_ms])
    return float(sum(times_ms)) * (factor - 1) / 1000


def ramp(path: Path) -> None:
    """Slows the first moments of a launch, as a governor does that has yet to raise the clock."""
    document, elapsed_ms = json.loads(path.read_text() or "{}"), 0.0
    times_ms = []
    for row in document.get("Timestamps", ()):
        times_ms.append(row[_TIME] * (_RAMP_SLOWDOWN if elapsed_ms < _RAMP_MS else 1))
        elapsed_ms += times_ms[-1]
    if times_ms:
        _write(path, document, times_ms)


def first_iteration(path: Path) -> dict[str, Any]:
    tables = {name: rows for name, rows in json.loads(path.read_text()).items() if isinstance(rows, list)}
    return {
        name: [row for row in rows if row["Iteration"] == rows[0]["Iteration"]]
        for name, rows in tables.items()
    }


def write_profiling(path: Path, once: dict[str, Any], times_ms: list[list[float]]) -> None:
    """`once` is a real profile of one iteration; `times_ms` has, per iteration, a time for each row."""
    document = {
        key: [{**row, "Iteration": first + n} for n in range(len(times_ms)) for row in once.get(key, ())]
        for key, first in (("Memory Usage", 0), ("Timestamps", 1))
    }
    _write(path, document, [time_ms for iteration in times_ms for time_ms in iteration])


def write_perf_counters(path: Path, once: dict[str, Any], times_ms: list[list[float]]) -> None:
    """The set-up is scripted, as the lab compares it. Its counters keep the shares that they had in the real run."""
    waits = [
        {"name": f"Wait for Fence. Iteration: {n}", "unit": "microseconds", "value": round(sum(times) * 1000)}
        for n, times in enumerate(times_ms, 1)
    ]
    total = round(sum(map(sum, times_ms)) * 1000)
    run = {"counters": waits, "total time": total, "unit": "microseconds"}
    set_up = {name: _scaled(once[name], us) for name, us in _SET_UP_US.items() if name in once}
    load_us = sum(_SET_UP_US.values())
    wholes = {"Time to Inference": load_us, "Total Scenario Time": load_us + total}
    path.write_text(json.dumps({**once, **set_up, "Run Scenario": run, **wholes}))


def _scaled(section: dict[str, Any], total_us: int) -> dict[str, Any]:
    factor = total_us / max(section["total time"], 1)
    counters = [{**one, "value": round(one["value"] * factor)} for one in section["counters"]]
    return {**section, "counters": counters, "total time": total_us}
