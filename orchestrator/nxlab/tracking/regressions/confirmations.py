"""Judges each new point, and takes a suspect through its reruns to a decision.

Every step reads rows, works outside any transaction, and writes only if the rows are as it read them. Jobs are
submitted under ids that follow from the rows. So a step may be cut short, or be taken by two workers at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nxlab.fleet import views as device_views
from nxlab.jobs.submit.submission import Submissions
from nxlab.readings import MetricKey, score_key
from nxlab.stats.detect import Suspect
from nxlab.store import devices, jobs, regressions, series
from nxlab.store.database import Connection, Database
from nxlab.store.nightly_records import ConfirmationRecord, Rerun
from nxlab.store.records import Sender
from nxlab.tracking.regressions import decisions, evidence
from nxlab.tracking.regressions.history import SeriesHistory, unconfirmed
from nxlab.tracking.regressions.reruns import FIT, Reruns

_USER = "nxlab:confirm"  # for lists and for fair shares; no token can have this name
_MAX_RETAKES = 3  # between two points, so that a phone that comes and goes is not kept busy


def with_work(connection: Connection) -> list[str]:
    """Lists the series that `step` could move on."""
    under_way = regressions.all_confirmations(connection)
    waiting = jobs.unfinished_among(connection, [rerun["job"] for one in under_way for rerun in one.reruns])
    blocked = {one.series_id for one in under_way if any(rerun["job"] in waiting for rerun in one.reruns)}
    found = [
        *(one.series_id for one in under_way),
        *series.with_pending_points(connection),
        *_to_retake(connection),
    ]
    return [series_id for series_id in dict.fromkeys(found) if series_id not in blocked]


def any_under_way(connection: Connection) -> bool:
    return bool(series.jobs_of_pending_points(connection) or regressions.all_confirmations(connection))


@dataclass(frozen=True)
class Confirmations:
    database: Database
    submissions: Submissions
    public_url: str | None

    def step(self, series_id: str) -> bool:
        """Returns whether another step may follow at once."""
        with self.database.read() as connection:
            under_way = regressions.find_confirmation(connection, series_id)
        return self._start(series_id) if under_way is None else self._continue(under_way)

    def _start(self, series_id: str) -> bool:
        with self.database.read() as connection:
            kin = series.kin(connection, series_id)
            pending = series.first_pending_id(connection, *kin)
            # Related series are confirmed one at a time, oldest point first.
            if regressions.find_confirmation(connection, *kin):
                return False
            if pending != series.first_pending_id(connection, series_id):
                return False
            if pending is None and series_id not in _to_retake(connection):
                return False
            point_id = pending or series.last_point_id(connection, *kin)
            if point_id in series.unpooled(connection, series_id):
                return False
            history = SeriesHistory(connection, series_id, point_id)
        suspects = history.suspects() if pending else unconfirmed(history.regressions)
        with self.database.write() as connection:
            now = (
                regressions.find_confirmation(connection, *kin),
                series.first_pending_id(connection, *kin),
                regressions.open_of(connection, *kin),
            )
            if now != (None, pending, history.regressions):
                return True
            for regression in history.regressions:
                regressions.update(
                    connection, regression.id, retakes=0 if pending else regression.retakes + 1
                )
            if suspects:
                regressions.start_confirmation(connection, series_id, point_id, suspects)
            else:
                series.set_judged(connection, point_id)
        return True

    def _continue(self, confirmation: ConfirmationRecord) -> bool:
        series_id, done = confirmation.series_id, confirmation.reruns
        with self.database.read(slow=True) as connection:
            if regressions.find_confirmation(connection, series_id) != confirmation:
                return True
            if jobs.unfinished_among(connection, [rerun["job"] for rerun in done]):
                return False
            history = SeriesHistory(connection, series_id, confirmation.point_id)
            suspects = confirmation.suspects
            each = [
                Reruns(connection, history, key, one, done, _filed_under(key, suspects))
                for key, one in suspects.items()
            ]
            # Stored labs hold jobs under ids of this form.
            wanted = {
                f"inquiry-{confirmation.id}-{len(done)}-{rerun['metric']}-{rerun['device']}": (reruns, rerun)
                for reruns in each
                if (rerun := reruns.wanted())
            }
            gathered = [] if wanted else [evidence.gather(connection, reruns) for reruns in each]
        for request_id, (reruns, rerun) in wanted.items():
            sender = Sender(user=_USER, role="confirmation", parent=reruns.cause)
            submitted = self.submissions.submit_unattended(reruns.request(rerun, request_id), sender)
            rerun["job"], rerun["error"] = submitted["job"], submitted["error"]
        with self.database.write() as connection:
            if regressions.find_confirmation(connection, series_id) != confirmation:
                return True
            if wanted:
                regressions.set_reruns(
                    connection, confirmation.id, done + [one for _, one in wanted.values()]
                )
                for reruns, rerun in wanted.values():
                    self._announce(connection, reruns, rerun)
            else:
                decisions.settle(connection, series_id, confirmation.point_id, gathered, self.public_url)
                regressions.end_confirmation(connection, series_id)
                series.set_judged(connection, confirmation.point_id)
        return True

    def _announce(self, connection: Connection, reruns: Reruns, rerun: Rerun) -> None:
        """Mentions a rerun in the log of the job that caused it."""
        if rerun["job"] and jobs.existing_among(connection, [reruns.cause]):
            line = f"{reruns.trial.rules.metric.name} is being checked by rerun {rerun['job']}"
            self.submissions.transitions.journal.record(connection, reruns.cause, line, rerun["device"])


def _filed_under(key: MetricKey, suspects: Mapping[MetricKey, Suspect]) -> MetricKey:
    """One run of a data set gives all its scores, so those that are suspect for the same points share reruns."""

    def need(key: MetricKey) -> object:
        score, suspect = score_key(key), suspects[key]
        return (score.dataset, suspect.last_good, suspect.point, suspect.newer) if score else key

    return min(other for other in suspects if need(other) == need(key))


def _to_retake(connection: Connection) -> list[str]:
    """Lists the series with an unconfirmed regression for which a phone has come back."""
    waiting = regressions.waiting_for_phones(connection, _MAX_RETAKES)
    known = devices.everything(connection) if waiting else []
    back = {device.id for device in known if device_views.state(device) in FIT}
    return [one.series_id for one in waiting if back.intersection(one.waiting_for or ())]
