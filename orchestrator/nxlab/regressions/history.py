"""Loads a series' points for the detector."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nxlab.documents.metrics import METRICS, MetricName
from nxlab.documents.nightly import Cause, PointProvenance
from nxlab.stats import detect, hindsight
from nxlab.stats.baseline import PEER_POINTS, PEERS, peer_noise
from nxlab.stats.detect import Point, Provenance, Suspect
from nxlab.stats.judging import SuspectHistory, worth_retrying
from nxlab.store import devices, jobs, regressions, series
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord, RegressionRecord, SeriesRecord

_WINDOW_POINTS = 1000


class SeriesHistory:
    """A series up to one of its points, and its open regressions."""

    def __init__(self, connection: Connection, series_id: str, point_id: int) -> None:
        self.series = series.get(connection, series_id)
        self.regressions = regressions.open_of(connection, series_id)
        named = [int(one.last_good) for found in self.regressions for one in found.suspects.values()]
        window = series.timely_window(connection, series_id, point_id, _WINDOW_POINTS, named)
        self.points = {str(point.id): point for point in window}
        self._kept_jobs = jobs.existing_among(connection, {point.job_id for point in window})
        self._last = str(point_id)
        self._min_effect = self.series.min_effect_percent / 100
        self._series_count = len(series.live_ids(connection))
        self._peers = peer_noise(_peer_histories(connection, self.series))
        self._retired = {point.device for point in window} - devices.ids(connection)

    def suspects(self) -> dict[MetricName, Suspect]:
        """The last point's suspects, and the unconfirmed ones that are worth another try."""
        found = {metric: suspect for metric in METRICS if (suspect := self._suspect(metric))}
        earlier = unconfirmed(self.regressions).items()
        return {
            metric: one for metric, one in earlier if worth_retrying(self.of_suspect(metric, one))
        } | found

    def _suspect(self, metric: MetricName) -> Suspect | None:
        history = self._points(metric)
        if not history or history[-1].id != self._last:
            return None
        found = detect.suspect(history, metric, self._series_count, self._min_effect, self._peers)
        if found is None:
            return None
        # Where gc has taken the last good job, an earlier one stands in.
        good = [one.id for one in history if int(one.id) <= int(found.last_good)]
        kept = [point for point in good if self.points[point].job_id in self._kept_jobs]
        return replace(found, last_good=kept[-1]) if kept else found

    def changes(self) -> list[tuple[MetricName, Suspect]]:
        """What the points show in hindsight, whatever the reruns made of them."""
        return [
            (metric, change)
            for metric in METRICS
            for change in hindsight.changes(self._points(metric), self._series_count, self._min_effect)
        ]

    def of_suspect(self, metric: MetricName, suspect: Suspect) -> SuspectHistory:
        history = self._points(metric, like=suspect.point, own_app=self.own_app(suspect))
        return SuspectHistory(
            history, suspect, metric, self._series_count, self._min_effect, self._peers, self._retired
        )

    def own_app(self, suspect: Suspect) -> bool:
        """A phone's own app cannot be put back for a rerun, so it is tested as part of the firmware."""
        return any(
            self.points[at].provenance["runner_name"] is None for at in (suspect.last_good, suspect.point)
        )

    def named(self, past: SuspectHistory, causes: Iterable[Cause]) -> list[Cause]:
        """The causes, with the phone's own app told apart from its firmware again."""
        own = [point for point in past.good_points if point.phone == past.newest.phone]
        if not own or not self.own_app(past.suspect):
            return list(causes)
        old, new = self.points[own[-1].id].provenance, self.points[past.newest.id].provenance
        parts: list[Cause] = ["runner"] if _runner(old) != _runner(new) else []
        if old["firmware"] != new["firmware"]:
            parts.append("firmware")
        return [name for cause in causes for name in (parts if cause == "firmware" else [cause])]

    def _points(self, metric: MetricName, *, like: str = "", own_app: bool = False) -> list[Point]:
        """Cycles are comparable only among points with the same operators off NX as `like`, or as the last."""
        points = list(self.points.values())
        if metric == "cycles" and (counted := [point for point in points if metric in point.readings]):
            off_nx = self.points.get(like, counted[-1]).provenance.get("off_nx")
            points = [point for point in counted if point.provenance.get("off_nx") == off_nx]
        return _for_detector(points, metric, own_app=own_app)


def unconfirmed(open_regressions: Iterable[RegressionRecord]) -> dict[MetricName, Suspect]:
    return {
        metric: regression.suspects[metric]
        for regression in open_regressions
        for metric, evidence in regression.evidence.items()
        if evidence["state"] == "unconfirmed"
    }


def _for_detector(points: Iterable[PointRecord], metric: MetricName, *, own_app: bool = False) -> list[Point]:
    result = []
    for point in points:
        reading = point.readings.get(metric)
        if reading and not reading.disputed and reading.value and all(reading.samples):
            stored = point.provenance
            runner, firmware = _runner(stored), stored["firmware"]
            versions = (None, f"{firmware} {runner}") if own_app else (runner, firmware)
            provenance = Provenance(stored["model"], stored["toolchain"], *versions)
            mark = point.marks.get(metric)
            result.append(
                Point(str(point.id), reading.value, point.device, reading.samples, provenance, mark)
            )
    return result


def _peer_histories(connection: Connection, like: SeriesRecord) -> Iterator[list[Point]]:
    for peer in series.peers(connection, like, PEERS):
        # A point that is still to be judged may be a step, which is no noise.
        yield _for_detector(series.last_timely_points(connection, peer, PEER_POINTS, judged=True), "latency")


def _runner(provenance: PointProvenance) -> str:
    return f"{provenance['runner']} {provenance['layer']}"
