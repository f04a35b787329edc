"""One model in depth."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import frame, series
from .panels import bars, graph, number

_CHOICES = {
    "suite": "Suite",
    "workload": "Workload",
    "device_model": "Phone model",
    "kind": "Kind",
    "variant": "Variant",
}
# Each breakdown of the cycles: its label, metric, title and meaning.
_BREAKDOWNS = [
    ("layer", "nxlab_result_layer_cycles", "Costliest layers", "Cycles of each chain of fused operators."),
    ("cause", "nxlab_result_stall_cycles", "Stalls", "Cycles lost, by cause. Stalls can overlap."),
    ("unit", "nxlab_result_active_cycles", "Activity", "Cycles for which each unit worked; nx is the whole."),
]


def build() -> Dashboard:
    variables, chosen = series.variables(_CHOICES, frame.one_of, "=")
    page = series.page()

    def value(metric: str) -> str:
        return f"max({metric}{{{chosen}}})"

    median, p95 = value("nxlab_result_latency_seconds"), value("nxlab_result_latency_p95_seconds")
    cycles = value("nxlab_result_cycles")
    totals = [
        number("Latency ($kind)", f"The median of the launches. {series.EMULATED}", "s", median, page),
        number("p95 ($kind)", f"Of all timed iterations. {series.EMULATED}", "s", p95, page),
        number("NX cycles ($kind)", f"Of one inference. {series.SYNTHETIC}", "short", cycles, page),
        number(
            "Output right",
            "Whether every output was within its tolerance when it last ran; unknown if any has no expected value.",
            "bool_yes_no",
            value("nxlab_result_output_passed"),
            page,
        ),
        number(
            "Output error",
            "The largest error of any checked output, in its own units.",
            "short",
            value("nxlab_result_output_max_error"),
            page,
        ),
        number("Age", "Of the result shown here.", "s", f"time() - {value(series.MEASURED)}", page),
    ]
    trends = [
        graph("Latency over time ($kind)", series.EMULATED, "s", {"median": median, "p95": p95}, page),
        graph("NX cycles over time ($kind)", series.SYNTHETIC, "short", {"cycles": cycles}, page),
    ]
    change = graph(
        "Against baseline ($kind)",
        series.CHANGE,
        "percentunit",
        {"{{metric}}": f"max by (metric) (nxlab_result_baseline_ratio{{{chosen}}}) - 1"},
        page,
    )
    rows: list[tuple[int, list[frame.Panel]]] = [(4, [*totals]), (9, [change, *trends])]
    memory = {name: value(f"nxlab_result_{name}_memory_bytes") for name in ("session", "peak")}
    elsewhere = chosen.replace(', variant="$variant"', "")
    rows.append(
        (
            9,
            [
                graph(
                    "Memory over time ($kind)",
                    f"Session: {series.SESSION} Peak: {series.PEAK}",
                    "bytes",
                    memory,
                    page,
                ).min(0),
                bars(
                    "Latency by backend ($kind)",
                    f"This workload on this phone model; of several variants, the slowest. {series.EMULATED}",
                    "s",
                    "{{backend}}",
                    f"max by (backend) (nxlab_result_latency_seconds{{{elsewhere}}})",
                    page,
                ),
            ],
        )
    )
    for label, metric, title, meaning in _BREAKDOWNS:
        legend, expression = "{{" + label + "}}", f"max by ({label}) ({metric}{{{chosen}}})"
        description = f"{meaning} {series.SYNTHETIC}"
        now = bars(f"{title} ($kind)", description, "short", legend, expression, page)
        over_time = graph(f"{title} over time ($kind)", description, "short", {legend: expression}, page)
        rows.append((9, [now, over_time]))
    return frame.dashboard(
        "model",
        "One model in depth",
        "Where one workload's cycles go on one phone model.",
        since="30d",
        page=page,
        variables=variables,
        rows=rows,
    ).annotation(series.regression_marks(chosen))
