"""Works out where things go in the pages' charts and listings, which the templates then draw."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nxlab.documents.jobs import Measurement
from nxlab.documents.results import IN_DECIBELS, LOWER_IS_BETTER
from nxlab.documents.sweeps import SweepResult
from nxlab.report import layer_wording, sweep_table, wording

Sources = Mapping[str, list[str]]  # each file's lines

_TICKS = 5
_MAX_PLOTS = 4
_CONTEXT_LINES = 2
_MAX_LINE_CHARS = 300


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    decimals: int

    @classmethod
    def over(cls, values: Sequence[float]) -> "Axis":
        """Puts round ticks around the values, which may all be equal."""
        low, high = min(values), max(values)
        # At least 2 % wide, so that noise in the last digit does not look like a change.
        margin = max((high - low) * 0.08, max(abs(low), abs(high)) * 0.01) or 1.0
        rough = (high - low + 2 * margin) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        first, last = math.floor((low - margin) / step), math.ceil((high + margin) / step)
        first = max(first, 0) if low >= 0 else first
        ticks = [n * step for n in range(first, last + 1)]
        return cls(ticks[0], ticks[-1], ticks, max(0, -math.floor(math.log10(step))))

    def at(self, value: float) -> float:
        """Gives a value's place in percent of the axis."""
        return round(100 * (value - self.low) / (self.high - self.low), 3)

    def label(self, tick: float) -> str:
        return f"{tick:,.{self.decimals}f}"


def course(values: Sequence[float], width: int, height: int) -> str:
    """Gives the points of a small line. It spans at least a fifth of the level, so that noise looks flat."""
    middle = (min(values) + max(values)) / 2
    span = max(max(values) - min(values), middle / 5) or 1.0
    step = width / max(len(values) - 1, 1)
    return " ".join(
        f"{n * step:.1f},{height * (0.5 - (one - middle) / span):.1f}" for n, one in enumerate(values)
    )


@dataclass(frozen=True)
class Share:
    name: str
    cycles: float
    percent: float


def counter_shares(counters: dict[str, float], total: float, suffix: str, most: int = 10) -> list[Share]:
    """Lists the largest counters of one kind. Units work at once, so the shares do not add up to 100."""
    named = {name.removesuffix("_cycles"): value for name, value in counters.items()}
    chosen = [(value, name) for name, value in named.items() if name.endswith(suffix) and name != "nx_active"]
    return [
        Share(name.removesuffix(suffix), value, 100 * value / total)
        for value, name in sorted(chosen, reverse=True)[:most]
        if value
    ]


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


def trade_offs(group: Sequence[SweepResult]) -> list[Plot]:
    """Plots each score of a sweep's variants against their latency."""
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


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    cycles: float | None
    advised: bool
    after_gap: bool


def annotated(sources: Sources, result: Measurement) -> dict[str, list[Line]]:
    """Gives, for each file, the lines that have cycles and a few around them."""
    spent: dict[str, Counter[int]] = {name: Counter() for name in sources}
    for row in layer_wording.rows(result["cycles"]) if result["cycles"] else ():
        if row["file"] in spent and row["line"]:
            spent[row["file"]][row["line"]] += round(row["cycles"])
    advised = {one["source"] for one in result["advice"]}
    files = {}
    for name, lines in sources.items():
        near = {
            number + step for number in spent[name] for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        }
        shown = sorted(near.intersection(range(1, len(lines) + 1)))
        files[name] = [
            Line(
                number,
                lines[number - 1][:_MAX_LINE_CHARS],
                spent[name].get(number),
                f"{name}:{number}" in advised,
                number != shown[0] and number - 1 not in near,
            )
            for number in shown
        ]
    return {name: lines for name, lines in files.items() if lines}
