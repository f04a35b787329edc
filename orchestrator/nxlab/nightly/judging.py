"""Confirm or clear a suspect. Pure: the coordinator stores points and runs the launches that this asks for.

Per series and metric, store the points (with their marks) and the findings. Give this module new points
one at a time, and settle each before the next:

1. `found = detect.suspect(points, metric, series_count, min_effect)`. If the series has an unconfirmed
   finding, `found` replaces that finding's suspect; if `found` is None, try its stored suspect again.
   With neither, stop.
2. `case = Case(points, found, metric, series_count, min_effect)`. It names `last_good`, `newest` (whose
   phone is "this phone"), what `changed`, and the `siblings` to choose one from. Pass `retired` phones
   so that none is waited for.
3. From `Reruns()`, run what `next_launches(case, reruns)` asks for and add the samples, until it asks for
   nothing that can be run. Samples are those of sequential.py: timing launches for latency, capture
   launches for cycles. Leave out whatever a phone that is away cannot give. Reruns are not points, and
   each night's start empty.
4. `decide(case, reruns)`. Store its `mark` on the point `found.point`. Then:
   - confirmed: one finding and one alert. The mark starts a new level, so it is never raised again and a
     further change is a finding of its own. Close the open findings for which `recovered` is true.
   - cleared: no finding; close the unconfirmed one, if any.
   - unconfirmed: keep one open finding, and try again at the next point.

Accepting or dismissing a confirmed finding changes no point. For an unconfirmed one, store the mark
ACCEPTED or DISMISSED on its `suspect.point`.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, median
from typing import Literal

from scipy.special import ndtri, stdtrit

from nxlab.results import sequential
from nxlab.results.detect import Suspect
from nxlab.results.detect_baseline import Baseline, Mark, Metric, Point, fit
from nxlab.results.sequential import Judgement

# `environment`: several phones changed together on the same firmware, as in a warmer room.
Cause = Literal["model", "toolchain", "runner", "firmware", "phone", "environment"]
State = Literal["confirmed", "cleared", "unconfirmed"]

ACCEPTED: Mark = "new-level"
DISMISSED: Mark = "dismissed"

_ARTIFACTS: tuple[Cause, ...] = ("model", "toolchain", "runner")
_HISTORY_ALPHA = 0.005  # per look
_FALSE_BLAME_PER_NIGHT = 0.002  # in the whole lab
_VARIANCE_MARGIN_ERRORS = 2.0
_SAME_LEVEL_ERRORS = 3.0
_MIN_LASTING_NIGHTS = 3
_FUTILE_VARIANCE_SHARE = 0.2


@dataclass(frozen=True)
class Case:
    points: Sequence[Point]
    suspect: Suspect
    metric: Metric = "latency"
    series_count: int = 1
    min_effect: float = sequential.DEFAULT_MIN_EFFECT
    retired: Collection[str] = ()
    max_launches: int = sequential.DEFAULT_MAX_PAIRS  # per side and phone

    @property
    def last_good(self) -> Point:
        return self.points[self._index(self.suspect.last_good)]

    @property
    def newest(self) -> Point:
        return self.points[self._index(self.suspect.point)]

    @cached_property
    def changed(self) -> tuple[Cause, ...]:
        """Artifacts since the last good point, and this phone's firmware since its own last good point."""
        old, new = self.last_good.provenance, self.newest.provenance
        changed = [name for name in _ARTIFACTS if getattr(old, name) != getattr(new, name)]
        own = [point for point in self.good_points if point.phone == self.newest.phone]
        if own and own[-1].provenance.firmware != new.firmware:
            changed.append("firmware")
        return tuple(changed)

    @property
    def changed_artifacts(self) -> tuple[Cause, ...]:
        return tuple(name for name in self.changed if name in _ARTIFACTS)

    @property
    def block(self) -> int:
        """For `pair_order`."""
        return sequential.RUNNER_BLOCK if "runner" in self.changed and self.metric == "latency" else 1

    @property
    def siblings(self) -> list[str]:
        """The other phones that have a history, best known first."""
        expected = self.history.expected
        phones = [phone for phone in expected if phone != self.newest.phone and phone not in self.retired]
        return sorted(phones, key=lambda phone: (expected[phone].uncertainty, phone))

    @cached_property
    def history(self) -> Baseline:
        """The level up to the last good point.

        On a later try it includes the points since, if they agree with it. Otherwise a suspect raised
        against a short, noisy history could never be cleared.
        """
        before = fit(self.good_points, self.metric)
        later = self.points[self._index(self.suspect.point) + 1 :]
        later = [point for point in later if point.phone in before.expected and not point.mark]
        if not later:
            return before
        expected = [before.expected[point.phone] for point in later]
        shift = fmean(point.reading for point in later) - fmean(each.reading for each in expected)
        variance = before.variance * (1 / len(later) + fmean(each.uncertainty for each in expected))
        if abs(shift) >= max(_SAME_LEVEL_ERRORS * math.sqrt(variance), math.log1p(self.min_effect)):
            return before
        return fit([*self.good_points, *later], self.metric)

    @property
    def bad_points(self) -> Sequence[Point]:
        return self.points[self._index(self.suspect.first_bad) :]

    @property
    def good_points(self) -> Sequence[Point]:
        return self.points[: self._index(self.suspect.last_good) + 1]

    def _index(self, point_id: str) -> int:
        return [point.id for point in self.points].index(point_id)


