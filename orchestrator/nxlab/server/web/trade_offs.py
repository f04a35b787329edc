"""Where a sweep's variants go on its plot of quality against latency."""

from collections.abc import Sequence
from dataclasses import dataclass

from nxlab.documents.results import IN_DECIBELS, LOWER_IS_BETTER
from nxlab.documents.sweeps import SweepResult
from nxlab.report import sweep_table, wording
from nxlab.server.web.charts import Axis

_MAX_PLOTS = 4


@dataclass(frozen=True)
class Dot:
    number: int  # its row in the table
    x: float  # in percent, from the left and from the top
    y: float
    best: bool
    passed: bool
    title: str


@dataclass(frozen=True)
class Plot:
    score: str
    hint: str
    across: Axis
    up: Axis
    dots: list[Dot]
    front: list[Dot]  # from the fastest on, each that is better in this score than all before it
    absent: list[int]  # the rows that lack this score


def plots(group: Sequence[SweepResult]) -> list[Plot]:
    return [_plot(group, key) for key in sweep_table.judged_scores(group)[:_MAX_PLOTS]]


def _plot(group: Sequence[SweepResult], key: str) -> Plot:
    name = sweep_table.score_name(key)
    points = sorted(
        (one["latency_ms"] or 0.0, one["scores"][key], number)
        for number, one in enumerate(group, 1)
        if key in one["scores"]
    )
    across, up = Axis.over([point[0] for point in points]), Axis.over([point[1] for point in points])
    sign, reached = -1 if name in LOWER_IS_BETTER else 1, -float("inf")
    dots, front = [], []
    for latency, score, number in points:
        result = group[number - 1]
        figures = f"{wording.ms(latency)}, {wording.score_number(name, score)}"
        title = f"{sweep_table.variant_name(result['variant'])}: {figures}"
        passed = result["state"] == "passed"
        dots.append(
            Dot(number, across.at(latency), round(100 - up.at(score), 3), result["best"], passed, title)
        )
        if passed and sign * score > reached:
            reached = sign * score
            front.append(dots[-1])
    hint = f"{'dB; ' if name in IN_DECIBELS else ''}{'higher' if sign > 0 else 'lower'} is better"
    absent = [number for number, one in enumerate(group, 1) if key not in one["scores"]]
    return Plot(key, hint, across, up, dots, front, absent)
