"""How often are verdicts right? A seeded simulation; prints the tables of benchmarks/README.md.

    python benchmarks/verdicts.py [compare] [flat] [steps] [bounds] [perfherder]

Exits 1 if a target is missed. `perfherder` needs NXLAB_TEST_DATA.
"""

import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import click
from verdicts_bound import best_first_night
from verdicts_lab import SHAPES, Series, compare, lab_night, noise, perfherder

from nxlab.stats.sequential import RUNNER_BLOCK

COMPARE_TRIALS = 2000
FLAT_LABS = 5
STEP_TRIALS = 300
SERIES = NIGHTS = 100
HISTORY_NIGHTS = 30
LATER_NIGHTS = 7
BOUND_LAUNCHES = (60, 240)
# A cause, and how many of a lab's series had a new model every night before it.
STEPS = [("model", 0), ("model", SERIES), ("firmware", 0), ("phone", 0)]
# A name, a shape of launch noise, and what a phone's whole nights differ by.
NIGHTLY_NOISES = [(shape, shape, 0.0) for shape in SHAPES] + [
    ("gaussian, nights differ by 1 %", "gaussian", 0.01)
]

Row = list[str]
MISS = "(miss)"


def percent(share: float, at_least: float = 0.0, at_most: float = 1.0) -> str:
    return checked(f"{100 * share:.1f} %", at_least <= share <= at_most)


def checked(text: str, met: bool) -> str:
    return text if met else f"{text} {MISS}"


def compare_rows(seed: int) -> Iterator[Row]:
    deviations = (0.005, 0.01, 0.02, 0.05)
    yield [
        "Noise",
        *(f"Changed at {100 * d:g} %" for d in deviations),
        "Same at 2 %",
        "5 % found",
        "Median pairs",
    ]
    for shape, block in [*((shape, 1) for shape in SHAPES), ("drifting", RUNNER_BLOCK)]:

        def trials(
            ratio: float, deviation: float, shape: str = shape, block: int = block
        ) -> list[tuple[str, int]]:
            rng = random.Random(f"{seed} {shape} {block} {ratio} {deviation}")
            results = (
                compare(ratio, noise(shape, deviation, rng), rng, block) for _ in range(COMPARE_TRIALS)
            )
            return [(judgement.verdict, pairs) for judgement, pairs in results]

        itself = {deviation: [verdict for verdict, _ in trials(1, deviation)] for deviation in deviations}
        slower = trials(1.05, 0.02)
        pairs = median(pairs for _, pairs in slower)
        yield [
            shape if block == 1 else f"{shape}, two runners",
            *(
                percent(fmean(v in ("regressed", "improved") for v in itself[d]), at_most=0.01)
                for d in deviations
            ),
            percent(fmean(verdict == "same" for verdict in itself[0.02]), at_least=0.8),
            percent(fmean(verdict == "regressed" for verdict, _ in slower), at_least=0.95),
            checked(f"{pairs:g}", pairs <= 10),
        ]


def flat_series(
    count: int, nights: int, rng: random.Random, shape: str, night_deviation: float, new_models: int
) -> Iterator[Series]:
    """Series after `nights` without a change, in labs of SERIES.

    `new_models` of each lab get a new model of the same speed every night, so that both tests can err.
    """
    for _ in range(count // SERIES):
        lab = [
            Series(rng, shape, night_deviation=night_deviation, series_count=SERIES) for _ in range(SERIES)
        ]
        for night in range(nights):
            for series in lab[:new_models]:
                series.provenance = replace(series.provenance, model=str(night))
            lab_night(lab)
        yield from lab


def flat_rows(seed: int) -> Iterator[Row]:
    yield ["Noise", "False alerts per lab", "Series-nights rerun", "Launches per rerun", "Left unconfirmed"]
    for name, shape, night_deviation in NIGHTLY_NOISES:
        rng = random.Random(f"{seed} flat {name}")
        alerts = reruns = launches = left = 0
        for series in flat_series(
            FLAT_LABS * SERIES, NIGHTS, rng, shape, night_deviation, new_models=SERIES // 2
        ):
            alerts += len(series.alerts)
            reruns += series.nights_rerun
            launches += series.launches_rerun
            left += series.unconfirmed is not None
        yield [
            name,
            checked(f"{alerts / FLAT_LABS:.1f}", alerts <= FLAT_LABS),
            percent(reruns / (FLAT_LABS * SERIES * NIGHTS), at_most=0.05),
            f"{launches / reruns:.0f}",
            f"{left / FLAT_LABS:.1f}",
        ]


def step_rows(seed: int) -> Iterator[Row]:
    yield [
        "Noise",
        "Model",
        "Model, new nightly",
        "Firmware",
        "One phone",
        f"Any, within {LATER_NIGHTS} nights",
        "Right cause",
    ]
    for name, shape, night_deviation in NIGHTLY_NOISES:
        rng = random.Random(f"{seed} step {name}")
        row, right = [name], []
        for cause, new_models in STEPS:
            confirmed = 0
            for series in flat_series(STEP_TRIALS, HISTORY_NIGHTS, rng, shape, night_deviation, new_models):
                slow_down(series, cause)
                series.alerts.clear()
                for night in range(LATER_NIGHTS):
                    series.night("one")
                    if series.alerts:
                        confirmed += night == 0
                        right.append(series.alerts[0].causes == (cause,))
                        break
            row.append(percent(confirmed / STEP_TRIALS, at_least=0.9))
        yield [*row, percent(len(right) / (len(STEPS) * STEP_TRIALS)), percent(fmean(right))]


def slow_down(series: Series, cause: str) -> None:
    if cause == "model":
        series.cost *= 1.05
        series.provenance = replace(series.provenance, model="heavier")
    elif cause == "firmware":
        series.phones = {phone: 1.05 * slowness for phone, slowness in series.phones.items()}
        series.provenance = replace(series.provenance, firmware="update")
    else:
        series.phones["one"] *= 1.05


def bound_rows(_seed: int) -> Iterator[Row]:
    yield ["Noise", *(f"With {launches} launches" for launches in BOUND_LAUNCHES)]
    for name, shape, night_deviation in NIGHTLY_NOISES:
        if shape in ("gaussian", "drifting"):  # the bound is for Gaussian noise
            yield [name, *(percent(best_first_night(shape, night_deviation, n)) for n in BOUND_LAUNCHES)]


def perfherder_rows(_seed: int) -> Iterator[Row]:
    folder = os.environ.get("NXLAB_TEST_DATA")
    if not folder:
        raise click.UsageError("Set NXLAB_TEST_DATA to the folder that holds perfherder/.")
    labels, found, reports = perfherder(Path(folder) / "perfherder")
    yield ["Labels", "Found (in-sample)", "Reports"]
    yield [str(labels), checked(str(found), found >= 11), checked(str(reports), reports <= 20)]


TABLES: dict[str, Callable[[int], Iterator[Row]]] = {
    "compare": compare_rows,
    "flat": flat_rows,
    "steps": step_rows,
    "bounds": bound_rows,
    "perfherder": perfherder_rows,
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--seed", default=1, show_default=True)
def main(tables: tuple[str, ...], seed: int) -> None:
    missed = False
    for table in tables or TABLES:
        click.echo(f"\n{table}\n")
        for index, row in enumerate(TABLES[table](seed)):
            click.echo(f"| {' | '.join(row)} |")
            if index == 0:
                click.echo("|---" * len(row) + "|")
            missed |= any(MISS in cell for cell in row)
    sys.exit(missed)


if __name__ == "__main__":
    main()