@dataclass
class Reruns:
    """Tonight's samples, in launch order. `good[i]` and `new[i]` are a pair; `good` may run on alone."""

    good: list[float] = field(default_factory=list)  # last good artifacts, this phone
    new: list[float] = field(default_factory=list)  # newest artifacts, this phone
    sibling: list[float] = field(default_factory=list)  # last good artifacts, `sibling_phone`
    sibling_phone: str | None = None  # one of `case.siblings`


@dataclass(frozen=True)
class Launches:
    """All zero when there is nothing left to learn. The two phones need not be held at the same time."""

    pairs: int  # this phone: `pair_order(pairs, rng, case.block)`, with "a" to `good` and "b" to `new`
    good: int  # this phone, last good artifacts alone; never together with pairs
    sibling: int


@dataclass(frozen=True)
class Decision:
    """A test is None where it does not apply: no artifact changed, or there is no history to test against."""

    state: State
    causes: tuple[Cause, ...]  # empty unless confirmed; `case.changed` has what might be to blame
    artifacts: Judgement | None  # newest / last good, interleaved
    phone: Judgement | None  # last good artifacts tonight / their history
    sibling: Judgement | None
    mark: Mark


def next_launches(case: Case, reruns: Reruns) -> Launches:
    def more(test: Judgement | None, done: int, block: int = 1) -> int:
        if test is None or test.verdict != "inconclusive":
            return 0
        if case.metric == "cycles":
            return sequential.next_captures(done, case.max_launches)
        return sequential.next_pairs(done, case.max_launches, block)

    artifacts, phone, sibling = _tests(case, reruns)
    pairs = more(artifacts, len(reruns.new), case.block)
    return Launches(
        pairs,
        0 if pairs or _futile(case, case.newest.phone, reruns.good) else more(phone, len(reruns.good)),
        0 if _futile(case, reruns.sibling_phone, reruns.sibling) else more(sibling, len(reruns.sibling)),
    )


def decide(case: Case, reruns: Reruns) -> Decision:
    artifacts, phone, sibling = tests = _tests(case, reruns)
    same = all(test is None or test.verdict == "same" for test in (artifacts, phone))
    if same and _quiet(sibling, case.min_effect):
        return Decision("cleared", (), *tests, mark="cleared")

    def moved(test: Judgement | None) -> bool:
        return test is not None and test.verdict == case.suspect.direction

    causes = list(case.changed_artifacts) if moved(artifacts) else []
    firmware = "firmware" in case.changed
    whole_series, this_phone = moved(artifacts), False
    if moved(phone or sibling):
        shared = _shared(phone, sibling, case) if phone and sibling else None
        if shared or not phone:
            causes.append("firmware" if firmware else "environment")
            whole_series = True
        elif not sibling:
            causes.append("firmware" if firmware else "phone")
            this_phone = True
        elif firmware or causes or shared is False:
            # A sibling that is unchanged may only be waiting for the same update.
            causes += ["firmware"] * firmware
            causes += ["phone"] * (shared is False or not firmware)
            this_phone = True
    elif causes and firmware and phone and phone.verdict == "inconclusive":
        causes.append("firmware")  # It changed too, and nothing rules it out.
    if not causes:
        return Decision("unconfirmed", (), *tests, mark="unconfirmed")
    mark: Mark = "new-level"
    if this_phone:
        mark = "new-level-and-phone" if whole_series else "new-phone-level"
    return Decision("confirmed", tuple(causes), *tests, mark=mark)


