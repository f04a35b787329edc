"""Takes in, repeats and cancels jobs."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from nxlab.documents.convert import error_document
from nxlab.documents.export import CPU_BACKENDS
from nxlab.documents.jobs import JobKind
from nxlab.documents.requests import JobRequest
from nxlab.errors import InputError, LabError
from nxlab.fleet import views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.selectors import Target, Term, parse
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.jobs import naming, people, publishing
from nxlab.jobs.allowances import Allowances
from nxlab.jobs.kinds import partial, run_checks
from nxlab.jobs.library import StoredWorkload
from nxlab.jobs.quality import mixing
from nxlab.jobs.quality.preparing import SampleSupplier
from nxlab.jobs.states import RUNS_WITHOUT_RESULT, Transitions
from nxlab.jobs.submit import planning
from nxlab.jobs.submit.alike import on_one_backend
from nxlab.jobs.submit.subjects import Subjects
from nxlab.jobs.workflows import PREPARE, Cancels, Work, Workflows
from nxlab.names import check_name
from nxlab.readings import METRICS, can_be_judged
from nxlab.report import wording
from nxlab.runners.linked import lacks_runner
from nxlab.spec.options import OF_JOBS, RUNS, Options, Subject
from nxlab.spec.rows import Place
from nxlab.store import devices, jobs, runs
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Connection, Database
from nxlab.store.nightly_records import Submitted
from nxlab.store.records import JobRecord, Sender, Side
from nxlab.workloads.formats import MODEL_SUFFIXES

_PLACES = {"run": Place.SUBMIT, "compare": Place.COMPARE, "export": Place.EXPORT}


@dataclass(frozen=True)
class Submissions:
    database: Database
    artifacts: Artifacts
    transitions: Transitions
    subjects: Subjects
    fleet: Fleet
    workflows: Workflows
    cancels: Cancels
    rematch: threading.Event
    allowances: Allowances
    pool: VirtualPool

    def submit(self, request: JobRequest, user: str) -> str:
        """Returns the job's id. Bad input is refused here, before there is a job."""
        bisection = request.get("bisection")
        return self.submit_as(
            request, Sender(user=user, role="bisection" if bisection else None, parent=bisection)
        )

    def submit_as(self, request: JobRequest, sender: Sender, key: str | None = None) -> str:
        """Submits a job whose parent the lab itself names."""
        key = key or _request_key(sender.user, request.get("request_id"))
        with self.database.read() as connection:
            if key and (earlier := jobs.id_of_request(connection, key)):
                return earlier
        kind, options = request.get("kind", "run"), request.get("options", {})
        _check(kind, options, len(request["subjects"]))
        mixing.check(kind, request["subjects"], options)
        self.artifacts.require_room()
        if not sender.is_the_lab and "priority" in options:
            with self.database.read() as connection:
                self.allowances.require_priority(connection, sender.user, options["priority"])
        subjects = request["subjects"]
        if tag := options.get("publish"):
            with self.database.read() as connection:
                subjects = [publishing.as_holder_is(connection, subjects[0], options["name"], tag)]
        with self.subjects.keeping_no_refusal():
            sides = on_one_backend(self.subjects, [self.subjects.resolve(one) for one in subjects])
            if kind == "export" and sides[0].workload is not None:
                raise InputError(f"{sides[0].name} is already exported. Give a {MODEL_SUFFIXES} file.")
            # A sweep or a suite may give it to every backend alike.
            if not sender.role and all(side.backend == "nx" for side in sides):
                _refuse_threads(subjects)
            if kind != "export":
                sides = self._with_runners(sides, options)
            return self._create(kind, sides, _with_origin(options, request["subjects"][-1]), sender, key)

    def submit_unattended(self, request: JobRequest, sender: Sender) -> Submitted:
        """Submits one of the lab's own jobs, whose refusal is kept for a report."""
        try:
            return {"job": self.submit_as(request, sender), "error": None}
        except LabError as error:
            return {"job": None, "error": error_document(error)}

    def rerun(self, name: str, user: str, request_id: str | None) -> str:
        """Repeats a job's workloads, runners and options. Nothing is published, as the name may have moved on."""
        self.artifacts.require_room()
        with self.database.read() as connection:
            job = naming.job_called(connection, name)
        sender, key = Sender(user=user, role="rerun", parent=job.id), _request_key(user, request_id)
        if job.role == "variant" and not job.sides[0].source:
            # A refused variant has only what was asked for: no workload, runner or data set.
            return self.submit_as({"subjects": [job.sides[0].subject], "options": job.options}, sender, key)
        options: Options = {**job.options, "name": job.name}
        options.pop("publish", None)
        with self.subjects.keeping_no_refusal():
            return self._create(job.kind, job.sides, options, sender, key)

    def complete(self, name: str) -> str:
        """Reopens a job for just those of its runs that gave no result."""
        self.artifacts.require_room()
        with self.database.write() as connection:
            job = naming.job_called(connection, name)
            if not job.finished:
                return job.id
            missing = [run for run in runs.of_job(connection, job.id) if run.state in RUNS_WITHOUT_RESULT]
            if not missing:
                raise InputError(f"Job {job.id} has no missing run. Leave out --missing to run it all again.")
            known = devices.everything(connection)
            targets = {run.id: Target.decode(run.target) for run in missing}
            if not (missing := [run for run in missing if views.matching(known, targets[run.id])]):
                gone = views.listed(list(map(str, targets.values())))
                message = f"No device matches {gone} any more. Bring one back, or leave out --missing."
                raise InputError(message, "no-match")
            self.transitions.reopen(connection, job, missing)
            line = f"reopened for {wording.count(len(missing), 'missing run')}"
            self.transitions.journal.record(connection, job.id, line)
        self.rematch.set()
        return job.id

    def cancel(self, name: str, user: str) -> str:
        with self.database.write() as connection:
            job = naming.job_called(connection, name)
            self.transitions.cancel(connection, job, user)
        self.cancels.poll()
        return job.id

    def _with_runners(self, sides: Sequence[Side], options: Options) -> list[Side]:
        is_virtual = "virtual" in options or Term("kind", "virtual") in parse(options.get("device", ""))
        with self.database.read() as connection:
            return [
                self.subjects.pte_runners.chosen(connection, side, is_virtual=is_virtual) for side in sides
            ]

    def _create(
        self, kind: JobKind, sides: Sequence[Side], options: Options, sender: Sender, key: str | None
    ) -> str:
        slow = kind == "export" or "virtual" in options or any(side.workload is None for side in sides)
        if kind != "export":
            samples = SampleSupplier(self.subjects, options)
            sides, slow = samples.check(sides), slow or samples.is_slow(sides)
            slow = slow or any(map(lacks_runner, sides))
        placed = kind != "export" and "virtual" not in options
        ready = self.subjects.library.of_sides(sides)
        if len(ready) == len(sides):
            partial.require_comparable(sides)
        plan = planning.plan(options, ready) if ready else None
        if "publish" in options and ready and not options.get("timing_only"):
            _require_checkable(sides[0], ready[0])
        if placed:
            self._look_for_devices(options, sides)
        with self.database.write() as connection:
            if key and (earlier := jobs.id_of_request(connection, key)):
                return earlier
            # Even before an export, so that nobody waits minutes to learn that no device matches.
            targets = planning.targets(connection, options, sides) if placed else []
            if any("runner" in side.subject and side.backend not in CPU_BACKENDS for side in sides):
                _refuse_host_device(connection, targets)
            job = self._admit(connection, kind, sides, options, sender, key)
            if slow or plan is None:
                self.workflows.enqueue(connection, Work(PREPARE, job.id))
            else:
                plan = planning.fitted(connection, plan, job, sides[0], ready[0], targets, self.pool)
                self.transitions.queue_runs(connection, job, plan, targets)
        if slow:
            self.workflows.wake(PREPARE)
        self.rematch.set()
        return job.id

    def _admit(
        self,
        connection: Connection,
        kind: JobKind,
        sides: Sequence[Side],
        asked: Options,
        sender: Sender,
        key: str | None,
    ) -> JobRecord:
        user = people.answerable_for(connection, sender.user, sender.suite)
        if not sender.is_the_lab:  # its jobs were counted when their night or cause was let in
            self.allowances.require_queue_room(connection, user)
        if "publish" in asked:
            publishing.require_movable(connection, asked["name"], asked["publish"], user)
        options = self.allowances.within_priority(connection, user, asked)
        job = self.transitions.create(connection, kind, sides, options, sender, key)
        if options != asked:
            line = (
                f"priority lowered to {options['priority']}, the most that limits.max_priority allows {user}"
            )
            self.transitions.journal.record(connection, job.id, line)
        return job

    def _look_for_devices(self, options: Options, sides: Sequence[Side]) -> None:
        """Looks again for devices, as a phone may have been plugged in a moment ago."""
        target = Target(options.get("device", ""), needs_nx=planning.needs_nx(sides))
        with self.database.read() as connection:
            found = any(target.matches(views.traits(device)) for device in devices.working(connection))
        if "each" in options or not found:
            kinds = [term for term in parse(target.selector) if term.key == "kind"]
            self.fleet.refresh(phones=all(term.holds({"kind": ["android"]}) for term in kinds))


