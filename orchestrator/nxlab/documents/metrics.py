"""What nxlab tracks and compares, each described once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from nxlab.documents.jobs import Measurement

MetricName = Literal["latency", "cycles"]


@dataclass(frozen=True)
class Reading:
    """One metric of one run."""

    value: float
    samples: tuple[float, ...]  # one per launch
    disputed: bool = False  # MLIA and the decoder disagreed, so it is kept but never judged


@dataclass(frozen=True)
class Metric:
    name: MetricName
    unit: Literal["ms", "cycles"]
    on_virtual: str  # what a virtual device's figure is called
    # Sampled by timing launches, which are noisy and compared in pairs. Otherwise by captures, which repeat.
    timed: bool
    read: Callable[[Measurement], Reading | None]


def _latency(result: Measurement) -> Reading | None:
    latency = result["latency_ms"]
    return Reading(latency["median"], tuple(latency["samples"])) if latency else None


def _cycles(result: Measurement) -> Reading | None:
    if not (cycles := result["cycles"]):
        return None
    return Reading(cycles["total"], (cycles["total"],), disputed=cycles["confirmation"] == "disagreed")


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("latency", "ms", on_virtual="emulated", timed=True, read=_latency),
        Metric("cycles", "cycles", on_virtual="synthetic", timed=False, read=_cycles),
    )
}
