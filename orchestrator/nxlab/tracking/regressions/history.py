"""Loads a series' points for the detector, and keeps the dashboards' ratio of its latest point to its baseline."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import replace

from nxlab.documents.jobs import Conditions
from nxlab.documents.nightly import Cause, PointProvenance, Sensitivity
from nxlab.readings import Metric, MetricKey, costs, metric_of, rank
from nxlab.stats import hindsight, judging, origins, phones
from nxlab.stats.baseline import LEVEL_STARTS, PHONE_STARTS, Shared, reading_of
from nxlab.stats.detect import Point, Provenance, Rules, Suspect
from nxlab.stats.sensitivity import sensitivity
from nxlab.stats.sequential import reaches
from nxlab.stats.trial import Trial
from nxlab.store import devices, incidents, jobs, regressions, series, suites
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord, RegressionRecord, SeriesRecord

_WINDOW_POINTS = 1000
_BASELINE_POINTS = 20
_NOISE_POINTS = 100  # enough to tell a series' level and noise


class SeriesHistory:
    """This holds a series up to one of its points, and its open regressions.

    Changed conditions start a new series, but must not hide a slowdown. So its kin are judged with it, as one.
    """

    def __init__(
        self,
        connection: Connection,
        series_id: str,
        point_id: int,
        *,
        alone: bool = False,
        size: int = _WINDOW_POINTS,
    ) -> None:
        self.series = series.get(connection, series_id)
        self._kin = {series_id: self.series} if alone else series.kin(connection, series_id)
        self.regressions = regressions.open_of(connection, *self._kin)
        named = [
            int(one.early or one.last_good) for found in self.regressions for one in found.suspects.values()
        ]
        window = series.timely_window(connection, self._kin, point_id, size, named)
        self.points = {str(point.id): point for point in window}
        self._kept_jobs = jobs.existing_among(connection, {point.job_id for point in window})
        self._retired = {point.device for point in window} - devices.ids(connection)
        self.last = window[-1]
        # For a published name, each job counts as a night.
        entry = suites.entry_of(connection, jobs.find(connection, self.last.job_id))
        self._night = f"night {entry.night_id}" if entry else f"job {self.last.job_id}"
        self._interleave = bool(entry and entry.cell.interleave)
        self._night_id = entry.night_id if entry else None

    def shared(self, connection: Connection, key: MetricKey) -> dict[str, Shared]:
        """Gives what tonight's reruns owe to each phone."""
        known = incidents.phones_of(connection, self.series.suite) if self.series.suite else {}
        tonight = incidents.shared_on(connection, self._night_id) if self._night_id else {}
        found = {place: one.phone.presumed() for place, one in known.items()} | tonight
        return {device: one for (device, metric), one in found.items() if metric == key}

    def suspects(self) -> dict[MetricKey, Suspect]:
        """Chooses what to rerun for the last point."""
        earlier = unconfirmed(self.regressions)
        keys = dict.fromkeys([*self.last.readings, *earlier])
        return {key: found for key in keys if (found := self._due(key, earlier.get(key)))}

    def _due(self, key: MetricKey, earlier: Suspect | None) -> Suspect | None:
        history = self._points(key, like=earlier.point if earlier else str(self.last.id))
        if not history or history[-1].id != str(self.last.id):
            return earlier if earlier and earlier.tried != self._night else None
        found = judging.due(history, self.rules(key, *(one.id for one in history[-2:])), self._night, earlier)
        if found is None:
            return None
        # Where gc has taken the last good job, an earlier one stands in.
        good = [one.id for one in history if int(one.id) <= int(found.last_good)]
        kept = [point for point in good if self.points[point].job_id in self._kept_jobs]
        return replace(found, last_good=kept[-1]) if kept else found

    def witnesses(self) -> dict[MetricKey, phones.Witness | None]:
        """Gives what the last point shows of its phone, for each timed metric."""
        return {key: self._witness(key) for key in self.last.readings if metric_of(key).timed}

    def _witness(self, key: MetricKey) -> phones.Witness | None:
        own_app = self.last.provenance["runner_name"] is None
        history = self._points(key, own_app=own_app)
        if not history or history[-1].id != str(self.last.id):
            return None
        found = phones.witness(self.series.id, history, self.rules(key, history[-1].id))
        if found is None or found.update is None:
            return found
        before = self.points[next(one.id for one in reversed(history[:-1]) if one.phone == self.last.device)]
        old, new = (versions(one, self._kin[one.series_id]) for one in (before, self.last))
        causes: list[Cause] = [*new.updates(old)] or ["runner"]
        return replace(found, update=origins.origin(causes, self.last.device, new))

    def sensitivity(self) -> Sensitivity | None:
        return sensitivity(self._points("latency"), self.rules("latency"))

    def changes(self) -> list[tuple[MetricKey, Suspect]]:
        """Lists what the points show in hindsight, whatever the reruns made of them."""
        keys = dict.fromkeys(key for point in self.points.values() for key in point.readings)
        return [
            (key, change)
            for key in sorted(keys, key=rank)
            for change in hindsight.changes(self._points(key), self.rules(key).least)
            if self._counts(key, change)
        ]

    def _counts(self, key: MetricKey, change: Suspect) -> bool:
        """A change that is large as a share may still be too small in the metric's own unit."""
        least = self.rules(key, change.last_good, change.point).least
        return least == self.rules(key).least or reaches(abs(change.shift), least)

    def rules(self, key: MetricKey, *point_ids: str) -> Rules:
        """The least effect can depend on the level, so this takes the points between which a change is judged."""
        metric, points = metric_of(key), (self.points[at] for at in point_ids)
        values = [point.readings[key].value for point in points if key in point.readings]
        min_effect = metric.min_effect(self.series.min_effect_percent / 100, *values)
        return Rules(metric, min_effect, self._interleave, long_launches="sustain_s" in self.series.options)

    def trial(self, key: MetricKey, suspect: Suspect) -> Trial:
        history = self._points(key, like=suspect.point, own_app=self.own_app(suspect))
        rules = self.rules(key, suspect.early or suspect.last_good, suspect.newer or suspect.point)
        return Trial(history, suspect, rules, self._night, self._retired)

    def own_app(self, suspect: Suspect) -> bool:
        """A phone's own app cannot be put back for a rerun, so it is tested as part of the firmware."""
        ends = suspect.early or suspect.last_good, suspect.newer or suspect.point
        return any(self.points[at].provenance["runner_name"] is None for at in ends)

    def named(self, trial: Trial, causes: Iterable[Cause]) -> list[Cause]:
        """Names the causes, with the phone's own app told apart from its firmware again."""
        if not (before := self._own_last_good(trial)) or not self.own_app(trial.suspect):
            return list(causes)
        old, new = before.provenance, self.points[trial.suspect.point].provenance
        parts: list[Cause] = ["runner"] if _runner(old) != _runner(new) else []
        if old["firmware"] != new["firmware"]:
            parts.append("firmware")
        return [name for cause in causes for name in (parts if cause == "firmware" else [cause])]

    def conditions(self, trial: Trial) -> tuple[Conditions, Conditions]:
        """Gives the conditions of the suspect's phone, at its last good point and at the suspect one."""
        now = self.points[trial.suspect.point]
        before = self._own_last_good(trial) or now
        return self._kin[before.series_id].conditions, self._kin[now.series_id].conditions

    def _own_last_good(self, trial: Trial) -> PointRecord | None:
        own = [point for point in trial.good_points if point.phone == trial.phone]
        return self.points[own[-1].id] if own else None

    def _points(self, key: MetricKey, *, like: str = "", own_app: bool = False) -> list[Point]:
        """Cycles are comparable only among points with the same operators off NX as `like`, or as the last."""
        metric, result = metric_of(key), []
        points = [point for point in self.points.values() if key in point.readings]
        if metric.sampled_by == "capture" and points:
            off_nx = self.points.get(like, points[-1]).provenance.get("off_nx")
            points = [point for point in points if point.provenance.get("off_nx") == off_nx]
        conditions = {one.id: _conditions(one) for one in self._kin.values()}
        for point in points:
            reading, stored = point.readings[key], point.provenance
            if not reading.disputed and all(map(metric.can_scale, reading.samples)):
                runner, firmware = _runner(stored), stored["firmware"]
                provenance = Provenance(
                    stored["model"],
                    stored["toolchain"],
                    None if own_app else runner,
                    f"{firmware} {runner}" if own_app else firmware,
                    conditions[point.series_id],
                    stored["workload"],
                )
                level, variance = reading_of(metric, reading.samples)
                mark, shared = point.marks.get(key), (point.shared or {}).get(key, Shared())
                result.append(
                    Point(
                        str(point.id),
                        level,
                        point.device,
                        variance,
                        provenance,
                        mark,
                        shared,
                        len(reading.samples),
                    )
                )
        return result


