"""Judges an attempt whose device is free again, then ends its run or sends it back to the queue."""

import threading
import time
from dataclasses import dataclass, replace

from nxlab.documents import checks
from nxlab.documents.convert import error_document, error_from
from nxlab.errors import Fault, LabError
from nxlab.fleet import records, views
from nxlab.fleet.selectors import Target
from nxlab.jobs import evidence, faults, policy, viewers
from nxlab.jobs.kinds import advice
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Sessions, attempt_folder
from nxlab.jobs.kinds.table import KINDS
from nxlab.jobs.policy import DeviceAction, Retry
from nxlab.jobs.states import Transitions
from nxlab.settings import HealthPolicy
from nxlab.store import attempts, counters, devices, jobs, runs, workloads
from nxlab.store.database import Connection, Database
from nxlab.store.enums import AttemptState, Condition, RunState
from nxlab.store.records import AttemptRecord, JobRecord, RunRecord, RunResult


def after_release(
    connection: Connection, attempt: AttemptRecord, error: LabError, health: HealthPolicy
) -> None:
    """Applies the policy to the device on which an attempt met an error."""
    device, action = attempt.device["id"], policy.device_action(error)
    if action == DeviceAction.NONE:
        return
    devices.update(connection, device, probed_at=None)
    if action == DeviceAction.MARK_IN_USE:
        records.set_condition(connection, device, Condition.IN_USE_ELSEWHERE, "in use by another lab")
    elif action != DeviceAction.PROBE:
        records.set_condition(connection, device, Condition.HELD, "being checked after an interrupted run")
    if action == DeviceAction.CALL_PERSON:
        records.needs_person(connection, device, error.message)
    elif action == DeviceAction.STRIKE:
        _strike(connection, attempt, error, health)


def _strike(connection: Connection, attempt: AttemptRecord, error: LabError, health: HealthPolicy) -> None:
    if (device := devices.find(connection, attempt.device["id"])) is None:
        return
    result = policy.strike(device.strikes, device.quarantines, attempt.job_id, health)
    devices.update(connection, device.id, strikes=result.strikes)
    if result.quarantine_s is not None and not device.quarantine:
        last = viewers.message(error_document(error))  # everyone can read a device's state
        reason = f"device faults in {len(result.strikes)} jobs in a row; the last: {last}"
        records.quarantine(connection, device, result.quarantine_s, reason)


@dataclass(frozen=True)
class Settler:
    database: Database
    transitions: Transitions
    sessions: Sessions
    health: HealthPolicy
    rematch: threading.Event

    def settle(self, attempt_id: str) -> None:
        with self.database.read() as connection:
            attempt = attempts.get(connection, attempt_id)
            job = jobs.get(connection, attempt.job_id)
        if attempt.state != AttemptState.JUDGING:
            return
        outcome, error = None, error_from(attempt.error) if attempt.error else None
        if error is None:
            try:
                with faults.owned():
                    outcome = KINDS[job.kind].judge(session := self.sessions.open(job, attempt))
                    advice.add(session, outcome)
                outcome = _narrowed(job, outcome)
                failure = _decide(job, outcome).error
                error = error_from(failure) if failure else None
            except LabError as raised:
                error = raised
            if error and (cause := self.sessions.library.true_cause(job.sides, error)) is not error:
                outcome, error = None, cause
        if policy.attempt_state(error) not in (AttemptState.FAILED, AttemptState.ERROR):
            evidence.discard(attempt_folder(self.sessions.artifacts, attempt))
        with self.database.write() as connection:
            self.conclude(connection, attempt, outcome, error)
        self.rematch.set()

    def conclude(
        self,
        connection: Connection,
        attempt: AttemptRecord,
        outcome: JudgedRun | None,
        error: LabError | None,
    ) -> None:
        state, device = policy.attempt_state(error), attempt.device["id"]
        deferred = state == AttemptState.DEFERRED
        document = error_document(error) if error and state != AttemptState.CANCELLED else None
        if not self.transitions.end_attempt(connection, attempt.id, state, document):
            return
        job, run = jobs.get(connection, attempt.job_id), runs.get(connection, attempt.run_id)
        fault = document["kind"] if document and not deferred else "none"
        counters.add(connection, "attempts", outcome=state, fault=fault)
        counters.observe(connection, "analysis", time.time() - (attempt.released_at or attempt.started_at))
        journal = self.transitions.journal
        word = "compared" if outcome and outcome.comparison else state
        journal.record(connection, job.id, f"{word}: {document['message']}" if document else word, device)
        self._update_standing(connection, job, attempt, outcome, error)

        avoid = run.avoid if deferred else [*run.avoid, device]
        if error is None or not self._will_retry(connection, run, attempt, error, avoid):
            result = _result(job, outcome) if outcome else None
            self.transitions.end_run(connection, run, RunState(state), document, result)
        elif job.cancel:
            self.transitions.end_run(connection, run, RunState.CANCELLED, None)
        else:
            journal.record(connection, job.id, "back in the queue", device)
            self.transitions.requeue(connection, job, run, avoid, deferred=deferred)

    def _update_standing(
        self,
        connection: Connection,
        job: JobRecord,
        attempt: AttemptRecord,
        outcome: JudgedRun | None,
        error: LabError | None,
    ) -> None:
        """Faults met on the device were counted at its release. These are the ones found in what it sent back."""
        used = [side.workload for side in job.sides if side.workload]
        if outcome is not None and not (error and error.kind == Fault.DEVICE):
            records.worked(connection, attempt.device["id"])
            if outcome.measurement["cycles"] is not None:
                workloads.prove(connection, used)
        elif (
            error
            and not attempt.error
            and policy.strikes_device(error, proven=workloads.all_proven(connection, used))
        ):
            _strike(connection, attempt, error, self.health)

    def _will_retry(
        self,
        connection: Connection,
        run: RunRecord,
        attempt: AttemptRecord,
        error: LabError,
        avoid: list[str],
    ) -> bool:
        limit = self.transitions.settings.max_attempts
        retry = policy.retry(error, needs_person=attempt.needs_person, tries=len(avoid), max_attempts=limit)
        if retry == Retry.ELSEWHERE:
            others = views.matching(devices.working(connection), Target.decode(run.target))
            return any(device.id not in avoid for device in others)
        return retry == Retry.YES


def _narrowed(job: JobRecord, outcome: JudgedRun) -> JudgedRun:
    metrics = job.options.get("only_metrics")
    return replace(outcome, checks=checks.narrowed(outcome.checks, metrics)) if metrics else outcome


def _decide(job: JobRecord, outcome: JudgedRun) -> checks.Decision:
    return checks.decide(outcome.checks, comparing=job.kind == "compare", publishing="publish" in job.options)


def _result(job: JobRecord, outcome: JudgedRun) -> RunResult:
    return {
        **outcome.measurement,
        "comparison": outcome.comparison,
        "checks": outcome.checks,
        "verdict": _decide(job, outcome).verdict,
    }
