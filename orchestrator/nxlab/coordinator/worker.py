"""The background work of a coordinator."""

import logging
import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from nxlab.admin import retention
from nxlab.coordinator import revival, webhook, workflows
from nxlab.coordinator.lab import Lab
from nxlab.coordinator.membership import Membership
from nxlab.errors import LabError
from nxlab.jobs.queue import matcher, waiting
from nxlab.store.database import UNAVAILABLE, cause
from nxlab.store.tables import devices

_log = logging.getLogger(__name__)
_HOUR_S = 3600
_JOURNAL_GAP_S = 0.1


class Worker:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._membership = Membership(lab)

    def start(self) -> None:
        lab, membership = self._lab, self._membership
        lab.queue.configure(membership.id)
        workflows.register(lab)
        if lab.database.shared:
            membership.beat()
            _log.info("Joined as worker %s", membership.id)
            self._every(min(1, lab.settings.scheduling.worker_timeout_s / 5), membership.beat)
        lab.queue.launch()
        lab.fleet.start(lambda: membership.leading, lab.stopping)
        self._every(1, lambda: matcher.match(lab), wake=lab.rematch)
        self._every(60, self._flush_journal, wake=lab.journal.pending)
        self._every(0.5, lab.cancels.poll)
        if lab.database.shared:
            self._every(3, membership.adopt_orphans, leader_only=True)
        for chore in (lambda: waiting.expire(lab), lambda: webhook.deliver(lab), *lab.chores):
            self._every(1, chore, leader_only=True)
        # A phone that could not be probed changes its id once it can be, as when it is authorised.
        self._every(5, lambda: waiting.drop_stranded(lab, named_only=True), leader_only=True)
        self._every(5, lambda: revival.revive(lab), leader_only=True)
        self._every(5, lambda: lab.queue.resume_stalled(membership.id))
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
        self._lab.explorers.close_all()

    def is_needed(self) -> bool:
        """Whether a private coordinator has a reason to stay."""
        if self._lab.has_unfinished_jobs() or self._lab.explorers.any_open():
            return True
        with self._lab.database.read() as connection:
            reserved = connection.scalar(sa.select(devices.c.id).where(devices.c.reservation.is_not(None)))
            return reserved is not None or any(reason(connection) for reason in self._lab.stay_up)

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

    def _flush_journal(self) -> None:
        self._lab.journal.flush()
        time.sleep(_JOURNAL_GAP_S)

    def _tidy(self) -> None:
        self._lab.queue.prune(_HOUR_S)
        retention.collect(self._lab, self._lab.settings.storage.keep_days, dry_run=False)
