"""Runs a coordinator's background work, which includes sending the outbox to the webhook."""

import html
import logging
import threading
import time
from collections.abc import Callable

import httpx

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.errors import LabError
from nxlab.fleet import recovery
from nxlab.jobs.queue import matcher, waiting
from nxlab.server.coordinator import durable, nightly
from nxlab.server.coordinator.lab import Lab
from nxlab.server.coordinator.membership import Membership, revive
from nxlab.settings import WebhookSettings
from nxlab.store import devices, jobs, notices, suites
from nxlab.store.database import UNAVAILABLE, Database, cause
from nxlab.store.records import NoticeRecord
from nxlab.tracking.regressions import confirmations

_log = logging.getLogger(__name__)
_TIMEOUT_S = 10
_MAX_TRIES = 17  # with doubling waits, about a day and a half
_HOUR_S = 3600
_JOURNAL_GAP_S = 0.1
_GATHER_S_PER_RUN = 0.0005
_MAX_GATHER_S = 0.5


def deliver_notices(database: Database, webhook: WebhookSettings | None) -> None:
    with database.read() as connection:
        due = notices.due(connection, time.time())
    # Slack takes one message a second, and the worker waits that long between calls.
    for notice in due[:1] if webhook and webhook.format == "slack" else due:
        tries = notice.tries + 1
        retry_at = time.time() + _TIMEOUT_S * (tries > 1) + 2**tries if tries < _MAX_TRIES else None
        with database.write() as connection:
            claimed = notices.claim(connection, notice, retry_at)
        if claimed and _send(webhook, notice):
            with database.write() as connection:
                notices.mark_sent(connection, notice.id)


def _send(webhook: WebhookSettings | None, notice: NoticeRecord) -> bool:
    _log.info("%s: %s", notice.event, notice.text)
    if webhook is None:
        return True
    if webhook.format == "slack":
        # Escaped, so that a name cannot become a link or a mention.
        body = {"text": html.escape(notice.text, quote=False), "mrkdwn": False}
    else:
        head = {
            "schema_version": SCHEMA_VERSION,
            "id": notice.id,
            "event": notice.event,
            "at": iso(notice.created_at),
        }
        body = {**notice.details, **head, "text": notice.text}
    try:
        httpx.post(webhook.url, json=body, timeout=_TIMEOUT_S).raise_for_status()
    except (httpx.HTTPError, ValueError) as error:  # the latter for an unknown kind of proxy
        # Only the type, as the text holds the URL, which is a secret.
        _log.warning("The webhook did not take notice %s (%s)", notice.id, type(error).__name__)
        return False
    return True


class Worker:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._membership = Membership(lab.database, lab.durable, lab.settings.scheduling.worker_timeout_s)

    def start(self) -> None:
        lab, membership = self._lab, self._membership
        lab.durable.configure(membership.id)
        durable.register(lab.durable, lab.preparer, lab.executor, lab.settler)
        if lab.database.shared:
            membership.beat()
            _log.info("Joined as worker %s", membership.id)
            self._every(min(1, lab.settings.scheduling.worker_timeout_s / 5), membership.beat)
        lab.durable.launch()
        lab.fleet.start(lambda: membership.leading, lab.stopping)
        self._every(1, self._match, wake=lab.rematch)
        self._every(60, self._flush_journal, wake=lab.journal.pending)
        self._every(0.5, self._poll_cancels)
        if lab.database.shared:
            self._every(3, membership.adopt_orphans, leader_only=True)
        self._every(1, lambda: waiting.expire(lab.database, lab.transitions), leader_only=True)
        self._every(1, lambda: deliver_notices(lab.database, lab.settings.webhook), leader_only=True)
        self._every(1, lambda: nightly.run_nights(lab.nights), leader_only=True)
        self._every(1, lambda: nightly.judge_points(lab.confirmations, lab.stopping), leader_only=True)
        # A phone that could not be probed changes its id once it can be, as when it is authorised.
        self._every(
            5, lambda: waiting.drop_stranded(lab.database, lab.transitions, named_only=True), leader_only=True
        )
        self._every(5, lambda: revive(lab.database, lab.durable, lab.executor, lab.settler), leader_only=True)
        self._every(5, lambda: lab.durable.resume_stalled(membership.id))
        self._every(2, lab.allowances.cancel_overlong, leader_only=True)
        self._every(2, lambda: recovery.watch_outages(lab.database, lab.settings.health), leader_only=True)
        self._every(_HOUR_S, self._tidy, leader_only=True)

    def stop(self) -> None:
        """Attempts in flight go on by themselves on their phones, and are picked up again by the next worker."""
        self._lab.stopping.set()
        try:
            self._lab.journal.flush()
            self._membership.leave()
        except UNAVAILABLE:
            _log.warning("Stopped without reaching the database")
        self._lab.mlia.close()
        self._lab.exporter.close()
        self._lab.explorers.close_all()

    def is_needed(self) -> bool:
        """Says whether a private coordinator has a reason to stay."""
        with self._lab.database.read() as connection:
            return (
                self._lab.explorers.any_open()
                or jobs.any_unfinished(connection)
                or devices.any_reserved(connection)
                or bool(suites.names(connection))
                or confirmations.any_under_way(connection)
            )

    def _every(
        self,
        period_s: float,
        action: Callable[[], object],
        *,
        wake: threading.Event | None = None,
        leader_only: bool = False,
    ) -> None:
        def loop() -> None:
            while not self._lab.stopping.is_set():
                if wake is not None:
                    wake.clear()
                try:
                    if self._membership.leading or not leader_only:
                        action()
                except UNAVAILABLE as error:
                    _log.warning("The database is not available: %s", cause(error))
                except LabError as error:
                    _log.warning("Background work was put off: %s", error.message)
                except Exception:
                    _log.exception("Background work failed")
                (wake or self._lab.stopping).wait(period_s)

        threading.Thread(target=loop, daemon=True).start()

    def _match(self) -> None:
        matcher.match(self._lab.database, self._lab.transitions, self._lab.durable)
        time.sleep(self._gather_s())

    def _poll_cancels(self) -> None:
        self._lab.cancels.poll()
        time.sleep(self._gather_s())

    def _flush_journal(self) -> None:
        self._lab.journal.flush()
        time.sleep(_JOURNAL_GAP_S + self._gather_s())

    def _gather_s(self) -> float:
        """A pass costs much the same for one item as for ten, so a busy lab lets a few gather."""
        return min(self._lab.durable.load * _GATHER_S_PER_RUN, _MAX_GATHER_S)

    def _tidy(self) -> None:
        self._lab.durable.prune(_HOUR_S)
        self._lab.retention.collect(dry_run=False)
