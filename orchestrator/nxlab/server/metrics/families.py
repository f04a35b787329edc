"""Builds metric families. A value that is not known gives no sample."""

from collections.abc import Iterable, Mapping
from typing import Literal

from prometheus_client import Metric

Labels = Mapping[str, str]
LabelledValues = Iterable[tuple[Labels, float | None]]


def gauge(name: str, meaning: str, samples: LabelledValues) -> Metric:
    return _family(name, meaning, "gauge", samples)


def counter(name: str, meaning: str, samples: LabelledValues) -> Metric:
    """`name` ends in `_total`."""
    return _family(name, meaning, "counter", samples)


def _family(name: str, meaning: str, kind: Literal["gauge", "counter"], samples: LabelledValues) -> Metric:
    family = Metric(name.removesuffix("_total"), meaning, kind)
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, dict(labels), value)
    return family


def flag(value: bool) -> str:
    return "true" if value else "false"


def scaled(value: float | None, times: float = 1, over: float = 1) -> float | None:
    return None if value is None else value * times / over
