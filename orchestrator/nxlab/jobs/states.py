"""Every transition of a job, a run and an attempt. Each is part of its caller's transaction."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nxlab.documents.checks import Error, Verdict
from nxlab.documents.jobs import JobKind, Plan, RunDevice
from nxlab.fleet.selectors import Target
from nxlab.jobs import naming, publishing
from nxlab.jobs.journal import Journal
from nxlab.settings import SchedulingSettings
from nxlab.spec.options import Options
from nxlab.stats.sequential import worst
from nxlab.store import attempts, counters, jobs, runs
from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, UNFINISHED_RUNS, AttemptState, JobState, RunState
from nxlab.store.records import (
    AttemptRecord,
    JobHead,
    JobRecord,
    LaneRecord,
    RunRecord,
    RunResult,
    Sender,
    Side,
)

RUNS_WITHOUT_RESULT = (RunState.ERROR, RunState.CANCELLED, RunState.NOT_RUN)
_FINISHED_JOBS = tuple(state for state in JobState if state not in UNFINISHED_JOBS)


@dataclass(frozen=True)
class Transitions:
    """Each move names the states that it may start from, and does nothing from any other."""

    settings: SchedulingSettings
    journal: Journal
    record_results: Callable[[Connection, JobHead], None]  # of a job that has just ended

    def create(
        self,
        connection: Connection,
        kind: JobKind,
        sides: Sequence[Side],
        options: Options,
        sender: Sender,
        request_key: str | None,
    ) -> JobRecord:
        while jobs.find(connection, job_id := secrets.token_hex(4)):
            pass
        return jobs.insert(
            connection,
            job_id,
            JobState.QUEUED,
            request_key=request_key,
            kind=kind,
            name=options.get("name") or " vs ".join(naming.titles(sides)),
            sender=sender,
            options=with_timing_only(options, sides),
            sides=sides,
        )

    def begin_preparing(self, connection: Connection, job_id: str) -> None:
        jobs.move(connection, job_id, UNFINISHED_JOBS, JobState.RUNNING)

    def end_preparing(self, connection: Connection, job_id: str, sides: Sequence[Side]) -> None:
        options = with_timing_only(jobs.get(connection, job_id).options, sides)
        jobs.move(connection, job_id, UNFINISHED_JOBS, JobState.QUEUED, sides=sides, options=options)

    def queue_runs(self, connection: Connection, job: JobHead, plan: Plan, targets: Sequence[Target]) -> None:
        jobs.update(connection, job.id, plan=plan)
        for target in map(Target.encode, targets):
            runs.insert(connection, job.id, target, RunState.QUEUED, **self._waiting(connection, job, target))

    def start_attempt(self, connection: Connection, run: RunRecord, device: RunDevice) -> AttemptRecord:
        job = jobs.get(connection, run.job_id)
        runs.move(
            connection, run.id, [RunState.QUEUED], RunState.RUNNING, lane=None, deadline=None, device=device
        )
        jobs.move(
            connection, job.id, UNFINISHED_JOBS, JobState.RUNNING, virtual=job.virtual or device["virtual"]
        )
        number = len(attempts.of_run(connection, run.id)) + 1
        attempt = AttemptRecord(
            f"{job.id}-{run.id}-{number}",
            job.id,
            run.id,
            number,
            job.user,
            device,
            AttemptState.RUNNING,
            time.time(),
        )
        attempts.insert(connection, attempt)
        return attempt

    def release_attempt(
        self, connection: Connection, attempt_id: str, error: Error | None, *, needs_person: bool
    ) -> bool:
        return attempts.move(
            connection,
            attempt_id,
            [AttemptState.RUNNING],
            AttemptState.JUDGING,
            released_at=time.time(),
            error=error,
            needs_person=needs_person,
        )

    def end_attempt(
        self, connection: Connection, attempt_id: str, state: AttemptState, error: Error | None
    ) -> bool:
        return attempts.move(
            connection, attempt_id, [AttemptState.JUDGING], state, error=error, finished_at=time.time()
        )

    def requeue(
        self,
        connection: Connection,
        job: JobHead,
        run: RunRecord,
        avoid: list[str],
        *,
        deferred: bool = False,
    ) -> None:
        """Sends a run back to its place in the queue. After a fault it waits only so long for a device."""
        values = self._waiting(connection, job, run.target)
        queued_at = run.queued_at if deferred else time.time()  # it never started, so its wait goes on
        deadline = queued_at + self.queue_timeout_s(job)
        if avoid:
            deadline = min(deadline, time.time() + self.settings.retry_wait_s)
        values |= {"queued_at": queued_at, "deadline": deadline, "avoid": avoid}
        values |= {"device": None, "error": None, "result": None, "finished_at": None}
        runs.move(connection, run.id, [RunState.RUNNING, *RUNS_WITHOUT_RESULT], RunState.QUEUED, **values)

    def reopen(self, connection: Connection, job: JobHead, missing: Sequence[RunRecord]) -> None:
        jobs.move(
            connection,
            job.id,
            _FINISHED_JOBS,
            JobState.QUEUED,
            cancel=False,
            error=None,
            verdict=None,
            finished_at=None,
        )
        for run in missing:
            self.requeue(connection, job, run, avoid=[])

    def cancel(self, connection: Connection, job: JobHead, user: str) -> None:
        """Waiting runs end now. Running ones end when their devices have been restored."""
        if job.finished or job.cancel:
            return
        jobs.update(connection, job.id, cancel=True)
        self.journal.record(connection, job.id, f"cancelled by {user}")
        its_runs = runs.of_job(connection, job.id)
        for run in its_runs:
            if run.state == RunState.QUEUED:
                self.end_run(connection, run, RunState.CANCELLED, None)
        if not its_runs:
            self.end_job(connection, job.id, JobState.CANCELLED, None)

    def end_run(
        self,
        connection: Connection,
        run: RunRecord,
        state: RunState,
        error: Error | None,
        result: RunResult | None = None,
    ) -> None:
        """The job ends with its last run."""
        ending: runs.Changes = {"error": error, "result": result, "finished_at": time.time()}
        runs.move(connection, run.id, UNFINISHED_RUNS, state, **ending | {"lane": None, "deadline": None})
        if not runs.any_unfinished(connection, run.job_id):
            ended = runs.of_job(connection, run.job_id)
            failed_first = sorted(ended, key=lambda one: one.state != RunState.FAILED)
            first_error = next((one.error for one in failed_first if one.error), None)
            self.end_job(connection, run.job_id, _job_state(ended), first_error, _verdict(ended))

    def end_job(
        self,
        connection: Connection,
        job_id: str,
        state: JobState,
        error: Error | None,
        verdict: Verdict | None = None,
    ) -> None:
        if state == JobState.PASSED and (
            error := publishing.refused(connection, jobs.get(connection, job_id))
        ):
            state = JobState.FAILED
        job = jobs.move(
            connection, job_id, UNFINISHED_JOBS, state, error=error, verdict=verdict, finished_at=time.time()
        )
        if job is None:
            return
        if state == JobState.PASSED and (tag := job.options.get("publish")):
            self.journal.record(connection, job_id, publishing.publish(connection, job, tag))
        counters.add(connection, "jobs", state=state)
        self.journal.record(connection, job_id, f"job ended: {verdict}" if verdict else f"job {state}")
        self.record_results(connection, job)

    def queue_timeout_s(self, job: JobHead) -> float:
        return job.options.get("queue_timeout_s", self.settings.queue_timeout_s)

    def _waiting(self, connection: Connection, job: JobHead, target: str) -> runs.Changes:
        now, priority = time.time(), job.options.get("priority", 0)
        lane = LaneRecord(json.dumps([target, job.user, priority]), target, job.user, priority, now)
        runs.open_lane(connection, lane)
        return {"lane": lane.key, "queued_at": now, "deadline": now + self.queue_timeout_s(job)}


def with_timing_only(options: Options, sides: Sequence[Side]) -> Options:
    """RANDOM_WEIGHTS stands for the option. In a comparison both must say it, or B could shed A's weights unasked."""
    are_random = all(
        side.export and any(one["code"] == "random-weights" for one in side.export["warnings"])
        for side in sides
    )
    return {**options, "timing_only": True} if are_random else options


def _job_state(ended: Sequence[RunRecord]) -> JobState:
    states = {run.state for run in ended}
    if RunState.FAILED in states:
        return JobState.FAILED
    if RunState.CANCELLED in states:
        return JobState.CANCELLED
    if states == {RunState.PASSED}:
        return JobState.PASSED
    return JobState.PARTIAL if RunState.PASSED in states else JobState.ERROR


def _verdict(ended: Sequence[RunRecord]) -> Verdict | None:
    """A phone that gave no result leaves the whole comparison undecided at best."""
    verdicts = [run.result["verdict"] if run.result else None for run in ended]
    return worst([one or "inconclusive" for one in verdicts]) if any(verdicts) else None
