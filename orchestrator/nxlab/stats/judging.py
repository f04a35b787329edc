"""Confirms, watches or clears a suspect. The coordinator stores points and runs the launches that this asks for.

Only launches side by side can prove a change in one night. What shows against history alone is watched: the last
good artifacts are rerun each night, until the change has lasted or gone.

Per series and metric, store the points with their marks, and the unconfirmed suspect. Settle each point before
the next:

1. `found = due(points, rules, night, unconfirmed)`. If it is None, stop.
2. Run the `next_batch` for the `samples_of` those that have run, until there is none. Reruns are not points.
3. `decide(trial, samples)`. Store its marks. Then:
   - confirmed: one regression and one alert. The mark starts a new level, so it is never raised again and a
     further change is a regression of its own. Close the open regressions for which `recovered` is true.
   - cleared: no regression; close the unconfirmed one, if any.
   - unconfirmed: keep its `suspect` for the next point.

Accepting or dismissing a confirmed regression changes no point. For an unconfirmed one, store the mark
ACCEPTED or DISMISSED on its `suspect.point`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nxlab.documents.nightly import Cause
from nxlab.stats import detect
from nxlab.stats.baseline import Mark, Point, fit
from nxlab.stats.detect import Rules, Suspect, ratio_of
from nxlab.stats.trial import (
    Assessment,
    Trial,
    clears,
    holds,
    judge_against_history,
    judge_sibling,
    judge_side_by_side,
    launches_left,
    next_pairs,
    nightly_shifts,
    nights_needed,
)

State = Literal["confirmed", "cleared", "unconfirmed"]

ACCEPTED: Mark = "new-level"
DISMISSED: Mark = "dismissed"

_MAX_BATCH_PAIRS = 18  # a batch keeps its phone to the end, and people may be waiting


@dataclass
class RerunSamples:
    """These are tonight's samples, in launch order. `good[i]` and `new[i]` are a pair; `good` may run on alone."""

    good: list[float] = field(default_factory=list)  # last good artifacts, this phone
    new: list[float] = field(default_factory=list)  # newest artifacts, this phone
    sibling: list[float] = field(default_factory=list)  # last good artifacts, `sibling_phone`
    sibling_phone: str | None = None  # one of `trial.siblings`


@dataclass(frozen=True)
class Launches:
    """At most one is above zero, and none when there is nothing left to learn tonight."""

    pairs: int = 0  # this phone: `pair_order(pairs, rng, trial.block)`, with "a" to `good` and "b" to `new`
    good: int = 0  # this phone, last good artifacts alone
    sibling: int = 0


class Batch(NamedTuple):
    phone: str
    paired: bool  # new against last good; otherwise the last good artifacts alone
    launches: int


@dataclass(frozen=True)
class Decision:
    """A test is None where it does not apply."""

    state: State
    suspect: Suspect  # with all that is now known
    marks: dict[str, Mark]  # by point
    causes: tuple[Cause, ...]  # empty unless confirmed; `trial.changed` has what might be to blame
    artifacts: Assessment | None  # newest against last good, side by side
    phone: Assessment | None  # last good artifacts against their history
    sibling: Assessment | None
    watched: tuple[int, int] | None  # the nights that it has lasted and needs, if nothing else is wanting


def due(points: Sequence[Point], rules: Rules, night: str, unconfirmed: Suspect | None) -> Suspect | None:
    """Chooses what to rerun for the last point. A series has one suspect at a time, rerun once a night."""
    found = detect.suspect(points, rules)
    if unconfirmed is None:
        return found
    trial = Trial(points, unconfirmed, rules, night)
    stalled = unconfirmed.tried not in unconfirmed.checks.get(trial.phone, {})
    if found and stalled and points[-1].phone != trial.phone:
        return found  # a phone that is away must not blind the others
    if found and points[-1].provenance.new_artifacts(trial.newest.provenance):
        return replace(unconfirmed, newer=found.point)
    return unconfirmed if unconfirmed.tried != night else None


def samples_of(
    trial: Trial,
    batches: Iterable[tuple[str, Sequence[float], Sequence[float]]],
    can_run: Callable[[str], bool],
) -> RerunSamples:
    """Joins tonight's batches, each a phone with its samples of the last good artifacts and of the new."""
    samples = RerunSamples()
    good: dict[str, list[float]] = {}
    for phone, old, new in batches:
        good.setdefault(phone, []).extend(old)
        samples.new += new
    samples.good = good.get(trial.phone, [])
    # One that has given samples stays the sibling.
    if siblings := [phone for phone in trial.siblings if good.get(phone) or can_run(phone)]:
        samples.sibling_phone = sibling = max(siblings, key=lambda phone: len(good.get(phone, [])))
        samples.sibling = good.get(sibling, [])
    return samples


def next_batch(trial: Trial, samples: RerunSamples, can_run: Callable[[str], bool]) -> Batch | None:
    """Gives None when it is time to decide."""
    asked = next_launches(trial, samples)
    batches = (
        Batch(trial.phone, True, min(asked.pairs, _MAX_BATCH_PAIRS)),
        Batch(trial.phone, False, asked.good),
        Batch(samples.sibling_phone or "", False, asked.sibling),
    )
    return next((batch for batch in batches if batch.launches and can_run(batch.phone)), None)


