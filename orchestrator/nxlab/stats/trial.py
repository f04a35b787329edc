"""Tests a suspect on one night, in two ways.

Side by side, new artifacts are interleaved with the last good ones, which can prove a change at once.
Against history, the last good artifacts are rerun night after night. A whole night can be slow, however many
launches it has, so there a night is one sample and a change must last.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

from nxlab.limits import MAX_LAUNCHES
from nxlab.stats import detect, sequential
from nxlab.stats.baseline import Artifact, Baseline, Point, Shared, Update, fit, reading_of
from nxlab.stats.detect import Rules, Suspect, radius
from nxlab.stats.sequential import Verdict, reaches

CHANGE_ALPHA = 0.0001  # a lab tests thousands of harmless artifacts a year
# Each way and at each look. What is cleared by mistake is a suspect again once it has lasted.
_SAME_ALPHA = 0.02
USUAL_PAIRS = 240

NIGHTS = 4  # if one night in 20 is slow, three in a row come once in 8,000
NIGHTS_AFTER_UPDATE = 2  # few nights follow one, so a coincidence is rarer
_LAUNCHES = 15  # per night and phone
_FALSE_ALERT_RATE = 0.0001  # per series and night


@dataclass(frozen=True)
class Assessment:
    """An assessment is what one test shows, on the metric's scale."""

    verdict: Verdict
    shift: float | None = None  # None with no samples
    radius: float | None = None  # None while the interval is unbounded
    count: int = 0  # pairs side by side, or nights against history

    @property
    def moved(self) -> bool:
        return self.verdict in ("regressed", "improved")


@dataclass(frozen=True)
class Trial:
    points: Sequence[Point]
    suspect: Suspect
    rules: Rules
    night: str  # any name that tells tonight from other nights
    retired: Collection[str] = ()  # phones that have left the lab
    shared: Mapping[str, Shared] = field(default_factory=dict)  # tonight's, by phone

    @property
    def last_good(self) -> Point:
        return self._point(self.suspect.last_good)

    @property
    def reference(self) -> Point:
        """Gives the point whose artifacts are rerun as the good ones."""
        return self._point(self.suspect.early or self.suspect.last_good)

    @property
    def newest(self) -> Point:
        """Gives the point whose artifacts are rerun as the new ones."""
        return self._point(self.suspect.newer or self.suspect.point)

    @cached_property
    def phone(self) -> str:
        return self._point(self.suspect.point).phone

    @cached_property
    def untested(self) -> tuple[Artifact, ...]:
        """Names the artifacts that differ from the last good ones, and from those since shown to be as good."""
        new, same = self.newest.provenance, self._point(self.suspect.same or self.reference.id)
        return new.new_artifacts(self.reference.provenance) and new.new_artifacts(same.provenance)

    @cached_property
    def updates(self) -> tuple[Update, ...]:
        """Names what has changed on this phone since its own last good point."""
        own = [point for point in self.good_points if point.phone == self.phone]
        return self._point(self.suspect.point).provenance.updates(own[-1].provenance) if own else ()

    @property
    def changed(self) -> tuple[Artifact | Update, ...]:
        return *self.newest.provenance.new_artifacts(self.last_good.provenance), *self.updates

    @property
    def block(self) -> int:
        """Counts the launches that one side makes in a row, since changing the runner costs an install."""
        swapping = self.reference.provenance.runner != self.newest.provenance.runner
        return sequential.RUNNER_BLOCK if swapping and self.rules.metric.timed else 1

    @cached_property
    def watchable(self) -> bool:
        """Is there a move to hold against history, and a history to hold it against?"""
        point, suspect = self._point(self.suspect.point), self.suspect
        return not suspect.routine and detect.has_history(self.good_points, self.history, point, suspect.sign)

    @property
    def siblings(self) -> list[str]:
        """Lists the other phones that have a history: those checked so far first, then the best known."""
        expected, checks = self.history.expected, self.suspect.checks
        phones = [phone for phone in expected if phone != self.phone and phone not in self.retired]
        return sorted(phones, key=lambda phone: (not checks.get(phone), expected[phone].uncertainty, phone))

    @cached_property
    def history(self) -> Baseline:
        return fit(self.good_points, timed=self.rules.metric.timed)

    @cached_property
    def good_points(self) -> Sequence[Point]:
        return self.points[: self._indices[self.suspect.last_good] + 1]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {point.id: index for index, point in enumerate(self.points)}

    def _point(self, point_id: str) -> Point:
        return self.points[self._indices[point_id]]


def judge_side_by_side(trial: Trial, good: Sequence[float], new: Sequence[float]) -> Assessment | None:
    """Judges the new artifacts against the last good ones, or gives None if none is new."""
    if not trial.untested:
        return None
    rules, count = trial.rules, min(len(good), len(new))
    if not count:
        return Assessment("inconclusive")
    if rules.metric.repeats:  # so one pair is enough
        shift = rules.metric.scaled(new[0]) - rules.metric.scaled(good[0])
        worse: sequential.Verdict = "regressed" if shift > 0 else "improved"
        return Assessment(worse if reaches(abs(shift), rules.least) else "same", shift, 0.0, count)
    if rules.metric.least_effect or not rules.metric.higher_is_worse:  # otherwise they are as they should be
        good, new = (list(map(rules.metric.oriented, side)) for side in (good, new))
    if not rules.metric.timed:
        return _assessment(sequential.judge_cycles(good, new, rules.min_effect), count)
    found = _assessment(sequential.judge(good, new, rules.min_effect, trial.block, CHANGE_ALPHA), count)
    if found.verdict != "inconclusive" or found.shift is None or found.radius is None:
        return found
    pairs = sequential.differences(good, new, trial.block)
    near = radius(float(pairs.var(ddof=1)) / len(pairs), len(pairs) - 1, _SAME_ALPHA)
    return Assessment("same", found.shift, near, count) if abs(found.shift) + near < rules.least else found


