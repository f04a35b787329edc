"""Gives the metrics of suites and published names: latest results, open regressions and each cell's last night."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from prometheus_client import Metric

from nxlab.documents import NO_SUITE
from nxlab.documents.nightly import FindingSummary, IncidentSummary, Latest, Series, SeriesName, Suite
from nxlab.readings import costs, value_of
from nxlab.report import nightly_wording
from nxlab.server.metrics.families import Labels, flag, gauge, scaled
from nxlab.store.nightly_records import OutcomeRecord
from nxlab.tracking.suites import cells

MAX_SCORES = 8
TOP_LAYERS = 10
TOP_STALLS = 6


def per_series(
    shown: Sequence[Series], wrong: Collection[str], changes: Mapping[str, Mapping[str, float]]
) -> Iterator[Metric]:
    """`wrong` has the series whose last output was wrong. Only a run that passed gives a result."""
    results = [(_labels(one), one["latest"]) for one in shown]
    yield gauge(
        "nxlab_result_timestamp_seconds",
        "When a series' latest result was measured.",
        ((labels, _seconds(latest["measured_at"])) for labels, latest in results),
    )
    yield from _costs(results)
    yield gauge(
        "nxlab_result_latency_p95_seconds",
        "The 95th percentile of the latencies of all timed iterations.",
        ((labels, scaled(latest["p95_ms"], over=1000)) for labels, latest in results),
    )
    yield gauge(
        "nxlab_result_output_passed",
        "1 if every output was checked and right, 0 if one was wrong. Absent if any was unchecked.",
        ((_labels(one), one["id"] not in wrong and one["latest"]["output_passed"]) for one in shown),
    )
    yield gauge(
        "nxlab_result_baseline_ratio",
        "The latest value of a metric over the series' baseline. Scores have none.",
        (
            ({**_labels(one), "metric": metric}, ratio)
            for one in shown
            for metric, ratio in changes.get(one["id"], {}).items()
        ),
    )
    yield gauge(
        "nxlab_result_output_max_error",
        "The largest error of any checked output, in that output's own units.",
        ((_labels(one), one["latest"]["output_max_error"]) for one in shown if one["id"] not in wrong),
    )
    yield gauge(
        "nxlab_result_least_change_ratio",
        "The least change in latency that a series can see, as a share. Absent until it has five results.",
        (
            (_labels(one), found["least_change_percent"] / 100)
            for one in shown
            if (found := one["sensitivity"])
        ),
    )
    yield from _breakdowns(results)


def _costs(results: Sequence[tuple[Labels, Latest]]) -> Iterator[Metric]:
    """Gives a gauge for each row of `costs`. Prometheus keeps times in seconds."""
    for metric in costs():
        name, over = (f"{metric.name}_seconds", 1000) if metric.unit == "ms" else (metric.column, 1)
        yield gauge(
            f"nxlab_result_{name}",
            f"The {metric.title} of a series' latest result, which on a virtual device is {metric.on_virtual}.",
            ((labels, scaled(value_of(latest["readings"], metric), over=over)) for labels, latest in results),
        )


def _breakdowns(results: Sequence[tuple[Labels, Latest]]) -> Iterator[Metric]:
    yield gauge(
        "nxlab_result_score",
        f"Each of the first {MAX_SCORES} quality scores. Higher is better, except for flip.",
        (
            (
                {**labels, "score": one["name"], "output": str(one["output"]), "against": one["against"]},
                one["value"],
            )
            for labels, latest in results
            for one in latest["scores"][:MAX_SCORES]
        ),
    )
    yield gauge(
        "nxlab_result_active_cycles",
        "Cycles for which a unit of the accelerator was active.",
        (
            ({**labels, "unit": unit}, cycles)
            for labels, latest in results
            for unit, cycles in _largest(latest["counters"], "_active")
        ),
    )
    yield gauge(
        "nxlab_result_stall_cycles",
        f"Cycles lost to each of the {TOP_STALLS} largest causes of stalls.",
        (
            ({**labels, "cause": cause}, cycles)
            for labels, latest in results
            for cause, cycles in _largest(latest["counters"], "_stall")[:TOP_STALLS]
        ),
    )
    yield gauge(
        "nxlab_result_layer_cycles",
        f"Cycles of each of the {TOP_LAYERS} costliest layers.",
        (
            ({**labels, "layer": layer["name"]}, layer["cycles"])
            for labels, latest in results
            for layer in latest["layers"][:TOP_LAYERS]
        ),
    )


def regression_totals(regressions: Sequence[FindingSummary]) -> Metric:
    counts = Counter((one["state"], one["series"]["virtual"]) for one in regressions)
    return gauge(
        "nxlab_regressions_open",
        "Regressions that have not been accepted, dismissed or recovered from.",
        (
            ({"state": state, "virtual": flag(virtual)}, counts[state, virtual])
            for state in ("confirmed", "unconfirmed")
            for virtual in (False, True)
        ),
    )


def per_regression(
    shown: Sequence[FindingSummary], open_incidents: Collection[int], untold: Collection[int]
) -> Iterator[Metric]:
    """One that is part of an open incident has the label `incident`, so that only the incident alerts.

    So has one that is `untold`, as the end of its night may yet make it part of one.
    """
    labelled = [
        (
            {
                **_labels(one["series"]),
                "regression": str(one["id"]),
                "metric": one["metric"],
                "state": one["state"],
                **({"incident": str(one["incident"])} if one["incident"] in open_incidents else {}),
                **({"incident": "pending"} if one["id"] in untold else {}),
            },
            one,
        )
        for one in shown
    ]
    yield gauge(
        "nxlab_regression_ratio",
        "An open regression's new level over its old one.",
        ((labels, one["ratio"]) for labels, one in labelled),
    )
    yield gauge(
        "nxlab_regression_score_change",
        "An open regression's new score less its old one. A score has no ratio.",
        ((labels, score["difference"]) for labels, one in labelled if (score := one["score"])),
    )
    yield gauge(
        "nxlab_regression_timestamp_seconds",
        "When an open regression's first bad result was measured.",
        ((labels, _seconds(one["first_bad_at"])) for labels, one in labelled),
    )


def incident_totals(incidents: Sequence[IncidentSummary]) -> Metric:
    return gauge(
        "nxlab_incidents_open",
        "Incidents that have not been accepted, dismissed or recovered from.",
        (
            ({"virtual": flag(virtual)}, sum(one["virtual"] == virtual for one in incidents))
            for virtual in (False, True)
        ),
    )


def per_incident(shown: Sequence[IncidentSummary]) -> Iterator[Metric]:
    """The labels stay as they are while an incident spreads, so that it is one alert."""
    labelled = [
        (
            {
                "incident": str(one["id"]),
                "cause": one["cause"],
                "device": one["subject"] if one["cause"] == "phone" else "any",
                "virtual": flag(one["virtual"]),
            },
            one,
        )
        for one in shown
    ]
    yield gauge(
        "nxlab_incident_series",
        "How many series an open incident has moved.",
        ((labels, len({move["series"]["id"] for move in one["series"]})) for labels, one in labelled),
    )
    yield gauge(
        "nxlab_incident_ratio",
        "The median, over an open incident's series, of the new level over the old. Absent if only scores moved.",
        ((labels, one["ratio"]) for labels, one in labelled),
    )
    yield gauge(
        "nxlab_incident_timestamp_seconds",
        "When an open incident's first bad result was measured.",
        ((labels, _seconds(one["first_bad_at"])) for labels, one in labelled),
    )


def per_suite(suites: Sequence[Suite]) -> Iterator[Metric]:
    yield gauge(
        "nxlab_suite_measured_timestamp_seconds",
        "The end of the last night on which a suite measured anything.",
        (({"suite": suite["name"]}, _seconds(suite["measured_at"])) for suite in suites),
    )
    yield gauge(
        "nxlab_suite_stale_timestamp_seconds",
        "When a scheduled suite becomes stale, unless it measures something first.",
        (({"suite": suite["name"]}, _seconds(suite["stale_at"])) for suite in suites),
    )


def _labels(name: SeriesName) -> Labels:
    return {
        "suite": name["suite"] or NO_SUITE,
        "workload": name["name"],
        "variant": name["variant"] or "default",  # Grafana cannot offer an empty value
        "backend": nightly_wording.backend(name),
        "device_model": name["model"],
        "kind": name["kind"],
        "virtual": flag(name["virtual"]),
    }


def _largest(counters: Mapping[str, float], suffix: str) -> list[tuple[str, float]]:
    found = [(name.removesuffix(suffix), value) for name, value in counters.items() if name.endswith(suffix)]
    return sorted(found, key=lambda pair: (-pair[1], pair[0]))


def _seconds(moment: str | None) -> float | None:
    return None if moment is None else datetime.fromisoformat(moment).timestamp()


def per_cell(outcomes: Sequence[OutcomeRecord]) -> Iterator[Metric]:
    labelled = {
        (one.suite, one.label, one.model, one.kind): {
            "suite": one.suite,
            "workload": one.name,
            "cell": one.label,
            "backend": cells.backend_of(one.cell),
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
