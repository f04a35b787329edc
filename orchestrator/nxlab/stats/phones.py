"""Judges a phone across the series of a suite. docs/concepts/statistics.md has the method.

Per suite, phone and timed metric, store a `Phone`. Each night:

1. When the points are in, `admit` each one's `witness`, and give them all what `share` finds.
2. Judge the points (nxlab.stats.judging).
3. `conclude`. Store its phone, give the points its `shared`, and tell of its event. `adopt` a spell that
   `is_lasting_harmlessly`, or that a person closes.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Literal

from nxlab.documents.nightly import Direction
from nxlab.stats.baseline import (
    PRIOR_NIGHT_DEVIATION,
    PRIOR_POINTS,
    SPIKE_DEVIATIONS,
    Mark,
    Point,
    Shared,
    fit,
)
from nxlab.stats.detect import LEVEL_POINTS, STRETCH_POINTS, Rules
from nxlab.stats.origins import Origin, origin
from nxlab.stats.sequential import reaches
from nxlab.stats.trial import NIGHTS, NIGHTS_AFTER_UPDATE

NEW_LEVEL: Mark = "new-phone-level"

_MIN_WITNESSES = 3  # the fewest whose median no single series can set
_SPELL_DEVIATIONS = 2.5  # for one night
_INCIDENT_DEVIATIONS = 3.3  # for its nights together
_PLAIN_DEVIATIONS = 5  # between a spell and the night that ends it at once
_NIGHTS_KEPT = 30
_CALM_NIGHTS = 2  # end a confirmed spell, unless the first leaves no doubt


@dataclass(frozen=True)
class Witness:
    """A witness is one series' point on one phone, held against that phone's earlier points."""

    series: str
    point: str
    move: float
    variance: float  # of one point
    uncertainty: float  # of the level that it is held against, in units of that
    least: float
    changed: bool  # its artifacts are new, so the move may be theirs
    update: Origin | None  # what is new on the phone


@dataclass(frozen=True)
class Spell:
    """A spell is a run of nights on which a phone is away from its level."""

    shifts: list[float]  # of its last nights, from the phone's level
    moves: dict[str, list[float]]  # the same, by series
    first_point: str
    update: Origin | None
    nights: int = 1
    calm_nights: int = 0
    confirmed: bool = False

    @property
    def shift(self) -> float:
        return median(self.shifts)

    @property
    def direction(self) -> Direction:
        return "regressed" if self.shift > 0 else "improved"

    @property
    def needed(self) -> int:
        return NIGHTS_AFTER_UPDATE if self.update else NIGHTS

    def moved(self) -> dict[str, float]:
        """Gives the series that have taken part in it, and how far."""
        found = {series: median(moves) for series, moves in self.moves.items()}
        return {series: move for series, move in found.items() if move / self.shift > 1 / 4}


@dataclass(frozen=True)
class Phone:
    steps: list[float] = field(default_factory=list)  # from each of its last nights to the next
    last: float = 0.0  # its last night's shift
    level: float = 0.0  # the mean shift of its first nights, so that drift cannot drag it along
    nights_at_level: int = 0
    spell: Spell | None = None
    behind: list[str] = field(default_factory=list)  # series that have not run on it since its level changed
    dismissed: bool = False  # so a return to its earlier level is no news
    night: str | None = None  # the last one that was concluded

    @property
    def is_lasting_harmlessly(self) -> bool:
        """Tells whether its spell is a confirmed speed-up, or cannot be told from noise however long it lasts."""
        if self.spell is None:
            return False
        return self.spell.shift < 0 if self.spell.confirmed else self.spell.nights >= STRETCH_POINTS

    @property
    def deviation(self) -> float:
        """Gives how much its nights differ. It is taken from their steps, so that drift and spells hardly count."""
        squares = [step**2 / 2 for step in self.steps]
        return math.sqrt(fmean([PRIOR_NIGHT_DEVIATION**2] * PRIOR_POINTS + squares))

    def presumed(self) -> Shared:
        """Gives what to take a night for when too few series have run on it to tell."""
        away = self.spell.shift if self.spell else 0
        return Shared(self.level + away, self.level, in_spell=self.spell is not None)


@dataclass(frozen=True)
class Conclusion:
    phone: Phone
    shared: Shared
    event: Literal["confirmed", "recovered"] | None = None


def witness(series: str, points: Sequence[Point], rules: Rules) -> Witness | None:
    """Holds the last point against those before it, or gives None if its phone has no history there."""
    before, newest = points[:-1], points[-1]
    own = [point for point in before if point.phone == newest.phone]
    if not own:
        return None
    baseline = fit(before, timed=True)
    if (expected := baseline.expected.get(newest.phone)) is None:
        return None
    now = newest.provenance
    return Witness(
        series,
        newest.id,
        newest.reading - expected.reading,
        baseline.variance,
        expected.uncertainty,
        rules.least,
        changed=any(now.new_artifacts(last.provenance) for last in (before[-1], own[-1])),
        update=origin(now.updates(own[-1].provenance), newest.phone, now),
    )


def admit(phone: Phone, seen: Mapping[str, Witness | None]) -> tuple[Phone, list[Witness], set[str]]:
    """Sorts tonight's series into witnesses, and those whose points must get the mark NEW_LEVEL."""
    starting = set(phone.behind) & set(seen)
    witnesses = [one for series, one in seen.items() if one and series not in starting]
    return replace(phone, behind=sorted(set(phone.behind) - starting)), witnesses, starting


