"""The test against history: the last good artifacts, rerun night after night.

A whole night can be slow, however many launches it has. So a night is one sample, and a change must last.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

from nxlab.stats.baseline import reading_of
from nxlab.stats.sequential import reaches
from nxlab.stats.shifts import radius
from nxlab.stats.side_by_side import SAME_ALPHA
from nxlab.stats.trial import Finding, Trial

_NIGHTS = 4  # if one night in 20 is slow, three in a row come once in 8,000
_NIGHTS_AFTER_UPDATE = 2  # few nights follow one, so a coincidence is rarer
_LAUNCHES = 15  # per night and phone
_FALSE_ALERT_RATE = 0.0001  # per series and night


def launches_left(trial: Trial, phone: str, samples: Sequence[float]) -> int:
    if trial.night in trial.suspect.checks.get(phone, {}):
        return 0
    return max(0, (_LAUNCHES if trial.rules.metric.timed else 1) - len(samples))


def nights(trial: Trial, phone: str, samples: Sequence[float]) -> dict[str, float]:
    """The phone's distance from its history on each night, with tonight's if there are samples."""
    found = dict(trial.suspect.checks.get(phone, {}))
    if samples:
        reading, _ = reading_of(trial.rules.metric, samples)
        found.setdefault(trial.night, reading - trial.history.expected[phone].reading)
    return found


def nights_needed(trial: Trial) -> int:
    return _NIGHTS_AFTER_UPDATE if trial.updates else _NIGHTS


def holds(trial: Trial, checks: Mapping[str, float]) -> bool:
    """The nights reach the least effect, and none is nearer to the old level than to the new."""
    moves = [trial.suspect.sign * shift for shift in checks.values()]
    bar = trial.rules.least
    if len(moves) == 1 and trial.untested and not trial.updates:
        # It was a suspect for its new artifacts, at a bar that an ordinary night can pass.
        bar = max(bar, radius(trial.history.variance, trial.history.freedom, SAME_ALPHA))
    return bool(moves) and reaches(median(moves), bar) and min(moves) > median(moves) / 2


def judge(trial: Trial, checks: Mapping[str, float]) -> Finding:
    if not checks:
        return Finding("inconclusive")
    shift, count = median(checks.values()), len(checks)
    if not holds(trial, checks):
        last = list(checks.values())[-1]
        return Finding("same", last, None, count)
    if count < nights_needed(trial):
        return Finding("inconclusive", shift, None, count)
    bar = _radius(trial, trial.phone, list(checks.values()))
    return Finding(trial.suspect.direction if abs(shift) > bar else "inconclusive", shift, bar, count)


def judge_sibling(trial: Trial, phone: str, checks: Mapping[str, float], own: Finding) -> Finding | None:
    """Is it nearer to this phone's move or to none? That only names the cause, so it needs no proof of its own."""
    if not checks or not own.shift:
        return None
    shift = median(checks.values())
    if not own.moved:
        return Finding("inconclusive", shift, None, len(checks))
    return Finding(own.verdict if shift / own.shift > 0.5 else "same", shift, None, len(checks))


def _radius(trial: Trial, phone: str, shifts: Sequence[float]) -> float:
    history, mean = trial.history, fmean(shifts)
    freedom = history.freedom + len(shifts) - 1
    variance = (history.variance * history.freedom + sum((shift - mean) ** 2 for shift in shifts)) / freedom
    share = 1 / len(shifts) + history.expected[phone].uncertainty
    return radius(variance * share, freedom, _FALSE_ALERT_RATE)
