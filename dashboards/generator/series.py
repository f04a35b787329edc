"""What the two dashboards of results share."""

from collections.abc import Callable, Mapping

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, DashboardLink, QueryVariable

from . import frame

LABELS = ("workload", "variant", "device_model", "kind", "suite")
MEASURED = "nxlab_result_timestamp_seconds"
OUTCOMES = {
    "passed": "green",
    "cancelled": "gray",
    "not-run": "yellow",
    "over-budget": "orange",
    "failed": "red",
    "wrong-output": "dark-red",
}
FAILURES = "wrong-output|failed|over-budget"
CHANGE = (
    "The latest result against the median of the level's earlier ones or, while a regression is open, of those "
    "before it. Above zero is slower."
)
LEGEND = "{{line}} on {{device_model}} ({{kind}})"
EMULATED = "Where kind is virtual or host, times are emulation times and say nothing of a phone."
SESSION = "What the graph asks of the driver for its work."
PEAK = "The most that the runner's process held. A virtual device's is not a phone's."
SYNTHETIC = "Where kind is virtual, counters are synthetic."


def variables(
    titles: Mapping[str, str],
    make: Callable[[str, str, str], QueryVariable],
    operator: str,
    source: str = MEASURED,
) -> tuple[list[QueryVariable], str]:
    """Variables that each offer only what the earlier ones leave, and the matchers of them all."""
    made: list[QueryVariable] = []
    matchers: list[str] = []
    for label, title in titles.items():
        selector = ", ".join([f'__name__=~"{source}"', *matchers])
        made.append(make(label, title, f"{{{selector}}}"))
        matchers.append(f'{label}{operator}"${label}"')
    return made, ", ".join(matchers)


def named(expression: str) -> str:
    """Adds the label `line`, for legends: the workload, its first input's shape, precision and any backend."""
    for label, pattern in (
        ("shape", "([0-9x]*).*"),
        ("precision", ".*precision=([a-z0-9]+).*"),
        ("on", ".*backend=([a-z+]+).*"),
    ):
        expression = f'label_replace({expression}, "{label}", "${{1}}", "variant", "{pattern}")'
    return f'label_join({expression}, "line", " ", "workload", "shape", "precision", "on")'


def page(source: str = "") -> DashboardLink:
    """`source` is where Grafana finds the labels: a field's, a table row's or, by default, the variables."""
    query = "&".join(
        f"{name}=${{{source}{name}:percentencode}}" for name in ("suite", "workload", "device_model")
    )
    return frame.lab_page("This series in nxlab", f"/series?{query}")


def in_depth(source: str) -> DashboardLink:
    query = "&".join(f"var-{name}=${{{source}{name}:percentencode}}" for name in LABELS)
    return frame.link("This model in depth", f"/d/nxlab-model?{query}&${{__url_time_range}}")


def regression_marks(chosen: str) -> AnnotationQuery:
    started = f'nxlab_regression_timestamp_seconds{{{chosen}, state="confirmed"}}'
    return (
        AnnotationQuery()
        .name("Regressions")
        .datasource(frame.PROMETHEUS)
        .enable(True)
        .icon_color("red")
        # The window finds one that was open for less than a step. Grafana wants milliseconds.
        .expr(
            f"1000 * max by (regression, metric, {', '.join(LABELS)}) (last_over_time({started}[$__interval]))"
        )
        .step("5m")
        .use_value_for_time(True)
        .title_format("Regression {{regression}}: {{metric}}")
        .text_format("{{workload}} on {{device_model}} ({{kind}})")
        .tag_keys("suite")
    )


def incident_marks() -> AnnotationQuery:
    return (
        AnnotationQuery()
        .name("Incidents")
        .datasource(frame.PROMETHEUS)
        .enable(True)
        .icon_color("orange")
        .expr(
            "1000 * max by (incident, cause, device) (last_over_time(nxlab_incident_timestamp_seconds[$__interval]))"
        )
        .step("5m")
        .use_value_for_time(True)
        .title_format("Incident {{incident}}: {{cause}}")
        .text_format("on {{device}}")
    )