def _check(kind: str, options: Options, subject_count: int) -> None:
    if subject_count != (2 if kind == "compare" else 1):
        raise InputError("A comparison has two subjects, and any other job has one.")
    for key, option in OF_JOBS.items():
        # An export is a job too, so the API lets it have a name, a priority and the like.
        if key in options and _PLACES[kind] not in option.where and RUNS not in option.where:
            raise InputError(f"{option.flag} does not apply to a job of kind {kind}. Leave it out.")
    if "virtual" in options and "device" in options:
        raise InputError(
            "--virtual chooses the devices itself. Use it, or --device kind=virtual,... but not both."
        )
    parse(options.get("device", ""))
    if unknown := [name for name in options.get("only_metrics", ()) if not can_be_judged(name)]:
        raise InputError(f"only_metrics takes {', '.join(METRICS)} or outputs, not {unknown[0]!r}.")
    if "publish" in options:
        if "name" not in options:
            raise InputError("--publish needs --name: the workload is published as NAME@TAG.")
        if "only_metrics" in options:
            raise InputError("What is published is judged in full. Leave out `only_metrics`, or `publish`.")
        check_name("name", options["name"])
        check_name("tag", options["publish"])


def _refuse_threads(subjects: Sequence[Subject]) -> None:
    if any("threads" in subject for subject in subjects):
        raise InputError("--threads has no effect on the backend nx. Leave it out, or give --backend cpu.")


