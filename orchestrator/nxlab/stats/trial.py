"""One suspect on one night, with the series around it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from nxlab.stats import detect, sequential
from nxlab.stats.baseline import Artifact, Baseline, Point, Update, fit
from nxlab.stats.detect import Rules
from nxlab.stats.sequential import Verdict
from nxlab.stats.shifts import Suspect


@dataclass(frozen=True)
class Finding:
    """What one test shows, on the metric's scale."""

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

    @property
    def last_good(self) -> Point:
        return self._point(self.suspect.last_good)

    @property
    def reference(self) -> Point:
        """Its artifacts are the good ones."""
        return self._point(self.suspect.early or self.suspect.last_good)

    @property
    def newest(self) -> Point:
        """Its artifacts are the new ones."""
        return self._point(self.suspect.newer or self.suspect.point)

    @cached_property
    def phone(self) -> str:
        return self._point(self.suspect.point).phone

    @cached_property
    def untested(self) -> tuple[Artifact, ...]:
        """The artifacts that differ from the last good ones, and from those since shown to be as good."""
        new, same = self.newest.provenance, self._point(self.suspect.same or self.reference.id)
        return new.new_artifacts(self.reference.provenance) and new.new_artifacts(same.provenance)

    @cached_property
    def updates(self) -> tuple[Update, ...]:
        """On this phone, since its own last good point."""
        own = [point for point in self.good_points if point.phone == self.phone]
        return self._point(self.suspect.point).provenance.updates(own[-1].provenance) if own else ()

    @property
    def changed(self) -> tuple[Artifact | Update, ...]:
        return *self.newest.provenance.new_artifacts(self.last_good.provenance), *self.updates

    @property
    def block(self) -> int:
        """For `pair_order`."""
        swapping = self.reference.provenance.runner != self.newest.provenance.runner
        return sequential.RUNNER_BLOCK if swapping and self.rules.metric.timed else 1

    @cached_property
    def watchable(self) -> bool:
        """Is there a move to hold against history, and a history to hold it against?"""
        point, suspect = self._point(self.suspect.point), self.suspect
        return not suspect.routine and detect.has_history(self.good_points, self.history, point, suspect.sign)

    @property
    def siblings(self) -> list[str]:
        """The other phones that have a history: those checked so far first, then the best known."""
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
