"""With `--sustain`, each timed launch becomes a chain of launches with no cooling, and counts as the worst."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace

from nxlab.documents.export import CPU_BACKENDS
from nxlab.documents.results import Sustained
from nxlab.errors import Fault, LabError
from nxlab.jobs.kinds.conditions import overall
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.limits import MAX_ITERATIONS
from nxlab.report import wording
from nxlab.stats import trends
from nxlab.store.records import RunnerPin
from nxlab_agent.contract import Conditions, Launch, Sustain

_WINDOWS = 20  # of a run, where that keeps them within these lengths
_SHORTEST_S, _LONGEST_S = 0.5, 10  # temperatures are read between windows
_MAX_WINDOW_ITERATIONS = 10_000
_SPARE = 3  # times the windows that should be needed, since the phone skips those that are not
_MAX_BATCH_WINDOWS = 400
_MAX_BATCH_ITERATIONS = 1_500_000  # their profiles stay on the phone until the batch ends
_SUMMARY = "window.json"
_OF_ALL_WINDOWS = ("thermal_status_after", "_after_c", "_lowest_khz", "_limit_khz", "screen_on")


def run(session: Session, runner: RunnerPin | None, launches: Sequence[Launch]) -> list[Launched]:
    """Works as `Session.run` does. A run that had to stop is the last."""
    if "sustain_s" not in session.plan:
        return session.run(runner, launches)
    # Captures go first, while the phone is cool.
    captures = [launch for launch in launches if launch.capture]
    done = {one.launch.name: one for one in session.run(runner, captures, keep_hot=True)} if captures else {}
    for launch in (launch for launch in launches if not launch.capture):
        worst = done[launch.name] = _worst(session, _chain(session, runner, launch))
        if error := failure(worst.sustained):
            if session.sides[1:]:
                raise error
            break
    return [done[launch.name] for launch in launches if launch.name in done]


def failure(result: Sustained | None) -> LabError | None:
    if result is None or result["ended"] == "time":
        return None
    seen = wording.temperatures(result) or "critical thermal status"
    message = (
        f"The phone reached its safe temperature after {wording.duration(result['series'][-1]['at_s'])}"
        f" ({seen}), so the run was stopped. Give it more air, or shorten --sustain."
    )
    return LabError(Fault.WORKLOAD, "overheated", message)


def _chain(session: Session, runner: RunnerPin | None, launch: Launch) -> list[Launched]:
    """Runs the windows of one launch. They take one batch, unless they run out before the time does."""
    plan, warmup = session.plan, session.warmup["iterations"]
    workload = next(one for one in session.workloads if one.payload == launch.payload)
    pace_s = session.pace_ms[workload.hash] / 1000
    window_s = min(max(plan["sustain_s"] / _WINDOWS, _SHORTEST_S), _LONGEST_S)
    timed = min(math.ceil(window_s / pace_s), _MAX_WINDOW_ITERATIONS, MAX_ITERATIONS - warmup)
    command = workload.runtime.command(launch.payload, warmup + timed)
    launch = replace(launch, command=command, timeout_s=plan["timeout_s"] + _SPARE * window_s)
    numbers, left_s = itertools.count(1), plan["sustain_s"]
    windows: list[Launched] = []
    while not windows or "ended" not in windows[-1].conditions:
        count = math.ceil(_SPARE * left_s / (launch.iterations * pace_s)) + _SPARE
        count = min(count, _MAX_BATCH_WINDOWS, _MAX_BATCH_ITERATIONS // launch.iterations)
        planned = [replace(launch, name=f"{launch.name}-window-{next(numbers)}") for _ in range(count)]
        windows += session.run(runner, planned, Sustain(left_s, continues=bool(windows)))
        left_s = max(plan["sustain_s"] - _ends_s(windows)[-1], 0)
    return windows


def _ends_s(windows: Sequence[Launched]) -> list[float]:
    start_s = _number(windows[0], "from_uptime_s")
    ends_s = [_number(window, "to_uptime_s") for window in windows]
    if start_s is None or None in ends_s:
        raise LabError(Fault.LAB, "cannot-sustain", "This kind of device cannot run with --sustain.")
    found = [round(end_s - start_s, 2) for end_s in ends_s if end_s is not None]
    if found != sorted(found) or found[0] < 0:
        raise LabError(Fault.DEVICE, "disturbed", "The phone restarted during the sustained run.")
    return found


def _number(window: Launched, condition: str) -> float | None:
    value = window.conditions.get(condition)
    return value if isinstance(value, int | float) else None


def _worst(session: Session, windows: Sequence[Launched]) -> Launched:
    """Finds the slowest window. Only its profile is kept whole: twenty minutes of them run to hundreds of megabytes."""
    summaries = [_summary(session, window) for window in windows]
    latencies_ms, ends_s = [summary["latency_ms"] for summary in summaries], _ends_s(windows)
    worst = windows[latencies_ms.index(max(latencies_ms))]
    session.discard({path for one in windows if one is not worst for path in one.results})
    on_cpu = all(side.backend in CPU_BACKENDS for side in session.sides)
    sensors = ("cpu", "skin", "battery") if on_cpu else ("gpu", "npu", "skin", "battery")
    readings = {name: [_number(one, f"{name}_after_c") for one in windows] for name in sensors}
    # A GPU's row that repeats the CPU's gives no reading, so a few readings may be chance differences.
    sensor = next((name for name, values in readings.items() if 2 * values.count(None) <= len(values)), None)
    slow = trends.first_slow_window(latencies_ms)
    sustained: Sustained = {
        "series": [
            {
                "at_s": at_s,
                "latency_ms": latencies_ms[n],
                "temperature_c": readings[sensor][n] if sensor else None,
            }
            for n, at_s in enumerate(ends_s)
        ],
        "stability": min(latencies_ms) / max(latencies_ms),
        "slowed_after_s": None if slow is None else ends_s[slow - 1],
        "sensor": sensor,
        # A scripted device's times take no time.
        "busy": min(1, sum(summary["busy_ms"] for summary in summaries) / 1000 / max(ends_s[-1], 0.01)),
        "ended": "unsafe" if windows[-1].conditions["ended"] == "unsafe" else "time",
    }
    conditions = worst.conditions | _of_whole_run(windows)
    return replace(worst, conditions=conditions, sustained=sustained, windows=tuple(windows))


def _of_whole_run(windows: Sequence[Launched]) -> Conditions:
    """The slowest window need not be the hottest, nor of the batch that ended the run."""
    last = windows[-1].conditions
    found: Conditions = {name: last[name] for name in ("ended", "rested") if name in last}
    merged = overall([window.conditions for window in windows])
    return found | {name: value for name, value in merged.items() if name.endswith(_OF_ALL_WINDOWS)}


def _summary(session: Session, window: Launched) -> dict[str, float]:
    path = window.folder / _SUMMARY
    if not path.exists():
        warmup = session.warmup["iterations"]
        timing = window.timing(warmup)
        busy_ms = math.fsum(timing.iterations_ms) + warmup * timing.sample_ms
        with session.artifacts.scratch() as scratch:
            (draft := scratch / _SUMMARY).write_text(
                json.dumps({"latency_ms": timing.sample_ms, "busy_ms": busy_ms})
            )
            draft.replace(path)
    summary: dict[str, float] = json.loads(path.read_text())
    return summary