def _require_checkable(side: Side, workload: StoredWorkload) -> None:
    """Refuses what could never be published. Where there may be samples to score, the run itself decides."""
    lacking = [dst for dst in workload.info.outputs if dst not in workload.expected]
    if (lacking or not workload.expected) and not (side.model or "dataset" in side.subject):
        raise InputError(run_checks.unchecked(lacking, publishing=True), "unchecked")


def _with_origin(options: Options, subject: Subject) -> Options:
    """Labels the job with the commit that it runs, unless its user has named one."""
    if "upload" not in subject or (origin := subject["upload"].get("origin")) is None:
        return options
    given, labels = options.get("labels", {}), {"source": origin["path"]}
    if "commit" not in given:
        labels |= {"commit": origin["commit"], "dirty": "true" if origin["dirty"] else "false"}
    return {**options, "labels": labels | given}


def _refuse_host_device(connection: Connection, targets: list[Target]) -> None:
    """The host device installs no APK, so two runners compared there would always be the same."""
    own = [device for device in devices.everything(connection) if device.kind == "host"]
    if any(views.matching(own, target) for target in targets):
        raise InputError(
            "--runner has no effect on the host device, which has a Scenario Runner of its own. "
            "Leave it out, or add kind!=host to --device."
        )


def _request_key(user: str, request_id: str | None) -> str | None:
    return request_id and json.dumps([user, request_id])
