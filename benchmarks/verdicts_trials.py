"""The situations whose verdicts are counted. Each takes a noise, and a size of 1 for the full number of trials."""

import math
import random
from dataclasses import replace
from statistics import fmean, median

from verdicts_lab import LABEL_TOLERANCE_POINTS, NIGHTLY_LAUNCHES, Series, compare
from verdicts_noise import SLOW_NIGHT, SLOW_NIGHT_SHARE, Noise

from nxlab.stats import hindsight
from nxlab.stats.baseline import reading_of
from nxlab.stats.detect import Point, Rules

Figures = dict[str, float]

COMPARISONS = 1000
SERIES = NIGHTS = 100
LABS = 2
STEPS = 500
HISTORY_NIGHTS = 30
PATIENCE_NIGHTS = 5


def _times(count: int, size: float) -> range:
    return range(max(1, round(count * size)))


def comparisons(noise: Noise, rng: random.Random, size: float) -> Figures:
    itself = [compare(1, noise.night(rng), rng) for _ in _times(COMPARISONS, size)]
    slower = [compare(1.05, noise.night(rng), rng) for _ in _times(COMPARISONS, size)]
    return {
        "changed": fmean(one.verdict in ("regressed", "improved") for one, _ in itself),
        "same": fmean(one.verdict == "same" for one, _ in itself),
        "pairs_for_same": median(pairs for _, pairs in itself),
        "slower_found": fmean(one.verdict == "regressed" for one, _ in slower),
        "pairs_for_slower": median(pairs for _, pairs in slower),
    }


def _flat(noise: Noise, rng: random.Random, nights: int, *, new_models: bool) -> Series:
    """With `new_models` it gets one of the same speed every night, so that both tests can err."""
    series = Series(rng, noise)
    for _ in range(nights):
        if new_models:
            series.new_model()
        series.night()
    return series


def nightlies(noise: Noise, rng: random.Random, size: float) -> Figures:
    def labs(noise: Noise) -> list[Series]:
        return [_flat(noise, rng, NIGHTS, new_models=bool(n % 2)) for n in _times(LABS * SERIES, size)]

    usual, slow = labs(noise), labs(replace(noise, slow_nights=SLOW_NIGHT_SHARE))
    reruns = sum(one.nights_rerun for one in usual)
    return {
        "false_alerts": SERIES * fmean(len(one.alerts) for one in usual),
        "false_alerts_slow_nights": SERIES * fmean(len(one.alerts) for one in slow),
        "rerun": reruns / len(usual) / NIGHTS,
        "rerun_slow_nights": fmean(one.nights_rerun for one in slow) / NIGHTS,
        "launches_per_rerun": sum(one.launches_rerun for one in usual) / max(reruns, 1),
    }


def steps(noise: Noise, rng: random.Random, size: float) -> Figures:
    """The slower model follows a new one every night, so it is not tested merely for being rare."""
    model, phone = [], []
    for _ in _times(STEPS, size):
        series = _flat(noise, rng, HISTORY_NIGHTS, new_models=True)
        series.new_model(1.05)
        decision = series.night()
        model.append(decision is not None and decision.causes == ("model",) and decision.suspect.ratio > 1)

        series = _flat(noise, rng, HISTORY_NIGHTS, new_models=False)
        series.phones["one"] *= SLOW_NIGHT
        for night in range(PATIENCE_NIGHTS):
            series.night(None if night else "one")
        phone.append([alert.causes for alert in series.alerts] == [("phone",)])
    return {"slower_model": fmean(model), "slower_phone": fmean(phone)}


def fine_steps(noise: Noise, rng: random.Random, size: float) -> Figures:
    """Noise of 1 % and a least effect of 0.5 %, in a suite that interleaves."""
    noise, rules = replace(noise, deviation=0.01), Rules(min_effect=0.005, interleave=True)

    def alerted(slowdown: float) -> list[str]:
        series = Series(rng, noise, rules)
        series.night()
        series.new_model(slowdown)
        series.night()
        return [alert.suspect.direction for alert in series.alerts]

    return {
        "found": fmean(alerted(1.01) == ["regressed"] for _ in _times(STEPS, size)),
        "false_alarms": fmean(bool(alerted(1)) for _ in _times(10 * STEPS, size)),
    }


def hindsights(noise: Noise, rng: random.Random, size: float) -> Figures:
    """A step of 3 % somewhere in the middle 60 of 100 points. A report is right within five points of it."""
    rules, right, reports = Rules(), [], 0
    for _ in _times(STEPS, size):
        step, points = rng.randrange(20, 80), []
        for night in range(NIGHTS):
            launch = noise.night(rng)
            reading, _ = reading_of(rules.metric, [launch() for _ in range(NIGHTLY_LAUNCHES)])
            points.append(Point(str(night), reading + math.log(1.03) * (night >= step)))
        found = hindsight.changes(points, rules.least)
        right.append(any(abs(int(one.first_bad) - step) <= LABEL_TOLERANCE_POINTS for one in found))
        reports += len(found)
    return {"found": fmean(right), "precision": sum(right) / max(reports, 1)}
