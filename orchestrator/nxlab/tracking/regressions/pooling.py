"""Finds what a night's points share on each phone, before they are judged, and follows the phones' spells."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target
from nxlab.readings import MetricKey, metric_of
from nxlab.stats import phones
from nxlab.stats.baseline import Shared
from nxlab.stats.phones import Phone, Witness
from nxlab.store import devices, incidents, jobs, runs, series, suites
from nxlab.store.database import Connection, Database
from nxlab.store.enums import RegressionState, RunState
from nxlab.store.nightly_records import NightRecord, PhoneNightRecord, PhoneRecord, PointRecord
from nxlab.tracking.regressions import history
from nxlab.tracking.regressions import incidents as alerts
from nxlab.tracking.regressions.reruns import FIT

_Witnesses = dict[tuple[int, MetricKey], Witness | None]  # by point and metric


def pool(database: Database) -> None:
    """Makes the points of each night ready for judging, once no more of them can be expected soon."""
    with database.read() as connection:
        if not (waiting := series.unpooled(connection)):
            return
        by_night: dict[int, list[int]] = {}
        for night in suites.running_nights(connection):
            started = set(suites.jobs_of(connection, night.id))
            own = [point for point, job in waiting.items() if job in started]
            waiting = {point: job for point, job in waiting.items() if job not in started}
            if own and not _expects_more(connection, night.id):
                by_night[night.id] = own
        # A job can end before its entry has noted it. Other points belong to nights that are over.
        strays = [point for point, job in waiting.items() if not _is_of_running_night(connection, job)]
    if strays:
        with database.write() as connection:
            for point in strays:
                series.set_shared(connection, point, {})
    for night_id, point_ids in by_night.items():
        with database.read(slow=True) as connection:
            found = {
                (point.id, key): witness
                for point in series.points_among(connection, point_ids)
                for key, witness in history.recent(connection, point).witnesses().items()
            }
        with database.write() as connection:
            unpooled, tonight = series.unpooled(connection), suites.find_night(connection, night_id)
            if tonight and all(point in unpooled for point in point_ids):
                _share(connection, tonight, series.points_among(connection, point_ids), found)


def conclude(connection: Connection, night: NightRecord, public_url: str | None) -> None:
    """Ends the night for its phones. All its points must have been judged."""
    tonight, known = (
        incidents.phone_nights_of(connection, night.id),
        incidents.phones_of(connection, night.suite),
    )
    incidents.forget_phone_nights(connection, night.id)
    if suites.find(connection, night.suite) is None:
        return
    points = series.points_among(
        connection, series.point_ids_of(connection, suites.jobs_of(connection, night.id))
    )
    events = {}
    for (device, key), row in tonight.items():
        record = known.get((device, key)) or PhoneRecord(night.suite, device, key, Phone(), None)
        own = [one for one in points if one.device == device and one.shared and key in one.shared]
        marks = [(one.series_id, one.marks.get(key)) for one in points]
        found = phones.conclude(record.phone, str(night.id), row.witnesses, marks)
        known[device, key], events[device, key] = replace(record, phone=found.phone), found.event
        if found.shared != row.shared and record.phone.night != str(night.id):
            for point in series.points_among(connection, [one.id for one in own]):
                series.set_shared(connection, point.id, {**(point.shared or {}), key: found.shared})
    for (device, key), event in events.items():
        record = known[device, key]
        if event == "confirmed":
            others = [one.phone for one in known.values() if one.device != device and one.metric == key]
            record = replace(record, incident_id=alerts.raise_spell(connection, record, others, public_url))
        elif event == "recovered":
            record = replace(record, incident_id=None)
        elif record.incident_id:
            alerts.list_spell(connection, record.incident_id, record)
        incidents.put_phone(connection, record)
        if record.phone.is_lasting_harmlessly:
            adopt(connection, record)
    alerts.review(connection)
    forget(connection, night.suite, {device for device, _ in known} - devices.ids(connection))


def adopt(connection: Connection, record: PhoneRecord, *, dismissed: bool = False) -> None:
    """Makes a phone's spell its level, for all of the suite's series."""
    live = [one.id for one in series.of_suite(connection, record.suite) if one.retired_at is None]
    phone = phones.adopt(record.phone, live, dismissed=dismissed)
    incidents.put_phone(connection, replace(record, phone=phone, incident_id=None))


def forget(connection: Connection, suite: str, gone: Collection[str] | None = None) -> None:
    """Retires the spells of the phones that have left the lab, or all those of a suite that has."""
    for device in [None] if gone is None else gone:
        incidents.forget_phones(connection, suite, device)
        alerts.review(connection, ended_as=RegressionState.RETIRED)


def _is_of_running_night(connection: Connection, job_id: str) -> bool:
    entry = suites.entry_of(connection, jobs.find(connection, job_id))
    night = suites.find_night(connection, entry.night_id) if entry else None
    return night is not None and night.finished_at is None


def _expects_more(connection: Connection, night_id: int) -> bool:
    """A job that waits for a phone that is away does not hold up the others."""
    if suites.entries_of(connection, night_id, unsent=True):
        return True
    known = devices.everything(connection)
    fit = [device for device in known if device_views.state(device) in FIT]
    for job_id in jobs.unfinished_among(connection, suites.jobs_of(connection, night_id, baselines=False)):
        left = [run for run in runs.of_job(connection, job_id) if run.finished_at is None]
        if not left or any(
            run.state != RunState.QUEUED or device_views.matching(fit, Target.decode(run.target))
            for run in left
        ):
            return True
    return False


def _share(
    connection: Connection, night: NightRecord, points: Sequence[PointRecord], found: _Witnesses
) -> None:
    known, earlier = (
        incidents.phones_of(connection, night.suite),
        incidents.phone_nights_of(connection, night.id),
    )
    places: defaultdict[tuple[str, MetricKey], list[PointRecord]] = defaultdict(list)
    for point in points:
        for key in point.readings:
            if metric_of(key).timed:
                places[point.device, key].append(point)
    shares: dict[int, dict[MetricKey, Shared]] = {point.id: {} for point in points}
    for (device, key), own in places.items():
        record = known.get((device, key))
        seen = {point.series_id: found.get((point.id, key)) for point in own}
        phone, witnesses, starting = phones.admit(record.phone if record else Phone(), seen)
        if record and starting:
            incidents.put_phone(connection, replace(record, phone=phone))
        for point in own:
            if point.series_id in starting:
                series.mark(connection, point.id, key, phones.NEW_LEVEL)
        witnesses += earlier[device, key].witnesses if (device, key) in earlier else []
        shared = phones.share(phone, witnesses)
        incidents.put_phone_night(connection, PhoneNightRecord(night.id, device, key, shared, witnesses))
        for point in own:
            shares[point.id][key] = shared
    for point_id, of_point in shares.items():
        series.set_shared(connection, point_id, of_point)
