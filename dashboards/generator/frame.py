"""What surrounds the panels: the dashboard itself, its variables and its links."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import bargauge, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="nxlab-prometheus")
_COLUMNS = 24


Panel = bargauge.Panel | stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel


def dashboard(
    name: str,
    title: str,
    description: str,
    *,
    since: str,
    page: builders.DashboardLink,
    variables: Sequence[builders.QueryVariable],
    rows: Sequence[tuple[int, Sequence[Panel]]],
) -> builders.Dashboard:
    """Each of `rows` is a height and the panels that share the width."""
    others = (
        builders.DashboardLink("nxlab")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags(["nxlab"])
        .as_dropdown(True)
    )
    # Not label_values, which would offer every address that the lab had in the time range.
    lab = _query_variable("lab", "query_result(topk(1, nxlab_info))").regex('/url="([^"]*)"/')
    board = (
        builders.Dashboard(title)
        .uid(f"nxlab-{name}")
        .description(description)
        .tags(["nxlab"])
        .readonly()
        .time(f"now-{since}", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .links([others, page])
        .variables([*variables, lab.hide(models.VariableHide.HIDE_VARIABLE)])
    )
    number = 0
    for height, panels in rows:
        for panel in panels:
            number += 1
            board.with_panel(panel.id(number).span(_COLUMNS // len(panels)).height(height))
    return board


def link(title: str, url: str) -> builders.DashboardLink:
    return builders.DashboardLink(title).type(models.DashboardLinkType.LINK).icon("external link").url(url)


def lab_page(title: str, path: str) -> builders.DashboardLink:
    return link(title, "${lab:raw}" + path).target_blank(True)


def any_of(label: str, title: str, selector: str) -> builders.QueryVariable:
    """A variable for `label=~"$label"`."""
    everything = models.VariableOption(text="All", value="$__all")
    return one_of(label, title, selector).multi(True).include_all(True).all_value(".*").current(everything)


def one_of(label: str, title: str, selector: str) -> builders.QueryVariable:
    """A variable for `label="$label"`."""
    return (
        _query_variable(label, f"label_values({selector}, {label})")
        .label(title)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def _query_variable(name: str, query: str) -> builders.QueryVariable:
    return (
        builders.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
