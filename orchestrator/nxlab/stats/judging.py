"""Confirm or clear a suspect. Pure: the coordinator stores points and runs the launches that this asks for.

Per series and metric, store the points (with their marks) and the regressions. Give this module new points
one at a time, and settle each before the next:

1. `found = detect.suspect(points, metric, series_count, min_effect, peers)`. If the series has an
   unconfirmed regression, `found` replaces that regression's suspect; if `found` is None, try its stored suspect
   again once it is `worth_retrying`. With neither, stop.
2. `past = SuspectHistory(points, found, metric, series_count, min_effect, peers)`. It names `last_good`, `newest`
   (whose phone is "this phone"), what `changed`, and the `siblings` to choose one from. Pass `retired`
   phones so that none is waited for.
3. From `Samples()`, run what `next_launches(past, samples)` asks for and add the samples, until it asks for
   nothing that can be run. Samples are those of sequential.py: timing launches for latency, capture
   launches for cycles. Leave out whatever a phone that is away cannot give. Reruns are not points, and
   each night's start empty.
4. `decide(past, samples)`. Store its `mark` on the point `found.point`. Then:
   - confirmed: one regression and one alert. The mark starts a new level, so it is never raised again and a
     further change is a regression of its own. Close the open regressions for which `recovered` is true.
   - cleared: no regression; close the unconfirmed one, if any.
   - unconfirmed: keep one open regression, and try again at a later point.

Accepting or dismissing a confirmed regression changes no point. For an unconfirmed one, store the mark
ACCEPTED or DISMISSED on its `suspect.point`.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from nxlab.documents.metrics import METRICS
from nxlab.stats import sequential
from nxlab.stats.against_history import HistoryTest
from nxlab.stats.baseline import Baseline, Mark, Metric, PeerNoise, Point, fit
from nxlab.stats.detect import Suspect
from nxlab.stats.sequential import Judgement

# `environment`: several phones changed together on the same firmware, as in a warmer room.
Cause = Literal["model", "toolchain", "runner", "firmware", "phone", "environment"]
State = Literal["confirmed", "cleared", "unconfirmed"]

ACCEPTED: Mark = "new-level"
DISMISSED: Mark = "dismissed"

_ARTIFACTS: tuple[Cause, ...] = ("model", "toolchain", "runner")
_FALSE_BLAME_PER_NIGHT = {"regressed": 0.0025, "improved": 0.0005}  # in the whole lab
_FALSE_BLAME_AFTER_UPDATE = 0.005  # few nights follow one, so they need no allowance for being one of many
_ARTIFACTS_CHANGE_ALPHA = 0.002  # a lab tests hundreds of false suspects a year
_SAME_LEVEL_ERRORS = 3.0
_MAX_WAIT_POINTS = 20


@dataclass(frozen=True)
class SuspectHistory:
    points: Sequence[Point]
    suspect: Suspect
    metric: Metric = "latency"
    series_count: int = 1
    min_effect: float = sequential.DEFAULT_MIN_EFFECT
    peers: PeerNoise | None = None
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
        return sequential.RUNNER_BLOCK if "runner" in self.changed and METRICS[self.metric].timed else 1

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
        before = fit(self.good_points, self.metric, self.peers)
        later = [point for point in self.later_points if point.phone in before.expected and not point.mark]
        if not later:
            return before
        expected = [before.expected[point.phone] for point in later]
        shift = fmean(point.reading for point in later) - fmean(each.reading for each in expected)
        variance = before.variance * (1 / len(later) + fmean(each.uncertainty for each in expected))
        if abs(shift) >= max(_SAME_LEVEL_ERRORS * math.sqrt(variance), math.log1p(self.min_effect)):
            return before
        return fit([*self.good_points, *later], self.metric, self.peers)

    def history_test(self, phone: str) -> HistoryTest:
        rate = _FALSE_BLAME_PER_NIGHT[self.suspect.direction] / max(self.series_count, 1)
        updated = "firmware" in self.changed
        return HistoryTest(
            self.history, phone, self.min_effect, _FALSE_BLAME_AFTER_UPDATE if updated else rate
        )

    @property
    def later_points(self) -> Sequence[Point]:
        return self.points[self._index(self.suspect.point) + 1 :]

    @property
    def bad_points(self) -> Sequence[Point]:
        return self.points[self._index(self.suspect.first_bad) :]

    @property
    def good_points(self) -> Sequence[Point]:
        return self.points[: self._index(self.suspect.last_good) + 1]

    def _index(self, point_id: str) -> int:
        return [point.id for point in self.points].index(point_id)


@dataclass
class Samples:
    """Tonight's samples, in launch order. `good[i]` and `new[i]` are a pair; `good` may run on alone."""

    good: list[float] = field(default_factory=list)  # last good artifacts, this phone
    new: list[float] = field(default_factory=list)  # newest artifacts, this phone
    sibling: list[float] = field(default_factory=list)  # last good artifacts, `sibling_phone`
    sibling_phone: str | None = None  # one of `past.siblings`


@dataclass(frozen=True)
class Launches:
    """All zero when there is nothing left to learn. The two phones need not be held at the same time."""

    pairs: int  # this phone: `pair_order(pairs, rng, past.block)`, with "a" to `good` and "b" to `new`
    good: int  # this phone, last good artifacts alone; never together with pairs
    sibling: int


