"""Reads the times, the load time and the session memory from the profile that Scenario Runner writes for a launch."""

import itertools
import math
import operator
import statistics
from pathlib import Path
from typing import Any, TypeGuard

import msgspec

from nxlab import limits
from nxlab.errors import Fault, LabError
from nxlab.runtimes.interface import LaunchTiming

PROFILING, PERF_COUNTERS = "profiling.json", "perf-counters.json"

_GRAPH = "DataGraphDispatch"
# A profile has many rows, and these keep the loops over them in C.
_ITERATION, _MS = operator.attrgetter("iteration"), operator.attrgetter("ms")
_DISPATCH = operator.attrgetter("name", "type")


class _Row(msgspec.Struct, gc=False):
    ms: Any = msgspec.field(name="Time for command [ms]")
    iteration: Any = msgspec.field(name="Iteration", default=None)
    name: str = msgspec.field(name="Command name", default="")
    type: str = msgspec.field(name="Command type", default="")
    before: Any = msgspec.field(name="Cycle count before command", default=None)
    after: Any = msgspec.field(name="Cycle count after command", default=None)


class _Profile(msgspec.Struct):
    rows: list[_Row] | None = msgspec.field(name="Timestamps", default=None)
    memory: Any = msgspec.field(name="Memory Usage", default=None)


def read_launch(folder: Path, warmup: int, repeat: int) -> LaunchTiming:
    profile = _load(folder / PROFILING)
    if not profile.rows:
        raise LabError(
            Fault.WORKLOAD,
            "nothing-timed",
            f"The runner finished, but {PROFILING} holds no timestamps. The scenario has to dispatch a graph or"
            " a shader.",
        )
    dispatches = _dispatches(profile.rows, warmup + repeat)
    times_ms = _times_ms(profile.rows[warmup * len(dispatches) :])
    columns = [times_ms[at :: len(dispatches)] for at in range(len(dispatches))]
    totals_ms = list(map(math.fsum, zip(*columns, strict=True)))
    if min(totals_ms) <= 0:
        raise _bad("timing-invalid", "says that a whole iteration took no time")
    counters = _counters(folder / PERF_COUNTERS)
    return LaunchTiming(
        totals_ms,
        dispatches,
        [statistics.median(column) for column in columns],
        _counted_ms(counters.get("Pipeline Setup"), "total time"),
        _session_memory_bytes(profile.memory),
        load_ms=_counted_ms(counters, "Time to Inference"),
    )


def _bad(code: str, cause: str) -> LabError:
    return LabError(Fault.DEVICE, code, f"The runner's {PROFILING} {cause}, so the launch gives no timing.")


def _is_number(value: object) -> TypeGuard[float]:
    """A number must not be negative, and must be small enough for sums to stay finite."""
    return (type(value) is float or type(value) is int) and 0 <= value < 2**64


def _load(path: Path) -> _Profile:
    if not path.is_file():
        raise _bad("timing-missing", "is missing")
    if (size := path.stat().st_size) == 0:
        raise _bad("timing-empty", "is empty, as when the runner stops before its last iteration")
    if size > limits.MAX_PROFILE_BYTES:
        raise LabError(
            Fault.WORKLOAD,
            "timing-too-large",
            f"{PROFILING} is past the limit of {limits.in_units(limits.MAX_PROFILE_BYTES)}. Lower --repeat.",
        )
    try:
        return msgspec.json.decode(path.read_bytes().rstrip(b"\0"), type=_Profile)
    except (ValueError, RecursionError):
        raise _bad("timing-damaged", "is cut short or damaged") from None


def _dispatches(rows: list[_Row], count: int) -> list[tuple[str, str]]:
    """Gives the name and type of each dispatch, which every iteration must repeat."""
    groups = [(number, list(map(_DISPATCH, group))) for number, group in itertools.groupby(rows, _ITERATION)]
    if [number for number, _ in groups] != list(range(1, count + 1)):
        raise _bad("timing-wrong-count", f"holds {len(groups)} iterations, not the numbers 1 to {count}")
    # Names repeat when a graph is dispatched twice, so a dispatch is known by its position.
    _, first = groups[0]
    if [names for _, names in groups].count(first) != count:
        raise _bad("timing-inconsistent", "lists other dispatches in one iteration than in another")
    return first


def _times_ms(rows: list[_Row]) -> list[float]:
    for row in rows:
        is_usual = type(row.ms) is float and 0 < row.ms < 2**64 and type(row.before) is type(row.after) is int
        if not (is_usual and row.before <= row.after):
            _check_time(row)
    return list(map(float, map(_MS, rows)))


def _check_time(row: _Row) -> None:
    has_wrapped = _is_number(row.before) and _is_number(row.after) and row.after < row.before
    # A very short shader can fall between two ticks of the GPU's clock; a graph cannot.
    if not _is_number(row.ms) or has_wrapped or (row.ms == 0 and row.type == _GRAPH):
        said = "a clock that ran backwards" if has_wrapped else f"a time of {repr(row.ms)[:40]} ms"
        raise _bad("timing-invalid", f"has {said} for {row.name[:80]!r} in iteration {row.iteration}")


def _counters(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (OSError, ValueError, RecursionError):
        return {}


def _counted_ms(group: Any, key: str) -> float | None:
    is_known = isinstance(group, dict) and group.get("unit") == "microseconds" and _is_number(group.get(key))
    return float(group[key] / 1000) if is_known and group[key] > 0 else None


def _session_memory_bytes(rows: Any) -> int | None:
    """Every graph dispatch has a session of its own, so an iteration's rows add up."""
    try:
        sizes = [row["Session memory [bytes]"] for row in rows if row["Iteration"] == rows[0]["Iteration"]]
    except (LookupError, TypeError):
        return None
    return int(sum(sizes)) if sizes and all(map(_is_number, sizes)) else None
