"""Every metric is declared here once. Comparisons, series, reruns, pages, CSV and Prometheus loop over `METRICS`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NotRequired, cast

from typing_extensions import TypedDict

from nxlab.documents.results import IN_DECIBELS, LOWER_IS_BETTER, SCORE_NAMES, Against, ScoreName
from nxlab.limits import KIB, in_units

if TYPE_CHECKING:
    from nxlab.documents.jobs import Measurement

MetricName = str
# A series keeps a reading under its metric's name or, for a score, under its `ScoreKey`.
MetricKey = str

DEFAULT_MIN_EFFECT_PERCENT = 2.0
_PERFECT = 200.0  # stands for an infinite score
_NOTHING = 1 / 64  # of a least effect; smaller readings are judged as this, since zero has no logarithm


@dataclass(frozen=True)
class Reading:
    """This is what one run gave for one metric."""

    value: float
    samples: tuple[float, ...]  # one for each launch, or the value alone
    disputed: bool = False  # MLIA and the decoder disagreed, so it is kept but never judged


class ListedReading(TypedDict):
    """A reading is shown like this in JSON. Only a score has the last three keys."""

    metric: MetricName
    unit: str
    value: float
    output: NotRequired[int]
    against: NotRequired[Against]
    dataset: NotRequired[str]  # in a series only


@dataclass(frozen=True)
class Metric:
    """A score changes by differences, and any other metric by ratios."""

    name: MetricName  # it is stored, so it never changes
    unit: str
    # `timing` has a noisy sample from each timed launch, and `capture` one from each capture. The others repeat,
    # so one value from each side settles a comparison.
    sampled_by: Literal["timing", "capture", "run", "data set"]
    read: Callable[[Measurement], Reading | float | None] = lambda _: None  # None: the run did not measure it
    higher_is_worse: bool = True
    # A change counts only if it reaches both of these, and the job's or the suite's least effect.
    least_effect: float = 0.0  # in its own unit
    least_percent: float = 0.0
    is_speed: bool = False  # a suite's speed budget covers it
    on_virtual: str = "emulated"  # what a virtual device's figure is called
    label: str = ""  # what people call it, if not by its name

    @property
    def title(self) -> str:
        return self.label or self.name.replace("_", " ")

    @property
    def column(self) -> str:
        """A table that programs read has the unit in its column's name, as in `latency_ms`."""
        return self.name if self.unit in ("", self.name) else f"{self.name}_{self.unit}"

    @property
    def timed(self) -> bool:
        return self.sampled_by == "timing"

    @property
    def is_score(self) -> bool:
        return self.sampled_by == "data set"

    @property
    def repeats(self) -> bool:
        return self.sampled_by in ("run", "data set")

    def reading(self, result: Measurement) -> Reading | None:
        found = self.read(result)
        return found if found is None or isinstance(found, Reading) else Reading(found, (found,))

    def shown(self, value: float | None) -> str:
        """Writes a value for people, with its unit unless that is the metric's name."""
        if value is None:
            return "-"
        if self.unit == "bytes":
            return in_units(round(value))
        if self.is_score:
            number = f"{value:.2f}" if self.unit else f"{value:.4f}"
        else:
            number = f"{value:,.0f}" if abs(value) >= 1000 or self.unit == "cycles" else f"{value:#.4g}"
        return number if self.unit in ("", self.name) else f"{number} {self.unit}"

    def min_effect(self, asked: float, *values: float) -> float:
        """Gives the least share by which the smallest of `values` must grow for a change between them to count."""
        if self.is_score:
            return asked
        absolute = self.least_effect / self._positive(min(values)) if values and self.least_effect else 0
        return max(asked, self.least_percent / 100, absolute)

    def can_scale(self, value: float) -> bool:
        return not math.isnan(value) if self.is_score else value >= 0 and 0 < self._positive(value) < math.inf

    def scaled(self, value: float) -> float:
        """Puts a value on a scale where up is worse, and equal changes are equal steps."""
        level = max(-_PERFECT, min(value, _PERFECT)) if self.is_score else math.log(self._positive(value))
        return level if self.higher_is_worse else -level

    def oriented(self, value: float) -> float:
        """Gives a number above zero that grows as a cost gets worse, for tests that take ratios."""
        return self._positive(value) if self.higher_is_worse else 1 / self._positive(value)

    def ratio(self, shift: float) -> float | None:
        """Turns a shift on that scale into new over old. A score has no ratio, as it can be zero or negative."""
        return None if self.is_score else math.exp(shift if self.higher_is_worse else -shift)

    def difference(self, shift: float) -> float | None:
        """Turns a score's shift into its own unit."""
        return (shift if self.higher_is_worse else -shift) if self.is_score else None

    def _positive(self, value: float) -> float:
        return max(value, self.least_effect * _NOTHING)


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


