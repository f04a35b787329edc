"""The situations whose verdicts are counted. Each takes a noise, and a size of 1 for the full number of trials."""

import math
import random
from dataclasses import replace
from statistics import fmean, median

from verdicts_lab import LABEL_TOLERANCE_POINTS, LAUNCH_S, NIGHTLY_LAUNCHES, Lab, Series, compare
from verdicts_noise import SLOW_NIGHT, SLOW_NIGHT_SHARE, SPELL_NIGHTS, Noise

from nxlab.stats import hindsight
from nxlab.stats.baseline import reading_of
from nxlab.stats.detect import Point, Rules
from nxlab.stats.sensitivity import sensitivity

Figures = dict[str, float]

COMPARISONS = 1000
SERIES = NIGHTS = 100
LEAST_SERIES = 10
LABS = 2
SPELL_LABS = 10
SPELL_HISTORY_NIGHTS = 15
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
        "minutes_for_same": 2 * fmean(pairs for _, pairs in itself) * LAUNCH_S / 60,
        "minutes_for_slower": 2 * fmean(pairs for _, pairs in slower) * LAUNCH_S / 60,
    }


def _flat(noise: Noise, rng: random.Random, nights: int, *, new_models: bool) -> Series:
    """With `new_models` it gets one of the same speed every night, so that both tests can err."""
    series = Series(rng, noise)
    for _ in range(nights):
        if new_models:
            series.new_model()
        series.night()
    return series


def _run(lab: Lab, nights: int) -> Lab:
    """Every other series gets a new model of the same speed every night."""
    for _ in range(nights):
        for series in list(lab.series.values())[1::2]:
            series.new_model()
        lab.night()
    return lab


def nightlies(noise: Noise, rng: random.Random, size: float) -> Figures:
    """Under a size of a half, one lab has fewer series. Its counts are scaled up to a whole lab's."""
    count = max(LEAST_SERIES, min(SERIES, round(LABS * SERIES * size)))

    def labs(noise: Noise) -> list[Lab]:
        return [_run(Lab(rng, noise, count), NIGHTS) for _ in _times(LABS, size)]

    def each(labs: list[Lab]) -> list[Series]:
        return [series for lab in labs for series in lab.series.values()]

    def false_alerts(labs: list[Lab]) -> float:
        """A change confirmed in a series counts as an alert, even if the coordinator would join it with others."""
        incidents = fmean(sum(not one.is_true for one in lab.incidents) for lab in labs)
        return SERIES * fmean(len(one.alerts) for one in each(labs)) + incidents

    usual, slow = labs(noise), labs(replace(noise, slow_nights=SLOW_NIGHT_SHARE))
    spells = labs(replace(noise, slow_nights=SLOW_NIGHT_SHARE, spell_nights=SPELL_NIGHTS))
    reruns = sum(one.nights_rerun for one in each(usual))
    launches = sum(one.launches_rerun for one in each(usual))
    seen = [found for one in each(usual) if (found := sensitivity(one.points, one.rules))]
    return {
        "false_alerts": false_alerts(usual),
        "false_alerts_slow_nights": false_alerts(slow),
        "false_alerts_spells": false_alerts(spells),
        "incidents_spells": fmean(sum(one.is_true for one in lab.incidents) for lab in spells),
        "rerun": reruns / len(each(usual)) / NIGHTS,
        "rerun_slow_nights": fmean(one.nights_rerun for one in each(slow)) / NIGHTS,
        "launches_per_rerun": launches / max(reruns, 1),
        "rerun_minutes": SERIES * launches / len(each(usual)) / NIGHTS * LAUNCH_S / 60,
        "interleaving": fmean(one["interleaves"] for one in seen),
        "least_change": median(one["least_change_percent"] for one in seen) / 100,
    }


def spells(noise: Noise, rng: random.Random, size: float) -> Figures:
    """One phone is slow for five nights. On the third, a tenth of the series get a model that is 5 % slower."""
    alerts, closed, found = [], [], []
    for _ in _times(SPELL_LABS, size):
        lab = _run(Lab(rng, noise, SERIES), SPELL_HISTORY_NIGHTS)
        slowed = list(lab.series.values())[: SERIES // 10]
        before = sum(len(one.alerts) for one in lab.series.values()) + len(lab.incidents)
        lab.slowdown["one"] = SLOW_NIGHT
        _run(lab, 2)
        for series in slowed:
            series.new_model(1.05)
        night = lab.nights
        _run(lab, 3)
        lab.slowdown["one"] = 1
        _run(lab, SPELL_HISTORY_NIGHTS)
        models = [[one for one in series.alerts if one.causes == ("model",)][:1] for series in slowed]
        found += [any(one.night == night and one.suspect.ratio > 1 for one in own) for own in models]
        after = sum(len(one.alerts) for one in lab.series.values()) + len(lab.incidents)
        alerts.append(after - before - sum(map(len, models)))
        closed.append([(one.origin, bool(one.closed)) for one in lab.incidents] == [(("phone", "one"), True)])
    return {
        "alerts": median(alerts),
        "mean_alerts": fmean(alerts),
        "closed": fmean(closed),
        "slower_model": fmean(found),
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
