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
from statistics import median
from typing import Literal

from nxlab.documents.nightly import Direction
from nxlab.stats.baseline import PRIOR_NIGHT_DEVIATION, PRIOR_POINTS, Mark, Point, Shared, fit
from nxlab.stats.detect import LEVEL_POINTS, STRETCH_POINTS, Rules
from nxlab.stats.origins import Origin, origin
from nxlab.stats.sequential import reaches
from nxlab.stats.trial import NIGHTS, NIGHTS_AFTER_UPDATE

NEW_LEVEL: Mark = "new-phone-level"

_MIN_WITNESSES = 3  # the fewest whose median no single series can set
_SPELL_DEVIATIONS = 2.5  # for one night
_INCIDENT_DEVIATIONS = 3.3  # for its nights together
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

    shifts: list[float]  # of its last nights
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
    usual: list[float] = field(default_factory=list)  # the shifts of its last nights outside a spell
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
        """Gives how much its usual nights differ."""
        squares = PRIOR_POINTS * PRIOR_NIGHT_DEVIATION**2 + sum(one**2 for one in self.usual)
        return math.sqrt(squares / (PRIOR_POINTS + len(self.usual)))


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
    # Against readings from which the nights' shifts were taken out, an error in one shift would feed the next.
    baseline = fit(before, timed=True, as_measured=True)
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
    return replace(found, presumed=True) if found.in_spell else Shared()


def conclude(
    phone: Phone, night: str, witnesses: Sequence[Witness], marks: Iterable[tuple[str, Mark | None]]
) -> Conclusion:
    """Ends a phone's night. `marks` are those of tonight's points on all phones, each with its series."""
    blamed = {series for series, mark in marks if mark in ("new-level", "unconfirmed")}
    kept = [one for one in witnesses if not (one.changed and one.series in blamed)]
    shared = replace(share(phone, kept), presumed=False)
    if phone.night == night or not _are_enough(phone, kept):
        return Conclusion(phone, shared)
    phone, spell = replace(phone, night=night), phone.spell
    if spell and not (shared.in_spell and shared.shift * spell.shift > 0):
        if not spell.confirmed:
            phone, spell = replace(phone, spell=None), None
        elif spell.calm_nights + 1 < _CALM_NIGHTS and not _is_plainly_over(spell, kept):
            return Conclusion(replace(phone, spell=replace(spell, calm_nights=spell.calm_nights + 1)), shared)
        else:
            return Conclusion(replace(phone, spell=None), shared, "recovered")
    if not shared.in_spell:
        usual = [*phone.usual, median(one.move for one in kept)][-_NIGHTS_KEPT:]
        return Conclusion(replace(phone, usual=usual, nights_at_level=phone.nights_at_level + 1), shared)

    if (
        spell is None
    ):  # Without the nights that stand out, a phone whose nights differ much would never be known to.
        phone = replace(phone, usual=[*phone.usual, _SPELL_DEVIATIONS * phone.deviation][-_NIGHTS_KEPT:])
    spell = _longer(spell, shared.shift, kept)
    if spell.confirmed or spell.nights < spell.needed or not _is_proven(phone, spell, kept):
        return Conclusion(replace(phone, spell=spell), shared)
    # Odd nights are mostly slow, so a phone whose few nights were slower has only come back to itself.
    is_young = phone.nights_at_level + 1 < LEVEL_POINTS and not spell.update
    is_news = spell.shift > 0 or not (is_young or phone.dismissed)
    confirmed = replace(phone, spell=replace(spell, confirmed=True))
    return Conclusion(confirmed, shared, "confirmed" if is_news else None)


def adopt(phone: Phone, series: Collection[str], *, dismissed: bool = False) -> Phone:
    """Ends a spell by making it the phone's level. Each of `series` starts that level with its next point there."""
    return Phone(phone.usual, behind=sorted(series), dismissed=dismissed, night=phone.night)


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
    spell = phone.spell
    if not _are_enough(phone, witnesses):
        return Shared(spell.shift, in_spell=True) if spell else Shared()
    shift = median(one.move for one in witnesses)
    deviation = max(_error(witnesses), phone.deviation)
    stands_out = reaches(abs(shift), max(_least(witnesses), _SPELL_DEVIATIONS * deviation))
    if stands_out or (spell is not None and shift / spell.shift > 1 / 2):
        return Shared(shift, in_spell=True)
    # As far as the shift is only its witnesses' own noise, taking it out would make every series noisier.
    return Shared(shift * (1 - (_error(witnesses) / max(deviation, abs(shift))) ** 2))


def _error(witnesses: Sequence[Witness], nights: int = 1) -> float:
    """Gives the standard error of their median. More nights do not make the earlier level any surer."""
    variance = median(one.variance * (1 / nights + one.uncertainty) for one in witnesses)
    return math.sqrt(math.pi / 2 * variance / len(witnesses))


def _is_proven(phone: Phone, spell: Spell, witnesses: Sequence[Witness]) -> bool:
    nights = len(spell.shifts)
    of_nights = phone.deviation * math.sqrt(1 / nights + median(one.uncertainty for one in witnesses))
    bar = _INCIDENT_DEVIATIONS * max(of_nights, _error(witnesses, nights))
    return reaches(abs(spell.shift), max(bar, _least(witnesses)))


def _least(witnesses: Sequence[Witness]) -> float:
    return median(one.least for one in witnesses)


def _is_plainly_over(spell: Spell, witnesses: Sequence[Witness]) -> bool:
    left = spell.shift - median(one.move for one in witnesses)
    return len(witnesses) >= _MIN_WITNESSES and left > 2 * _SPELL_DEVIATIONS * _error(witnesses)


def _longer(spell: Spell | None, shift: float, witnesses: Sequence[Witness]) -> Spell:
    moves = dict(spell.moves) if spell else {}
    for one in witnesses:
        moves[one.series] = [*moves.get(one.series, []), one.move][-LEVEL_POINTS:]
    if spell:
        shifts = [*spell.shifts, shift][-LEVEL_POINTS:]
        return replace(spell, shifts=shifts, moves=moves, nights=spell.nights + 1, calm_nights=0)
    updates = [one.update for one in witnesses if one.update]
    update = updates[0] if 2 * len(updates) > len(witnesses) else None
    return Spell([shift], moves, witnesses[0].point, update)
