"""How often are verdicts right? A seeded simulation around the shipped statistics; see benchmarks/README.md.

With --noise it replays a file of real launches, and without it each simulated noise. It exits 1 if a target is
missed, unless --json is given. With NXLAB_TEST_DATA it also scores `history --changes` on Perfherder's series.
"""

import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
import verdicts_trials as trials
from verdicts_lab import perfherder
from verdicts_noise import SHAPES, SLOW_NIGHT_SHARE, Noise, recorded
from verdicts_trials import Figures

from nxlab.errors import InputError

SIMULATED = {shape: Noise(shape) for shape in SHAPES} | {
    "nights differ by 1 %": Noise(night_deviation=0.01),
    "heavy-tailed nights": Noise(night_shape="heavy-tailed", night_deviation=0.01),
    "rare slow nights": Noise(slow_nights=SLOW_NIGHT_SHARE / 5),
}
PARTS: dict[str, Callable[[Noise, random.Random, float], Figures]] = {
    "compare": trials.comparisons,
    "nightly": trials.nightlies,
    "spell": trials.spells,
    "steps": trials.steps,
    "fine": trials.fine_steps,
    "hindsight": trials.hindsights,
}
NOISY_DEVIATION = 0.05  # between launches
MISS = " (miss)"


class Row(NamedTuple):
    part: str
    figure: str
    title: str
    at_least: float | None = None
    at_most: float | None = None
    form: str = ".1%"
    is_for_quiet: bool = False  # a noisy phone is held only to `noisy_at_least`
    noisy_at_least: float | None = None

    def under(self, noise: Noise) -> "Row":
        if self.is_for_quiet and noise.deviation > NOISY_DEVIATION:
            return self._replace(at_least=self.noisy_at_least, at_most=None)
        return self

    def shown(self, value: float) -> str:
        return format(value, self.form).replace("%", " %")

    def target(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        return ", ".join(f"{word} {self.shown(bound)}" for word, bound in bounds if bound is not None)

    def cell(self, value: float) -> str:
        met = (self.at_least or 0) <= value and (self.at_most is None or value <= self.at_most)
        return self.shown(value) + ("" if met else MISS)


ROWS = [
    Row(
        "compare", "same", "A model compared with itself is called the same", at_least=0.9, is_for_quiet=True
    ),
    Row("compare", "changed", "It is called changed", at_most=0.01),
    Row("compare", "pairs_for_same", "Median pairs for that", form=".0f"),
    Row("compare", "slower_found", "A 5 % slower model is found by `compare`", at_least=0.95),
    Row("compare", "pairs_for_slower", "Median pairs for that", form=".0f"),
    Row("compare", "minutes_for_same", "Mean device minutes for a model against itself", form=".0f"),
    Row("compare", "minutes_for_slower", "The same for the slower model", form=".0f"),
    Row("nightly", "false_alerts", "False alerts per lab", at_most=2, form=".1f"),
    Row("nightly", "false_alerts_slow_nights", "The same, with slow nights", at_most=2, form=".1f"),
    Row("nightly", "false_alerts_spells", "The same, with slow nights in spells", at_most=1, form=".1f"),
    Row("nightly", "incidents_spells", "Slow phones' own incidents in that lab", form=".1f"),
    Row("nightly", "rerun", "Series-nights rerun", at_most=0.1, is_for_quiet=True),
    Row("nightly", "rerun_slow_nights", "The same, with slow nights"),
    Row("nightly", "launches_per_rerun", "Launches per rerun", form=".0f"),
    Row("nightly", "rerun_minutes", "Device minutes of reruns, per lab and night", form=".0f"),
    Row("nightly", "interleaving", "Series that interleave all new artifacts"),
    Row("nightly", "least_change", "The least change that a series says it sees, median"),
    Row(
        "spell",
        "alerts",
        "Alerts for a phone that is slow for five nights, median",
        at_least=1,
        at_most=1,
        form=".0f",
    ),
    Row("spell", "mean_alerts", "Their mean", form=".1f"),
    Row("spell", "closed", "It is one incident on the phone, closed when it recovers", at_least=0.9),
    Row("spell", "slower_model", "A 5 % slower model during that spell, on its first night"),
    Row(
        "steps",
        "slower_model",
        "A 5 % slower model, on its first night",
        at_least=0.95,
        is_for_quiet=True,
        noisy_at_least=0.9,
    ),
    Row("steps", "slower_phone", "A phone 8 % slower, within 5 nights", at_least=0.9, is_for_quiet=True),
    Row("fine", "found", "A 1 % slower model, interleaved", at_least=0.95),
    Row("fine", "false_alarms", "False alarms at that", at_most=0.001, form=".2%"),
    Row("hindsight", "found", "`history --changes` finds a 3 % step", at_least=0.9, is_for_quiet=True),
    Row("hindsight", "precision", "Its precision", at_least=0.9, is_for_quiet=True),
]


def table(columns: dict[str, dict[str, Figures]], parts: tuple[str, ...], noise: Noise) -> Iterator[str]:
    yield f"| | Target | {' | '.join(columns)} |"
    yield "|---" * (2 + len(columns)) + "|"
    for row in (one.under(noise) for one in ROWS):
        if row.part in parts:
            cells = [row.cell(figures[row.part][row.figure]) for figures in columns.values()]
            yield f"| {row.title} | {row.target()} | {' | '.join(cells)} |"


def on_perfherder() -> Figures | None:
    folder = Path(os.environ.get("NXLAB_TEST_DATA", ""), "perfherder")
    if not folder.is_dir():
        return None
    return dict(zip(("labels", "found", "reports"), perfherder(folder), strict=True))


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--noise",
    "file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help='Real launches, as {"sessions": {"NAME": [time, ...]}}.',
)
@click.option("--size", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies the trials.")
@click.option("--seed", default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(parts: tuple[str, ...], file: Path | None, size: float, seed: int, as_json: bool) -> None:
    try:
        noises = {file.name: recorded(file)} if file else SIMULATED
    except InputError as error:
        raise click.BadParameter(str(error), param_hint="--noise") from error
    parts = parts or tuple(PARTS)
    columns = {
        name: {part: PARTS[part](noise, random.Random(f"{seed} {part}"), size) for part in parts}
        for name, noise in noises.items()
    }
    firefox = on_perfherder() if "hindsight" in parts else None
    if as_json:
        click.echo(json.dumps({**(columns[file.name] if file else columns), "perfherder": firefox}, indent=2))
        return
    lines = list(table(columns, parts, next(iter(noises.values()))))
    if firefox:
        lines.append(
            "\nPerfherder: {found} of {labels} labels found, in {reports} reports.".format(**firefox)
        )
    click.echo("\n".join(lines))
    sys.exit(any(MISS in line for line in lines))


if __name__ == "__main__":
    main()
