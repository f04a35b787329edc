"""What nxlab tracks and compares, each described once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from nxlab.documents.results import IN_DECIBELS, LOWER_IS_BETTER, SCORE_NAMES, Against, ScoreName

if TYPE_CHECKING:
    from nxlab.documents.jobs import Measurement

MetricName = Literal["latency", "cycles", ScoreName]
# What a series keeps its readings under: a metric's name or, for a score, its `ScoreKey`.
MetricKey = str


@dataclass(frozen=True)
class Reading:
    """One metric of one run."""

    value: float
    samples: tuple[float, ...]  # one per launch
    disputed: bool = False  # MLIA and the decoder disagreed, so it is kept but never judged


@dataclass(frozen=True)
class Metric:
    name: MetricName
    unit: Literal["ms", "cycles", "dB", ""]
    on_virtual: str  # what a virtual device's figure is called
    # Timing launches are noisy, and compared in pairs. Captures and data sets repeat, or nearly.
    sampled_by: Literal["timing", "capture", "data set"]
    higher_is_worse: bool = True
    least_effect: float | None = None  # in its own units. None: it changes by ratios, and a percentage is set

    @property
    def timed(self) -> bool:
        return self.sampled_by == "timing"

    def can_scale(self, value: float) -> bool:
        return not math.isnan(value) and (self.least_effect is not None or 0 < value < math.inf)

    def scaled(self, value: float) -> float:
        """On a scale where up is worse, and equal changes are equal steps."""
        level = math.log(value) if self.least_effect is None else max(-_PERFECT, min(value, _PERFECT))
        return level if self.higher_is_worse else -level

    def ratio(self, shift: float) -> float | None:
        """What a shift on that scale is as a ratio. A score has none: it can be zero or negative."""
        return math.exp(shift if self.higher_is_worse else -shift) if self.least_effect is None else None

    def difference(self, shift: float) -> float | None:
        """What it is in a score's own units."""
        return None if self.least_effect is None else shift if self.higher_is_worse else -shift


DEFAULT_MIN_EFFECT_PERCENT = 2.0  # of latency and cycles
_PERFECT = 200.0  # stands for an infinite score


# Against the float model they are wider, since even a good quantisation differs from it.
LEAST_EFFECTS: dict[Against, dict[ScoreName, float]] = {
    "target": {
        "top1": 0.01,
        "top5": 0.01,
        "cosine": 0.005,
        "psnr": 0.25,
        "tpsnr": 0.25,
        "ssim": 0.005,
        "flip": 0.005,
    },
    "float": {
        "top1": 0.02,
        "top5": 0.02,
        "cosine": 0.01,
        "psnr": 3.0,
        "tpsnr": 3.0,
        "ssim": 0.01,
        "flip": 0.02,
    },
}
ONE_EXAMPLE = 5  # times the least effect, where the example input is all there is
EXAMPLE = "example"  # what then stands for the data set


def _score(name: ScoreName, against: Against = "target", dataset: str = "") -> Metric:
    least = LEAST_EFFECTS[against][name] * (ONE_EXAMPLE if dataset == EXAMPLE else 1)
    unit: Literal["dB", ""] = "dB" if name in IN_DECIBELS else ""
    return Metric(name, unit, "real", "data set", name in LOWER_IS_BETTER, least)


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("latency", "ms", "emulated", "timing"),
        Metric("cycles", "cycles", "synthetic", "capture"),
        *map(_score, SCORE_NAMES),
    )
}


def readings(result: Measurement, dataset: str = "") -> dict[MetricKey, Reading]:
    """All that a run measured. `dataset` stands for all that its scores depend on but the model and the phone."""
    found: dict[MetricKey, Reading] = {}
    if latency := result["latency_ms"]:
        found["latency"] = Reading(latency["median"], tuple(latency["samples"]))
    if cycles := result["cycles"]:
        found["cycles"] = Reading(cycles["total"], (cycles["total"],), cycles["confirmation"] == "disagreed")
    for score in quality["scores"] if (quality := result["quality"]) else ():
        key = ScoreKey(score["name"], score["output"], score["against"], dataset)
        found[str(key)] = Reading(score["value"], (score["value"],))
    return found


@dataclass(frozen=True)
class ScoreKey:
    name: ScoreName
    output: int
    against: Against
    dataset: str

    def __str__(self) -> MetricKey:
        """Stored, so it never changes."""
        return f"{self.name}:{self.output}:{self.against}:{self.dataset}"


def score_key(key: MetricKey) -> ScoreKey | None:
    if ":" not in key:
        return None
    name, output, against, dataset = key.split(":")
    return ScoreKey(cast(ScoreName, name), int(output), cast(Against, against), dataset)


def metric_of(key: MetricKey) -> Metric:
    score = score_key(key)
    return _score(score.name, score.against, score.dataset) if score else METRICS[cast(MetricName, key)]