def most_pairs(rules: Rules) -> int:
    return USUAL_PAIRS if rules.long_launches else MAX_LAUNCHES


def next_pairs(trial: Trial, found: Assessment) -> int:
    """Goes beyond the usual budget only while the estimate is a change, or noise could hide a plain slowdown."""
    done, least, shift = found.count, trial.rules.least, found.shift or 0
    if trial.rules.metric.repeats:
        return 0 if done else 1
    if not trial.rules.metric.timed:
        return sequential.next_captures(done)
    # Half of a radius is a little over two standard errors.
    in_doubt = abs(shift) >= least or shift + (found.radius or 0) / 2 >= detect.PLAIN_EFFECTS * least
    return sequential.next_pairs(done, most_pairs(trial.rules) if in_doubt else USUAL_PAIRS, trial.block)


def clears(trial: Trial, found: Assessment) -> bool:
    """A change just under the least effect would use up the budget every night, and never be `same`."""
    spent = not next_pairs(trial, found)
    return found.verdict == "same" or (spent and abs(found.shift or 0) < trial.rules.least)


def _assessment(judgement: sequential.Judgement, count: int) -> Assessment:
    ratio, high = judgement.ratio, judgement.high
    if ratio is None:
        return Assessment("inconclusive")
    return Assessment(
        judgement.verdict, math.log(ratio), None if high is None else math.log(high / ratio), count
    )


def launches_left(trial: Trial, phone: str, samples: Sequence[float]) -> int:
    if trial.night in trial.suspect.checks.get(phone, {}):
        return 0
    return max(0, (_LAUNCHES if trial.rules.metric.timed else 1) - len(samples))


def nightly_shifts(trial: Trial, phone: str, samples: Sequence[float]) -> dict[str, float]:
    """Gives the phone's distance from its history on each night, with tonight's if there are samples."""
    found = dict(trial.suspect.checks.get(phone, {}))
    if samples:
        reading, _ = reading_of(trial.rules.metric, samples)
        move = reading - trial.history.expected[phone].reading
        found.setdefault(trial.night, trial.shared.get(phone, Shared()).beyond(move))
    return found


def nights_needed(trial: Trial) -> int:
    return NIGHTS_AFTER_UPDATE if trial.updates else NIGHTS


def holds(trial: Trial, checks: Mapping[str, float]) -> bool:
    """Tells whether the nights reach the least effect, and none is nearer to the old level than to the new."""
    moves = [trial.suspect.sign * shift for shift in checks.values()]
    bar = trial.rules.least
    if len(moves) == 1 and trial.untested and not trial.updates:
        # It was a suspect for its new artifacts, at a bar that an ordinary night can pass.
        bar = max(bar, radius(trial.history.variance, trial.history.freedom, _SAME_ALPHA))
    return bool(moves) and reaches(median(moves), bar) and min(moves) > median(moves) / 2


def judge_against_history(trial: Trial, checks: Mapping[str, float]) -> Assessment:
    if not checks:
        return Assessment("inconclusive")
    shift, count = median(checks.values()), len(checks)
    if not holds(trial, checks):
        last = list(checks.values())[-1]
        return Assessment("same", last, None, count)
    if count < nights_needed(trial):
        return Assessment("inconclusive", shift, None, count)
    bar = _radius_of_nights(trial, trial.phone, list(checks.values()))
    return Assessment(trial.suspect.direction if abs(shift) > bar else "inconclusive", shift, bar, count)


def judge_sibling(
    trial: Trial, phone: str, checks: Mapping[str, float], own: Assessment
) -> Assessment | None:
    """Is it nearer to this phone's move or to none? That only names the cause, so it needs no proof of its own."""
    if not checks or not own.shift:
        return None
    shift = median(checks.values())
    if not own.moved:
        return Assessment("inconclusive", shift, None, len(checks))
    return Assessment(own.verdict if shift / own.shift > 0.5 else "same", shift, None, len(checks))


def _radius_of_nights(trial: Trial, phone: str, shifts: Sequence[float]) -> float:
    history, mean = trial.history, fmean(shifts)
    freedom = history.freedom + len(shifts) - 1
    variance = (history.variance * history.freedom + sum((shift - mean) ** 2 for shift in shifts)) / freedom
    # A level can rest on a few nights that were much noisier than the series' others.
    own = [one.variance for one in history.level if one.phone == phone][-detect.STRETCH_POINTS :]
    of_level = max(variance, fmean(own or [0])) * history.expected[phone].uncertainty
    return radius(variance / len(shifts) + of_level, freedom, _FALSE_ALERT_RATE)