def _score(name: ScoreName) -> Metric:
    return Metric(
        name,
        "dB" if name in IN_DECIBELS else "",
        "data set",
        higher_is_worse=name in LOWER_IS_BETTER,
        least_effect=LEAST_EFFECTS["target"][name],
        on_virtual="real",
    )


def _latency(result: Measurement) -> Reading | None:
    latency = result["latency_ms"]
    return Reading(latency["median"], tuple(latency["samples"])) if latency else None


def _cycles(result: Measurement) -> Reading | None:
    cycles = result["cycles"]
    return (
        Reading(cycles["total"], (cycles["total"],), cycles["confirmation"] == "disagreed")
        if cycles
        else None
    )


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("latency", "ms", "timing", _latency, is_speed=True),
        Metric(
            "cycles", "cycles", "capture", _cycles, is_speed=True, on_virtual="synthetic", label="NX cycles"
        ),
        # Alignment and one more small tensor move it by some pages, which nobody needs to hear of.
        Metric(
            "session_memory",
            "bytes",
            "run",
            lambda result: result["session_memory_bytes"],
            least_effect=64 * KIB,
            least_percent=10,
        ),
        # The process also holds the runner itself, whose share moves by some megabytes between launches.
        Metric(
            "peak_memory",
            "bytes",
            "run",
            lambda result: result.get("peak_memory_bytes"),
            least_effect=8 * 1024 * KIB,
            least_percent=10,
        ),
        # It is read once a launch, from storage and on a cold core, so only a doubling is sure to be the model's.
        Metric("load", "ms", "run", lambda result: result.get("load_ms"), least_effect=50, least_percent=100),
        *map(_score, SCORE_NAMES),
    )
}


@dataclass(frozen=True)
class ScoreKey:
    name: ScoreName
    output: int
    against: Against
    dataset: str

    def __str__(self) -> MetricKey:
        """This form is stored, so it never changes."""
        return f"{self.name}:{self.output}:{self.against}:{self.dataset}"


def score_key(key: MetricKey) -> ScoreKey | None:
    if ":" not in key:
        return None
    name, output, against, dataset = key.split(":")
    return ScoreKey(cast(ScoreName, name), int(output), cast(Against, against), dataset)


def metric_of(key: MetricKey) -> Metric:
    """A newer lab may name a metric that this client has no row for. It is then shown as a bare number."""
    if score := score_key(key):
        least = LEAST_EFFECTS[score.against][score.name] * (ONE_EXAMPLE if score.dataset == EXAMPLE else 1)
        return replace(METRICS[score.name], least_effect=least)
    return METRICS.get(key) or Metric(key, "", "run")


def can_be_judged(name: str) -> bool:
    """Tells whether a row of a comparison can have this name."""
    return name in METRICS or name == "outputs"


def costs() -> list[Metric]:
    """Lists the metrics that are not scores. A run has at most one reading of each."""
    return [metric for metric in METRICS.values() if not metric.is_score]


def rank(key: MetricKey) -> tuple[int, str]:
    """Sorts keys into the order of `METRICS`."""
    return [*METRICS, name := metric_of(key).name].index(name), key


def readings(result: Measurement, dataset: str = "") -> dict[MetricKey, Reading]:
    """Reads all that a run measured. `dataset` stands for all that its scores depend on but the model and phone."""
    found = {metric.name: reading for metric in costs() if (reading := metric.reading(result))}
    for score in quality["scores"] if (quality := result["quality"]) else ():
        key = ScoreKey(score["name"], score["output"], score["against"], dataset)
        found[str(key)] = Reading(score["value"], (score["value"],))
    return found


def listed(found: Mapping[MetricKey, Reading]) -> list[ListedReading]:
    """Lists readings for JSON, which cannot hold those that are not finite."""
    result = []
    for key in sorted(found, key=rank):
        metric = metric_of(key)
        one: ListedReading = {"metric": metric.name, "unit": metric.unit, "value": found[key].value}
        if score := score_key(key):
            one["output"], one["against"] = score.output, score.against
            if score.dataset:
                one["dataset"] = score.dataset
        if math.isfinite(one["value"]):
            result.append(one)
    return result


def value_of(among: list[ListedReading], metric: Metric) -> float | None:
    """Finds the value of one of the `costs`."""
    return next((one["value"] for one in among if one["metric"] == metric.name), None)
