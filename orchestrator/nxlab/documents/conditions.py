"""Warm-up and sustained runs."""

from typing import Literal

from typing_extensions import TypedDict


class Warmup(TypedDict):
    iterations: int  # untimed, at the start of each launch
    settled: bool | None  # whether trial launches showed times to settle within them; null if it was given


class Window(TypedDict):
    """One launch of a sustained run."""

    at_s: float  # when it ended
    latency_ms: float  # the median of its timed iterations
    temperature_c: float | None  # as it ended


class Sustained(TypedDict):
    series: list[Window]
    stability: float  # the best window's latency over the worst's
    slowed_after_s: float | None  # from when windows stayed 10 % slower than the first ones
    sensor: str | None  # the series' temperatures are of the `gpu`, `npu`, `skin` or `battery`
    busy: float  # the share of the time spent in dispatches; the rest went on starting and submitting them
    ended: Literal["time", "unsafe"]