def next_launches(trial: Trial, samples: RerunSamples) -> Launches:
    artifacts = judge_side_by_side(trial, samples.good, samples.new)
    if artifacts and artifacts.verdict == "inconclusive":
        if pairs := next_pairs(trial, artifacts):
            return Launches(pairs=pairs)
    elif artifacts and artifacts.moved:
        return Launches()
    if not trial.watchable:
        return Launches()
    if count := launches_left(trial, trial.phone, samples.good):
        return Launches(good=count)
    # Most watches end on their second night, so until then the sibling is left alone.
    nights = nightly_shifts(trial, trial.phone, samples.good)
    if samples.sibling_phone and len(nights) > 1 and holds(trial, nights):
        return Launches(sibling=launches_left(trial, samples.sibling_phone, samples.sibling))
    return Launches()


def decide(trial: Trial, samples: RerunSamples) -> Decision:
    artifacts = judge_side_by_side(trial, samples.good, samples.new)
    checks, phone, sibling = dict(trial.suspect.checks), None, None
    if trial.watchable:
        checks[trial.phone] = nightly_shifts(trial, trial.phone, samples.good)
        phone = judge_against_history(trial, checks[trial.phone])
        if other := samples.sibling_phone:
            checks[other] = nightly_shifts(trial, other, samples.sibling)
            sibling = judge_sibling(trial, other, checks[other], phone)
    suspect = replace(trial.suspect, checks=checks, tried=trial.night)

    def decision(
        state: State, mark: Mark, causes: Sequence[Cause] = (), *, watched: bool = False
    ) -> Decision:
        marks: dict[str, Mark] = {trial.suspect.point: "cleared", suspect.point: mark}
        if suspect.routine and state == "cleared" and not trial.suspect.tried:
            marks = {}
        nights = (len(checks[trial.phone]), nights_needed(trial)) if watched else None
        return Decision(state, suspect, marks, tuple(causes), artifacts, phone, sibling, nights)

    if artifacts and artifacts.moved:
        suspect = _blaming_artifacts(suspect, artifacts)
        # The new level would hide an update's share for good, so it is named unless tonight rules it out.
        updates = () if phone and phone.verdict == "same" else trial.updates
        return decision("confirmed", "new-level", [*trial.untested, *updates])
    if artifacts and not clears(trial, artifacts):
        return decision("unconfirmed", "unconfirmed")
    if artifacts:
        suspect = replace(suspect, same=trial.newest.id)
    if phone is None or phone.verdict == "same":
        return decision("cleared", "cleared")
    if phone.shift:
        suspect = replace(suspect, ratio=ratio_of(phone.shift))
    if phone.moved:
        if sibling and sibling.moved:
            return decision("confirmed", "new-level", trial.updates or ["environment"])
        # A sibling that is unchanged may only be waiting for the same update.
        alone = not trial.updates or (sibling is not None and sibling.verdict == "same")
        causes: list[Cause] = [*trial.updates, "phone"] if alone else [*trial.updates]
        return decision("confirmed", "new-phone-level", causes)
    if len(checks[trial.phone]) >= detect.STRETCH_POINTS:
        return decision("cleared", DISMISSED)
    # The last good artifacts may have crept up from their history. Before the phone is blamed, go further back.
    early = trial.history.level[: detect.STRETCH_POINTS // 2][-1]
    crept = early.provenance.new_artifacts(trial.last_good.provenance)
    if crept and len(checks[trial.phone]) > 1 and not suspect.early:
        suspect = replace(suspect, early=early.id, same=None)
    return decision("unconfirmed", "unconfirmed", watched=trial.night in checks[trial.phone])


def _blaming_artifacts(suspect: Suspect, artifacts: Assessment) -> Suspect:
    """The launches side by side know the size and the direction better than the point did."""
    assert artifacts.shift
    point = suspect.newer or suspect.point
    return Suspect(
        "drift" if suspect.early and not suspect.same else suspect.kind,
        "regressed" if artifacts.shift > 0 else "improved",
        ratio_of(artifacts.shift),
        suspect.same or suspect.early or suspect.last_good,
        point if suspect.same or (suspect.newer and suspect.checks) else suspect.first_bad,
        point,
    )


def recovered(trial: Trial) -> bool:
    """Is a confirmed regression undone? `trial` holds its suspect and all the points up to now."""
    then, now = trial.history, fit(trial.points, timed=trial.rules.metric.timed)
    phone = trial.phone if trial.phone in then.expected else trial.last_good.phone
    if phone not in then.expected or phone not in now.expected:
        return False
    remaining = now.expected[phone].reading - then.expected[phone].reading
    return is_undone(trial.suspect, remaining, trial.rules)


def is_undone(regression: Suspect, remaining: float, rules: Rules) -> bool:
    return remaining < min(rules.least, regression.shift / 2)