def share(phone: Phone, witnesses: Sequence[Witness]) -> Shared:
    """Finds what tonight's points owe to their phone, before any has been rerun.

    New artifacts must not explain themselves away. If there is little else to go by, they can only show a spell,
    during which all of them are tested side by side.
    """
    steady = [one for one in witnesses if not one.changed]
    if len(steady) >= _MIN_WITNESSES:
        return _shared(phone, steady)
    found = _shared(phone, witnesses)
    return replace(found, presumed=True) if found.in_spell else Shared(phone.level, phone.level)


def conclude(
    phone: Phone, night: str, witnesses: Sequence[Witness], marks: Iterable[tuple[str, Mark | None]]
) -> Conclusion:
    """Ends a phone's night. `marks` are those of tonight's points on all phones, each with its series."""
    blamed = {series for series, mark in marks if mark in ("new-level", "unconfirmed")}
    behind = set(phone.behind)  # if a person has closed its spell tonight
    kept = [
        one for one in witnesses if not (one.changed and one.series in blamed) and one.series not in behind
    ]
    shared = replace(share(phone, kept), presumed=False)
    if phone.night == night or not _are_enough(phone, kept):
        return Conclusion(phone, shared)
    shift, spell = _centre(kept), phone.spell
    away = shift - phone.level
    # The step into a spell must not raise the bar that the spell has to clear.
    step = _clipped(shift - phone.last, math.sqrt(2) * phone.deviation)
    steps = phone.steps if shared.in_spell and not spell else [*phone.steps, step]
    phone = replace(phone, night=night, steps=steps[-_NIGHTS_KEPT:], last=shift)
    if spell and not (shared.in_spell and away * spell.shift > 0):
        is_plainly_over = len(kept) >= _MIN_WITNESSES and spell.shift - away > _PLAIN_DEVIATIONS * _error(
            kept
        )
        if spell.confirmed and spell.calm_nights + 1 < _CALM_NIGHTS and not is_plainly_over:
            return Conclusion(replace(phone, spell=replace(spell, calm_nights=spell.calm_nights + 1)), shared)
        # It counts as one night, or a level that was set by an odd first night would never be put right.
        phone = _learn(replace(phone, spell=None), _clipped(spell.shift, phone.deviation))
        if spell.confirmed:
            return Conclusion(phone, shared, "recovered")
    if not shared.in_spell:
        return Conclusion(_learn(phone, shared.shift - shared.level), shared)

    spell = _longer(phone, shared.shift - shared.level, kept)
    if spell.confirmed or spell.nights < spell.needed or not _is_proven(phone, spell, kept):
        return Conclusion(replace(phone, spell=spell), shared)
    # Odd nights are mostly slow, so a phone whose few nights were slower has only come back to itself.
    is_young = phone.nights_at_level + 1 < LEVEL_POINTS and not spell.update
    is_news = spell.shift > 0 or not (is_young or phone.dismissed)
    confirmed = replace(phone, spell=replace(spell, confirmed=True))
    return Conclusion(confirmed, shared, "confirmed" if is_news else None)


def adopt(phone: Phone, series: Collection[str], *, dismissed: bool = False) -> Phone:
    """Ends a spell by making it the phone's level. Each of `series` starts that level with its next point there."""
    return Phone(phone.steps, behind=sorted(series), dismissed=dismissed, night=phone.night)