@dataclass(frozen=True)
class Decision:
    """A test is None where it does not apply: no artifact changed, or there is no history to test against."""

    state: State
    causes: tuple[Cause, ...]  # empty unless confirmed; `past.changed` has what might be to blame
    artifacts: Judgement | None  # newest / last good, interleaved
    phone: Judgement | None  # last good artifacts tonight / their history
    sibling: Judgement | None
    mark: Mark


def worth_retrying(past: SuspectHistory) -> bool:
    """For an unconfirmed suspect, at a point that is no suspect itself. A short history cannot clear it."""
    phones = [phone for phone in (past.newest.phone, *past.siblings[:1]) if phone in past.history.expected]
    clearable = all(past.history_test(phone).can_say_same for phone in phones)
    return clearable or len(past.later_points) >= _MAX_WAIT_POINTS


def next_launches(past: SuspectHistory, samples: Samples) -> Launches:
    def more(done: int, budget: int, block: int = 1) -> int:
        if not METRICS[past.metric].timed:
            return sequential.next_captures(done, budget)
        return sequential.next_pairs(done, budget, block)

    def alone(test: Judgement | None, phone: str | None, samples: Sequence[float]) -> int:
        if not _undecided(test):
            return 0
        budget = past.max_launches
        return more(
            len(samples), budget if phone is None else past.history_test(phone).budget(samples, budget)
        )

    artifacts, phone, sibling = _tests(past, samples)
    pairs = more(len(samples.new), past.max_launches, past.block) if _undecided(artifacts) else 0
    return Launches(
        pairs,
        0 if pairs else alone(phone, past.newest.phone, samples.good),
        alone(sibling, samples.sibling_phone, samples.sibling),
    )


def decide(past: SuspectHistory, samples: Samples) -> Decision:
    artifacts, phone, sibling = tests = _tests(past, samples)
    if all(test is None or test.verdict == "same" for test in tests):
        return Decision("cleared", (), *tests, mark="cleared")

    def moved(test: Judgement | None) -> bool:
        return test is not None and test.verdict == past.suspect.direction

    causes = list(past.changed_artifacts) if moved(artifacts) else []
    firmware = "firmware" in past.changed
    whole_series, this_phone = moved(artifacts), False
    if moved(phone or sibling):
        shared = _shared(phone, sibling, past) if phone and sibling else None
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
    elif causes and firmware and _undecided(phone):
        causes.append("firmware")  # It changed too, and nothing rules it out.
    if not causes:
        return Decision("unconfirmed", (), *tests, mark="unconfirmed")
    mark: Mark = "new-level"
    if this_phone:
        mark = "new-level-and-phone" if whole_series else "new-phone-level"
    return Decision("confirmed", tuple(causes), *tests, mark=mark)


def recovered(past: SuspectHistory) -> bool:
    """Is a confirmed regression undone? `past` holds its suspect and all the points up to now."""
    then = fit(past.good_points, past.metric)
    now = fit(past.points, past.metric)
    phone = past.newest.phone if past.newest.phone in then.expected else past.last_good.phone
    if phone not in then.expected or phone not in now.expected:
        return False
    remaining = now.expected[phone].reading - then.expected[phone].reading
    return remaining < min(math.log1p(past.min_effect), math.log(past.suspect.ratio) / 2)


def _tests(
    past: SuspectHistory, samples: Samples
) -> tuple[Judgement | None, Judgement | None, Judgement | None]:
    artifacts = _interleaved(past, samples) if past.changed_artifacts else None
    phone = sibling = None
    nights = past.bad_points if artifacts is None or artifacts.verdict == "same" else ()
    if past.newest.phone in past.history.expected:
        phone = past.history_test(past.newest.phone).judge(samples.good, nights)
    if samples.sibling_phone in past.siblings:
        sibling = past.history_test(samples.sibling_phone).judge(samples.sibling, nights)
    elif past.siblings:
        sibling = sequential.NO_DATA
    return artifacts, phone, sibling


def _interleaved(past: SuspectHistory, samples: Samples) -> Judgement:
    if not METRICS[past.metric].timed:
        return sequential.judge_cycles(samples.good, samples.new, past.min_effect)
    usual = sequential.judge(samples.good, samples.new, past.min_effect, past.block)
    if usual.verdict in ("same", "inconclusive"):
        return usual
    return sequential.judge(samples.good, samples.new, past.min_effect, past.block, _ARTIFACTS_CHANGE_ALPHA)


def _undecided(test: Judgement | None) -> bool:
    return test is not None and test.verdict == "inconclusive"


def _shared(phone: Judgement, sibling: Judgement, past: SuspectHistory) -> bool | None:
    """Did the sibling move as this phone did? None if its launches cannot tell."""
    if sibling.verdict != "inconclusive":
        return sibling.verdict == past.suspect.direction
    if sibling.low is None or sibling.high is None or sibling.ratio is None or phone.ratio is None:
        return None
    # Whichever it is nearer to, no move or this phone's, if its interval rules out the other.
    followed = math.log(sibling.ratio) / math.log(phone.ratio) > 0.5
    other = 1 if followed else phone.ratio
    return None if sibling.low <= other <= sibling.high else followed
