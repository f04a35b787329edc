"""Model performance over time."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.timeseries import Panel

from . import frame, series
from .panels import Column, graph, listing, number

_FILTERS = {"suite": "Suite", "workload": "Workload", "device_model": "Phone model", "kind": "Kind"}
_LEGEND = "{{workload}} on {{device_model}} ({{kind}}), {{variant}}"


def build() -> Dashboard:
    variables, chosen = series.variables(_FILTERS, frame.any_of, "=~")
    page = frame.lab_page("All series in nxlab", "/series")

    def each(metric: str, *more: str) -> str:
        return f"max by ({', '.join([*more, *series.LABELS])}) ({metric}{{{chosen}}})"

    def trend(title: str, description: str, unit: str, expression: str) -> Panel:
        links = series.page("__field.labels."), series.in_depth("__field.labels.")
        return graph(title, description, unit, {_LEGEND: expression}, *links)

    latency, cycles = each("nxlab_result_latency_seconds"), each("nxlab_result_cycles")
    error, age = each("nxlab_result_output_max_error"), f"time() - {each(series.MEASURED)}"
    totals = [
        number("Series", "How many the filters leave.", "short", f"count({latency})", page),
        number(
            "Open regressions",
            "Confirmed by reruns, and not yet accepted, dismissed or recovered from; in the whole lab.",
            "short",
            'sum(max by (virtual) (nxlab_regressions_open{state="confirmed"}))',
            page,
            red_from=1,
        ),
        number(
            "Oldest result", "The age of the least recent series' latest result.", "s", f"max({age})", page
        ),
        number(
            "Series left out",
            "Past a cap, series are not exported to Prometheus. The lab's pages have them all.",
            "short",
            'max(nxlab_metrics_dropped{what="series"})',
            page,
            red_from=1,
        ),
    ]
    speed = [
        trend("Latency", f"The median of each result's launches. {series.EMULATED}", "s", latency),
        trend("NX cycles", f"Of one inference. {series.SYNTHETIC}", "short", cycles),
    ]
    trust = [
        trend("Output error", "The largest error of any checked output, in its own units.", "short", error),
        trend("Age of the result", "A flat latency means nothing while this keeps rising.", "s", age).min(0),
    ]
    latest = listing(
        "Latest results",
        f"A row for each series. {series.EMULATED} {series.SYNTHETIC}",
        series.LABELS,
        [
            Column("Latency", "s", latency),
            Column("p95", "s", each("nxlab_result_latency_p95_seconds")),
            Column("NX cycles", "short", cycles),
            Column("Output error", "short", error),
            Column("Age", "s", age),
        ],
        series.page("__data.fields."),
        series.in_depth("__data.fields."),
    )
    which = ("regression", "state", "metric")
    regressions = listing(
        "Regressions",
        "Those that are open. One that is unconfirmed has not been settled by reruns, and raises no alert.",
        [*which, *series.LABELS],
        [
            Column("Change", "percentunit", f"{each('nxlab_regression_ratio', *which)} - 1"),
            Column(
                "Since", "dateTimeFromNow", f"1000 * {each('nxlab_regression_timestamp_seconds', *which)}"
            ),
        ],
        frame.lab_page("The evidence in nxlab", "/regressions/${__data.fields.regression}"),
        empty="None is open",
    )
    return frame.dashboard(
        "performance",
        "Model performance",
        "The results of suites and published names over time, with regressions marked.",
        since="7d",
        page=page,
        variables=variables,
        rows=[(4, totals), (10, speed), (9, [latest]), (6, [regressions]), (8, trust)],
    ).annotation(series.regression_marks(chosen))
