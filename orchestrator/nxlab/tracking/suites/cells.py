"""Expands a suite into cells, one for each job of a night."""

import itertools
import json
import math
from typing import Any, cast

from nxlab.documents.nightly import SuiteRequest, SuiteWorkload
from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT
from nxlab.spec import measurement
from nxlab.spec.options import Options, Subject, split
from nxlab.store.nightly_records import Cell
from nxlab.tracking.regressions.reruns import BACKGROUND_PRIORITY, BACKGROUND_QUEUE_TIMEOUT_S

_AXES = ("shapes", "options", "toolchains", "devices")


def count(suite: SuiteRequest) -> int:
    return sum(math.prod(map(len, _axes(workload))) for workload in suite["workloads"])


def of_suite(suite: SuiteRequest) -> list[Cell]:
    return [
        _cell(suite, workload, *choice)
        for workload in suite["workloads"]
        for choice in itertools.product(*_axes(workload))
    ]


def backend_of(key: str) -> str:
    """Reads the backend from a cell's key, which names any but NX."""
    _, _, numbers, _ = json.loads(key)
    return str(numbers.get("backend", "nx"))


def source_of(subject: Subject) -> str | None:
    """Names what a workload is made from, by which it is known again after it has been renamed."""
    return subject["upload"]["name"] if "upload" in subject else subject.get("published")


def _axes(workload: SuiteWorkload) -> list[list[Any]]:
    given: dict[str, Any] = dict(workload)
    return [given.get(axis) or [None] for axis in _AXES]


def shared_options(suite: SuiteRequest) -> Options:
    """Returns the options at the top of a suite, with the defaults that a night has."""
    _, given = split({**suite, "name": None})  # its name is the suite's own
    return {
        "each": "model",
        "priority": BACKGROUND_PRIORITY,
        "queue_timeout_s": BACKGROUND_QUEUE_TIMEOUT_S,
        "min_effect_percent": DEFAULT_MIN_EFFECT_PERCENT,
        "labels": {},
        **given,
    }


def _cell(
    suite: SuiteRequest,
    workload: SuiteWorkload,
    shapes: list[str] | None,
    chosen: dict[str, Any] | None,
    toolchain: str | None,
    device: str | None,
) -> Cell:
    options = chosen or {}
    numbers = measurement.naming(options)
    apart = toolchain if len(workload.get("toolchains", [])) > 1 else None
    others = workload.get("options", [])
    varying = [f"{key}={value}" for key, value in numbers.items() if any(o.get(key) != value for o in others)]
    alike = [one.get("runner") for one in others if measurement.naming(one) == numbers]
    if alike and options.get("runner") != alike[0]:
        # In one series, two runners would be a regression and an improvement every night.
        numbers["runner"] = options.get("runner", "default")
        varying.append(f"runner={numbers['runner']}")
    label = " ".join([workload["name"], *(shapes or []), *varying, *([apart] if apart else [])])
    variation, own = split({**options, "shapes": shapes or None, "toolchain": toolchain, "device": device})
    shared = shared_options(suite)
    min_effect = shared.pop("min_effect_percent")  # the series has it, as a cell's job compares nothing
    return Cell(
        name=workload["name"],
        label=label,
        key=json.dumps([workload["name"], shapes, numbers, apart]),
        subject=cast(Subject, {**workload["subject"], **variation}),
        options={**shared, **own, "name": f"{suite['name']}/{label}"[:1000]},
        toolchain=apart,
        min_effect_percent=min_effect,
        max_latency_ms=workload.get("max_latency_ms"),
        baseline=workload.get("baseline"),
        max_slowdown_percent=workload.get("max_slowdown_percent", min_effect),
        interleave=suite.get("interleave", False),
    )