def unconfirmed(open_regressions: Iterable[RegressionRecord]) -> dict[MetricKey, Suspect]:
    return {
        key: regression.suspects[key]
        for regression in open_regressions
        for key, evidence in regression.evidence.items()
        if evidence["state"] == "unconfirmed"
    }


def versions(point: PointRecord, of: SeriesRecord) -> Provenance:
    """Gives a point's versions as people would name them."""
    stored = point.provenance
    runner = stored["runner_name"] or (stored["runner"] or "")[:12]
    return Provenance(
        stored["model"], stored["toolchain"], runner, stored["firmware"], _conditions(of), stored["workload"]
    )


def _conditions(of: SeriesRecord) -> str:
    return json.dumps(of.conditions, sort_keys=True)


def _runner(provenance: PointProvenance) -> str:
    return f"{provenance['runner']} {provenance['layer']}"


def recent(connection: Connection, point: PointRecord) -> SeriesHistory:
    return SeriesHistory(connection, point.series_id, point.id, size=_NOISE_POINTS)


def refresh_changes(connection: Connection, series_id: str) -> None:
    """Stores how far each cost of the latest point is from its baseline, which is no verdict, and the sensitivity."""
    ratios: dict[str, float] = {}
    for point in series.last_timely_points(connection, series_id, 1):
        for metric in costs():
            if (value := _value(point, metric)) and (baseline := _baseline(connection, point, metric)):
                ratios[metric.name] = value / baseline
        series.set_sensitivity(connection, series_id, recent(connection, point).sensitivity())
    series.set_changes(connection, series_id, ratios)


