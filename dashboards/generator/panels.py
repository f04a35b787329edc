"""The kinds of panel that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .frame import PROMETHEUS

Colours = Mapping[str, str]


@dataclass(frozen=True)
class Column:
    title: str
    unit: str
    expression: str


def number(
    title: str,
    description: str,
    unit: str,
    expression: str,
    page: builders.DashboardLink,
    *,
    red_from: float | None = None,
) -> stat.Panel:
    steps = [models.Threshold(color="text" if red_from is None else "green")]
    if red_from is not None:
        steps.append(models.Threshold(red_from, "red"))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .with_target(_query(0, expression).instant())
        .unit(unit)
        .no_value("unknown")
        .reduce_options(_last_value())
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_mode(common.BigValueColorMode.VALUE)
        .thresholds(builders.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .data_links([page])
    )


def graph(
    title: str,
    description: str,
    unit: str,
    lines: Mapping[str, str],
    *links: builders.DashboardLink,
) -> timeseries.Panel:
    """`lines` maps a legend to its expression."""
    legend = (
        options.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
    )
    tooltip = (
        options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING)
    )
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .targets([_query(n, lines[name]).legend_format(name).range() for n, name in enumerate(lines)])
        .unit(unit)
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .line_width(2)
        .line_interpolation(common.LineInterpolation.STEP_AFTER)  # a value holds until the next is measured
        .show_points(common.VisibilityMode.NEVER)
        .legend(legend)
        .tooltip(tooltip)
        .data_links(list(links))
    )


def logarithmic(panel: timeseries.Panel) -> timeseries.Panel:
    """Equal changes in per cent are then equal steps, for small and large workloads alike."""
    return panel.scale_distribution(
        options.ScaleDistributionConfig().type(common.ScaleDistribution.LOG).log(10)
    )


def stacked(panel: timeseries.Panel, colours: Colours | None = None) -> timeseries.Panel:
    for name, colour in (colours or {}).items():
        panel.override_by_name(
            name, [models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})]
        )
    return (
        panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL))
        .fill_opacity(50)
        .line_width(1)
        .min(0)
    )


def bars(
    title: str, description: str, unit: str, legend: str, expression: str, page: builders.DashboardLink
) -> bargauge.Panel:
    return (
        bargauge.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .with_target(_query(0, f"sort_desc({expression})").legend_format(legend).instant())
        .unit(unit)
        .min(0)
        .reduce_options(_last_value())
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("blue"))
        .data_links([page])
    )


def timeline(
    title: str, description: str, legend: str, expression: str, states: Colours, page: builders.DashboardLink
) -> statetimeline.Panel:
    """The expression gives a state's position in `states`."""
    names = {
        str(n): models.ValueMappingResult(text=state, color=states[state], index=n)
        for n, state in enumerate(states)
    }
    return (
        statetimeline.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .with_target(_query(0, expression).legend_format(legend).range())
        .unit("none")
        .mappings([models.ValueMap(names)])
        # Under the default scheme, thresholds would replace the values before they are mapped.
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .show_value(common.VisibilityMode.AUTO)
        .data_links([page])
    )


def listing(
    title: str,
    description: str,
    labels: Sequence[str],
    columns: Sequence[Column],
    *links: builders.DashboardLink,
) -> table.Panel:
    """A row for each combination of `labels`, which are all that the columns' expressions may keep.

    It sets no `noValue`, which Grafana would print in every empty cell and not only in an empty table.
    """
    # Grafana numbers the value fields only when there are several.
    fields = [f"Value #{ascii_uppercase[n]}" for n in range(len(columns))] if len(columns) > 1 else ["Value"]
    organised = {
        "excludeByName": {"Time": True},
        "indexByName": {name: n for n, name in enumerate([*labels, *fields])},
        "renameByName": {field: column.title for field, column in zip(fields, columns, strict=True)},
    }
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .targets(
            [
                _query(n, one.expression).format(PromQueryFormat.TABLE).instant()
                for n, one in enumerate(columns)
            ]
        )
        .with_transformation(models.DataTransformerConfig("merge", options={}))
        .with_transformation(models.DataTransformerConfig("organize", options=organised))
        .override_by_name(labels[0], [models.DynamicConfigValue("links", [one.build() for one in links])])
    )
    for column in columns:
        panel.override_by_name(column.title, [models.DynamicConfigValue("unit", column.unit)])
    return panel


def _query(position: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).ref_id(ascii_uppercase[position]).expr(expression)


def _last_value() -> options.ReduceDataOptions:
    return options.ReduceDataOptions().calcs(["lastNotNull"]).values(False)
