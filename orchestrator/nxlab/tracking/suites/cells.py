"""Expands a suite into cells, one for each job of a night."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, cast

from nxlab.documents.nightly import SuiteRequest, SuiteWorkload
from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT
from nxlab.spec.options import Options, Subject
from nxlab.store.nightly_records import Cell
from nxlab.tracking.regressions.reruns import BACKGROUND_PRIORITY, BACKGROUND_QUEUE_TIMEOUT_S

SERIES_OPTIONS = (
    "precision",
    "repeat",
    "warmup",
    "statistics_mode",
    "sustain_s",
)  # those that change the numbers
_AXES = ("shapes", "options", "toolchains", "devices")


def count(suite: SuiteRequest) -> int:
    return sum(math.prod(map(len, _axes(workload))) for workload in suite["workloads"])


def of_suite(suite: SuiteRequest) -> list[Cell]:
    return [
        _cell(suite, workload, *choice)
        for workload in suite["workloads"]
        for choice in itertools.product(*_axes(workload))
    ]


def _axes(workload: SuiteWorkload) -> list[list[Any]]:
    given: dict[str, Any] = dict(workload)
    return [given.get(axis) or [None] for axis in _AXES]


def _numbers(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in SERIES_OPTIONS if key in options}


def _cell(
    suite: SuiteRequest,
    workload: SuiteWorkload,
    shapes: list[str] | None,
    chosen: dict[str, Any] | None,
    toolchain: str | None,
    device: str | None,
) -> Cell:
    options = dict(chosen or {})
    numbers = _numbers(options)
    apart = toolchain if len(workload.get("toolchains", [])) > 1 else None
    others = workload.get("options", [])
    varying = [f"{key}={value}" for key, value in numbers.items() if any(o.get(key) != value for o in others)]
    alike = [one.get("runner") for one in others if _numbers(one) == numbers]
    if alike and options.get("runner") != alike[0]:
        # In one series, two runners would be a regression and an improvement every night.
        numbers["runner"] = options.get("runner", "default")
        varying.append(f"runner={numbers['runner']}")
    label = " ".join([workload["name"], *(shapes or []), *varying, *([apart] if apart else [])])
    variation = {"shapes": shapes, "toolchain": toolchain}
    variation |= {key: options.pop(key, None) for key in ("precision", "runner")}
    min_effect = suite.get("min_effect_percent", DEFAULT_MIN_EFFECT_PERCENT)
    return Cell(
        name=workload["name"],
        label=label,
        key=json.dumps([workload["name"], shapes, numbers, apart]),
        subject=cast(
            Subject, {**workload["subject"], **{key: value for key, value in variation.items() if value}}
        ),
        options=cast(
            Options,
            {
                **options,
                **({"device": device} if device else {}),
                "name": f"{suite['name']}/{label}"[:1000],
                "each": suite.get("each", "model"),
                "priority": suite.get("priority", BACKGROUND_PRIORITY),
                "queue_timeout_s": suite.get("queue_timeout_s", BACKGROUND_QUEUE_TIMEOUT_S),
                "labels": suite.get("labels", {}),
            },
        ),
        toolchain=apart,
        min_effect_percent=min_effect,
        max_latency_ms=workload.get("max_latency_ms"),
        baseline=workload.get("baseline"),
        max_slowdown_percent=workload.get("max_slowdown_percent", min_effect),
        interleave=suite.get("interleave", False),
    )