def _baseline(connection: Connection, point: PointRecord, metric: Metric) -> float | None:
    """Takes the median of the level's earlier points or, while a regression is open, of those before it."""
    kin = series.kin(connection, point.series_id)  # so that changed conditions do not hide a slowdown
    last_good = [
        evidence["last_good"]["id"]
        for one in regressions.open_of(connection, *kin)
        if one.direction == "regressed"
        and (evidence := one.evidence.get(metric.name))
        and evidence["state"] != "cleared"
    ]
    window = series.timely_window(connection, kin, min([point.id, *last_good]), _BASELINE_POINTS, [])

    def starts_level(one: PointRecord) -> bool:
        mark = one.marks.get(metric.name)
        return mark in LEVEL_STARTS or (mark in PHONE_STARTS and one.device == point.device)

    start = max((n for n, one in enumerate(window) if starts_level(one)), default=0)
    level = [one for one in window[start:] if _value(one, metric)]
    if metric.sampled_by == "capture":  # an operator that leaves NX takes its cycles with it
        level = [one for one in level if one.provenance.get("off_nx") == point.provenance.get("off_nx")]
    earlier = [one for one in level if one.id != point.id] or level
    # Phones of one model differ by a few per cent, which is no change.
    values = [
        _value(one, metric) for one in [one for one in earlier if one.device == point.device] or earlier
    ]
    return statistics.median(values) if values else None


def _value(point: PointRecord, metric: Metric) -> float:
    """Gives the point's value, or 0 if it has none to go by."""
    reading = point.readings.get(metric.name)
    return reading.value if reading and not reading.disputed else 0