def recovered(case: Case) -> bool:
    """Is a confirmed regression undone? `case` holds its suspect and all the points up to now."""
    then = fit(case.good_points, case.metric)
    now = fit(case.points, case.metric)
    phone = case.newest.phone if case.newest.phone in then.expected else case.last_good.phone
    if phone not in then.expected or phone not in now.expected:
        return False
    remaining = now.expected[phone].reading - then.expected[phone].reading
    return remaining < min(math.log1p(case.min_effect), math.log(case.suspect.ratio) / 2)


def _tests(case: Case, reruns: Reruns) -> tuple[Judgement | None, Judgement | None, Judgement | None]:
    artifacts = phone = sibling = None
    if case.changed_artifacts and case.metric == "cycles":
        artifacts = sequential.judge_cycles(reruns.good, reruns.new, case.min_effect)
    elif case.changed_artifacts:
        artifacts = sequential.judge(reruns.good, reruns.new, case.min_effect, case.block)
    nights = case.bad_points if artifacts is None or artifacts.verdict == "same" else ()
    if case.newest.phone in case.history.expected:
        phone = _against_history(case, case.newest.phone, reruns.good, nights)
    if reruns.sibling_phone in case.siblings:
        sibling = _against_history(case, reruns.sibling_phone, reruns.sibling, nights)
    elif case.siblings:
        sibling = sequential.NO_DATA
    return artifacts, phone, sibling


def _against_history(case: Case, phone: str, samples: Sequence[float], nights: Sequence[Point]) -> Judgement:
    """Tonight's level over the recorded one. `nights` are later points that speak for the same artifacts."""
    if not samples:
        return sequential.NO_DATA
    history, tonight = case.history, sequential.logs(samples)
    expected = history.expected[phone]
    shift = float(tonight.mean()) - expected.reading
    if len(samples) < sequential.MIN_CAPTURES:
        return sequential.from_interval(shift, None, case.min_effect)
    freedom = history.launch_freedom + len(samples) - 1
    own = float(tonight.var(ddof=1))
    pooled = (history.launch_variance * history.launch_freedom + own * (len(samples) - 1)) / freedom
    variance = max(own, pooled) / len(samples) + history.variance * expected.uncertainty
    radius = float(stdtrit(freedom, 1 - _HISTORY_ALPHA / 2)) * math.sqrt(variance)
    judgement = sequential.from_interval(shift, radius, case.min_effect)
    if judgement.verdict in ("same", "inconclusive"):
        return judgement

    # No interleaving cancels what a whole night shares, so a change must exceed what nights differ by, or
    # have lasted. Few nights follow an update, so those need no allowance for being picked out of many.
    rate = _FALSE_BLAME_PER_NIGHT / max(case.series_count, 1)
    errors = -float(ndtri((sequential.ALPHA if "firmware" in case.changed else rate) / 2))
    generous = history.variance * (1 + _VARIANCE_MARGIN_ERRORS * math.sqrt(2 / history.freedom))
    if abs(shift) >= errors * math.sqrt(variance + generous - history.sampling_variance):
        return judgement
    since = [point.reading - expected.reading for point in nights if point.phone == phone]
    if len(since) >= _MIN_LASTING_NIGHTS:
        error = math.sqrt(generous * (1 / len(since) + expected.uncertainty))
        if math.copysign(1, shift) * min(median(since), fmean(since), key=abs) >= errors * error:
            return judgement
    return replace(judgement, verdict="inconclusive")


def _futile(case: Case, phone: str | None, samples: Sequence[float]) -> bool:
    """Is tonight's level known so much better than the history's that more launches would not help?"""
    history = case.history
    if phone is None or phone not in history.expected or len(samples) < sequential.MIN_CAPTURES:
        return False
    variance = max(float(sequential.logs(samples).var(ddof=1)), history.launch_variance) / len(samples)
    return variance < _FUTILE_VARIANCE_SHARE * history.variance * history.expected[phone].uncertainty


def _quiet(sibling: Judgement | None, min_effect: float) -> bool:
    """A sibling is there to place the blame: to clear a suspect it need only have run and not moved."""
    if sibling is None:
        return True
    return sibling.low is not None and sibling.ratio is not None and abs(sibling.ratio - 1) < min_effect


def _shared(phone: Judgement, sibling: Judgement, case: Case) -> bool | None:
    """Did the sibling move as this phone did? None if its launches cannot tell."""
    if sibling.verdict != "inconclusive":
        return sibling.verdict == case.suspect.direction
    if sibling.low is None or sibling.high is None or phone.ratio is None:
        return None
    if case.suspect.direction == "regressed":
        followed, fell_short = sibling.low > 1, sibling.high < phone.ratio
    else:
        followed, fell_short = sibling.high < 1, sibling.low > phone.ratio
    return None if followed == fell_short else followed
