"""Metrics of each suite's last night."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from nxlab.server.metrics.families import flag, gauge
from nxlab.store.nightly_records import OutcomeRecord


def per_cell(outcomes: Sequence[OutcomeRecord]) -> Iterator[Metric]:
    labelled = {
        (one.suite, one.label, one.model, one.kind): {
            "suite": one.suite,
            "workload": one.name,
            "cell": one.label,
            "device_model": one.model or "none",  # Grafana cannot offer an empty value
            "kind": one.kind or "none",
            "virtual": flag(one.kind not in ("", "android")),
            "outcome": one.outcome,
        }
        for one in reversed(outcomes)
    }
    yield gauge(
        "nxlab_cell_outcome",
        "1 for what a suite's last night made of a cell on a phone model.",
        ((labels, 1) for labels in labelled.values()),
    )