def origin_of(name: str, spell: Spell, others: Iterable[Phone]) -> Origin:
    """Names a spell's cause. Phones that went the same way within a night of each other share one."""
    together = any(
        other.spell
        and not other.spell.update
        and other.spell.direction == spell.direction
        and other.spell.nights >= 2
        and abs(other.spell.nights - spell.nights) <= 1
        for other in others
    )
    return spell.update or (Origin("environment", "") if together else Origin("phone", name))


def _are_enough(phone: Phone, witnesses: Sequence[Witness]) -> bool:
    """Any witness can end a spell, or a suite that has shrunk would never see its end."""
    return len(witnesses) >= (1 if phone.spell else _MIN_WITNESSES)


def _shared(phone: Phone, witnesses: Sequence[Witness]) -> Shared:
    if not _are_enough(phone, witnesses):
        return phone.presumed()
    away, error = _centre(witnesses) - phone.level, _error(witnesses)
    deviation = max(error, phone.deviation)
    stands_out = reaches(abs(away), max(_least(witnesses), _SPELL_DEVIATIONS * deviation))
    if stands_out or (phone.spell is not None and away / phone.spell.shift > 1 / 2):
        return Shared(phone.level + away, phone.level, in_spell=True)
    # As far as it is only the witnesses' own noise, taking it out would make every series noisier.
    return Shared(phone.level + away * (1 - (error / max(deviation, abs(away))) ** 2), phone.level)


def _variances(witnesses: Sequence[Witness], nights: int = 1) -> list[float]:
    """None counts as quieter than the median, so that no one series can speak for its phone."""
    found = [one.variance * (1 / nights + one.uncertainty) for one in witnesses]
    floor = median(found)
    return [max(one, floor) for one in found]


def _centre(witnesses: Sequence[Witness]) -> float:
    """Gives the weighted mean of the moves, without those far from their median.

    Levels are means too. A median of skewed noise would be a little off every night, and the errors would add up.
    """
    middle = median(one.move for one in witnesses)
    weights = [
        1 / variance if (one.move - middle) ** 2 <= SPIKE_DEVIATIONS**2 * variance else 0
        for one, variance in zip(witnesses, _variances(witnesses), strict=True)
    ]
    return fmean([one.move for one in witnesses], weights) if any(weights) else middle


def _error(witnesses: Sequence[Witness], nights: int = 1) -> float:
    """Gives the standard error of their centre. More nights do not make the earlier levels any surer."""
    return 1 / math.sqrt(sum(1 / variance for variance in _variances(witnesses, nights)))


def _is_proven(phone: Phone, spell: Spell, witnesses: Sequence[Witness]) -> bool:
    nights = len(spell.shifts)
    of_nights = phone.deviation * math.sqrt(1 / nights + 1 / min(phone.nights_at_level + 1, _NIGHTS_KEPT))
    bar = _INCIDENT_DEVIATIONS * max(of_nights, _error(witnesses, nights))
    return reaches(abs(spell.shift), max(bar, _least(witnesses)))


def _least(witnesses: Sequence[Witness]) -> float:
    return median(one.least for one in witnesses)


def _clipped(shift: float, deviation: float) -> float:
    return math.copysign(min(abs(shift), _SPELL_DEVIATIONS * deviation), shift)


def _learn(phone: Phone, away: float) -> Phone:
    nights = phone.nights_at_level + 1
    step = away / (nights + 1) if nights < _NIGHTS_KEPT else 0
    return replace(phone, level=phone.level + step, nights_at_level=nights)


def _longer(phone: Phone, away: float, witnesses: Sequence[Witness]) -> Spell:
    spell = phone.spell
    moves = dict(spell.moves) if spell else {}
    for one in witnesses:
        moves[one.series] = [*moves.get(one.series, []), one.move - phone.level][-LEVEL_POINTS:]
    if spell:
        shifts = [*spell.shifts, away][-LEVEL_POINTS:]
        return replace(spell, shifts=shifts, moves=moves, nights=spell.nights + 1, calm_nights=0)
    updates = [one.update for one in witnesses if one.update]
    update = updates[0] if 2 * len(updates) > len(witnesses) else None
    return Spell([away], moves, witnesses[0].point, update)
