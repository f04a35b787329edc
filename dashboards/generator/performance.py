"""Model performance over time."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.timeseries import Panel

from . import frame, series
from .panels import Column, bars, graph, listing, logarithmic, number, timeline

_FILTERS = {
    "suite": "Suite",
    "workload": "Workload",
    "backend": "Backend",
    "device_model": "Phone model",
    "kind": "Kind",
}
_CELL = ("cell", "device_model", "kind", "suite", "workload")


def build() -> Dashboard:
    variables, chosen = series.variables(
        _FILTERS, frame.any_of, "=~", f"{series.MEASURED}|nxlab_cell_outcome"
    )
    page = frame.lab_page("All series in nxlab", "/series")

    def each(metric: str, *more: str) -> str:
        return f"max by ({', '.join([*more, *series.LABELS])}) ({metric}{{{chosen}}})"

    def trend(title: str, description: str, unit: str, expression: str) -> Panel:
        links = series.page("__field.labels."), series.in_depth("__field.labels.")
        return graph(title, description, unit, {series.LEGEND: series.named(expression)}, *links)

    def change(metric: str) -> str:
        return f'max by ({", ".join(series.LABELS)}) (nxlab_result_baseline_ratio{{{chosen}, metric="{metric}"}}) - 1'

    def cells(outcomes: str) -> str:
        return f'max by ({", ".join(_CELL)}) (nxlab_cell_outcome{{{chosen}, outcome=~"{outcomes}"}})'

    latency, cycles = each("nxlab_result_latency_seconds"), each("nxlab_result_cycles")
    error, age = each("nxlab_result_output_max_error"), f"time() - {each(series.MEASURED)}"
    totals = [
        number(
            "Open incidents",
            "One cause each, such as a slow phone, that has moved several series; in the whole lab.",
            "short",
            "sum(max by (virtual) (nxlab_incidents_open))",
            frame.lab_page("Today in nxlab", "/"),
            red_from=1,
        ),
        number(
            "Open regressions",
            "Confirmed by reruns, and not yet accepted, dismissed or recovered from; in the whole lab.",
            "short",
            'sum(max by (virtual) (nxlab_regressions_open{state="confirmed"}))',
            page,
            red_from=1,
        ),
        number(
            "Cells failing",
            "Wrong output, a failure or a broken budget on their suite's last night.",
            "short",
            f"count({cells(series.FAILURES)}) or 0 * count({cells('.+')})",
            page,
            red_from=1,
        ),
        number(
            "Cells not run",
            "They gave no result on their suite's last night, so their lines show an older one.",
            "short",
            f"count({cells('not-run|cancelled')}) or 0 * count({cells('.+')})",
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
    outcomes = timeline(
        "Last outcome",
        "What its suite's last night made of each cell. Only a run that passed gives a result for the other panels.",
        "{{cell}} on {{device_model}} ({{kind}})",
        f"max by ({', '.join(_CELL)}) ("
        + " or ".join(
            f'{n} * nxlab_cell_outcome{{{chosen}, outcome="{one}"}}' for n, one in enumerate(series.OUTCOMES)
        )
        + ")",
        series.OUTCOMES,
        series.page("__field.labels."),
    )
    changes = [
        trend(
            "Latency against baseline", f"{series.CHANGE} {series.EMULATED}", "percentunit", change("latency")
        ),
        trend(
            "NX cycles against baseline",
            f"{series.CHANGE} {series.SYNTHETIC}",
            "percentunit",
            change("cycles"),
        ),
    ]
    # Without a floor to the axis, noise of a tenth of a per cent would fill the panel.
    changes = [panel.axis_soft_min(-0.05).axis_soft_max(0.05) for panel in changes]
    speed = [
        logarithmic(
            trend("Latency", f"The median of each result's launches. {series.EMULATED}", "s", latency)
        ),
        logarithmic(trend("NX cycles", f"Of one inference. {series.SYNTHETIC}", "short", cycles)),
    ]
    session, peak = each("nxlab_result_session_memory_bytes"), each("nxlab_result_peak_memory_bytes")
    memory = [
        trend("Session memory", series.SESSION, "bytes", session).min(0),
        trend("Peak memory", series.PEAK, "bytes", peak).min(0),
    ]
    backends = [
        bars(
            "Latency by backend",
            f"Each workload's latest result on each backend; of several variants, the slowest. {series.EMULATED}",
            "s",
            "{{workload}} on {{device_model}} ({{kind}}): {{backend}}",
            f"max by (workload, device_model, kind, backend) (nxlab_result_latency_seconds{{{chosen}}})",
            page,
        )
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
            Column("Least visible change", "percentunit", each("nxlab_result_least_change_ratio")),
            Column("Change", "percentunit", change("latency")),
            Column("p95", "s", each("nxlab_result_latency_p95_seconds")),
            Column("NX cycles", "short", cycles),
            Column("Session memory", "bytes", session),
            Column("Peak memory", "bytes", peak),
            Column("Output right", "bool_yes_no", each("nxlab_result_output_passed")),
            Column("Output error", "short", error),
            Column("Age", "s", age),
        ],
        series.page("__data.fields."),
        series.in_depth("__data.fields."),
    )

    def scores(title: str, description: str, unit: str, names: str) -> Panel:
        kept = ", ".join(["score", "output", "against", *series.LABELS])
        legend = (
            "{{workload}} on {{device_model}} ({{kind}}): {{score}} of output {{output}} against {{against}}"
        )
        expression = f"max by ({kept}) (nxlab_result_score{{{chosen}, {names}}})"
        return graph(title, description, unit, {legend: expression}, series.page("__field.labels."))

    quality = [
        scores("Quality scores", "Higher is better, except for flip.", "short", 'score!~"t?psnr"'),
        scores("PSNR", "In decibels; higher is better.", "short", 'score=~"t?psnr"'),
    ]
    which = ("regression", "state", "metric")
    regressions = listing(
        "Regressions",
        "Those that are open. One that is unconfirmed has not been settled by reruns, and raises no alert.",
        [*which, *series.LABELS],
        [
            Column("Change", "percentunit", f"{each('nxlab_regression_ratio', *which)} - 1"),
            Column("Score change", "short", each("nxlab_regression_score_change", *which)),
            Column(
                "Since", "dateTimeFromNow", f"1000 * {each('nxlab_regression_timestamp_seconds', *which)}"
            ),
        ],
        frame.lab_page("The evidence in nxlab", "/regressions/${__data.fields.regression}"),
    )
    causes = ("incident", "cause", "device", "virtual")

    def of_incidents(metric: str) -> str:
        return f"max by ({', '.join(causes)}) ({metric})"

    incidents = listing(
        "Incidents",
        "Those that are open, in the whole lab. Each is one cause that has moved several series.",
        causes,
        [
            Column("Series", "short", of_incidents("nxlab_incident_series")),
            Column("Change", "percentunit", f"{of_incidents('nxlab_incident_ratio')} - 1"),
            Column("Since", "dateTimeFromNow", f"1000 * {of_incidents('nxlab_incident_timestamp_seconds')}"),
        ],
        frame.lab_page("The incident in nxlab", "/incidents/${__data.fields.incident}"),
    )
    return (
        frame.dashboard(
            "performance",
            "Model performance",
            "The results of suites and published names over time, with regressions marked.",
            since="30d",
            page=page,
            variables=variables,
            rows=[
                (4, totals),
                (10, changes),
                (8, [outcomes]),
                (6, [incidents]),
                (6, [regressions]),
                (10, speed),
                (10, backends),
                (8, memory),
                (9, [latest]),
                (8, quality),
                (8, trust),
            ],
        )
        .annotation(series.regression_marks(chosen))
        .annotation(series.incident_marks())
    )
