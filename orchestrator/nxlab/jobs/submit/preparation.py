"""The slow start of a job: exporting its models and starting its virtual devices. It holds no device."""

import threading
import time
from dataclasses import dataclass, replace

from nxlab.cycles.graph.explain import explain
from nxlab.cycles.mlia import Mlia
from nxlab.documents.convert import error_document
from nxlab.errors import Fault, LabError
from nxlab.export.request import ExportError
from nxlab.fleet.virtual.devices import VirtualDevices
from nxlab.jobs import faults
from nxlab.jobs.kinds import partial
from nxlab.jobs.kinds.advice import graphs_of
from nxlab.jobs.library import Library
from nxlab.jobs.pipelines import exports as pipelines
from nxlab.jobs.pipelines.drafts import is_pipeline
from nxlab.jobs.quality import mixing
from nxlab.jobs.quality.preparing import SampleSupplier
from nxlab.jobs.quality.stored_sets import Drop
from nxlab.jobs.states import Transitions
from nxlab.jobs.submit import planning
from nxlab.jobs.submit.alike import Alike
from nxlab.jobs.submit.subjects import Subjects, without_samples
from nxlab.jobs.workflows import EXPORT, Cancels, Work, Workflows
from nxlab.store import counters, jobs
from nxlab.store.database import Connection, Database
from nxlab.store.enums import JobState
from nxlab.store.records import JobRecord, Side


def _with_advice(library: Library, side: Side) -> Side:
    """Adds the advice that needs no device."""
    if side.export is None or side.workload is None:
        return side
    advice = explain(graphs_of(library.get(side.workload)), None)
    return replace(side, export={**side.export, "advice": advice})


@dataclass(frozen=True)
class Preparer:
    database: Database
    transitions: Transitions
    subjects: Subjects
    virtual: VirtualDevices
    mlia: Mlia
    cancels: Cancels
    workflows: Workflows
    rematch: threading.Event

    def prepare(self, job_id: str) -> None:
        """Leaves a job whose model is not in the cache to `export`."""
        with self.subjects.keeping_no_refusal() as drop:
            self._prepare(job_id, drop, only_cached=True)

    def export(self, job_id: str) -> None:
        with self.subjects.keeping_no_refusal() as drop:
            self._prepare(job_id, drop, only_cached=False)

    def _prepare(self, job_id: str, drop: Drop, *, only_cached: bool) -> None:
        with self.database.write() as connection:
            if (job := _unprepared(connection, job_id)) is None:
                return
            self.transitions.begin_preparing(connection, job_id)
        sides = list(job.sides)
        try:
            with faults.owned():
                if not self._export(job, sides, only_cached=only_cached):
                    self._queue_export(job, sides)
                    return
                _require_valid(sides[0])
                partial.require_comparable(sides)
                if job.kind != "export":
                    with self.cancels.watch(job_id) as cancel:
                        progress = self.transitions.journal.progress(job_id)
                        sides = SampleSupplier(self.subjects, job.options).prepare(sides, progress, cancel)
                        sides = self.subjects.pte_runners.supplied(sides, progress, cancel)
                plan = planning.plan(job.options, workloads := self.subjects.library.of_sides(sides))
                if count := job.options.get("virtual"):
                    has_cycles = plan["capture"] and any(
                        one.info.graph_dispatches and one.runtime.uses_capture_layer for one in workloads
                    )
                    if has_cycles and job.options.get("mlia") is not False:
                        self.mlia.build_ahead()
                    self.virtual.up(count, self.transitions.journal.progress(job_id))
                if job.kind == "export":
                    sides[0] = _with_advice(self.subjects.library, sides[0])
                with self.database.write() as connection:
                    if not self._save(connection, job_id, sides):
                        return
                    if job.kind == "export":
                        self.transitions.end_job(connection, job_id, JobState.PASSED, None)
                    else:
                        targets = planning.targets(connection, job.options, sides)
                        plan = planning.fitted(
                            connection, plan, job, sides[0], workloads[0], targets, self.virtual.pool
                        )
                        self.transitions.queue_runs(connection, job, plan, targets)
        except LabError as error:
            with self.database.write() as connection:
                if self._save(connection, job_id, list(map(without_samples, sides))):
                    state = JobState.FAILED if error.kind == Fault.WORKLOAD else JobState.ERROR
                    self.transitions.end_job(connection, job_id, state, error_document(error))
            drop([blob for side in sides for blob in side.dataset_files.values()])
        self.rematch.set()

    def _queue_export(self, job: JobRecord, sides: list[Side]) -> None:
        with self.database.write() as connection:
            if not self._save(connection, job.id, sides):
                return
            if self.workflows.is_full():
                self.transitions.journal.record(connection, job.id, "Waiting for a turn to export")
            # So that one person's sweep does not hold up another's single model.
            self.workflows.enqueue(
                connection, Work(EXPORT, job.id), jobs.count_unprepared(connection, job.user)
            )
        self.workflows.wake(EXPORT)

    def _export(self, job: JobRecord, sides: list[Side], *, only_cached: bool) -> bool:
        """Says whether all sides are exported. Replaces each as it goes, so that what a failure leaves is saved too."""
        progress, validate = self.transitions.journal.progress(job.id), job.options.get("validate", False)
        if only_cached and any(map(mixing.is_to_choose, sides)):
            return False
        mixer = mixing.Mixer(self.subjects, job.options)
        with self.cancels.watch(job.id) as cancel, mixing.unexported_on_failure(sides):
            while step := Alike(self.subjects, job.options).next_export(sides):
                position, side = step
                sides[position] = side
                started = time.monotonic()
                try:
                    if not is_pipeline(side.model):
                        exported = self.subjects.export(
                            side, progress, cancel, validate=validate, only_cached=only_cached
                        )
                    elif only_cached:
                        exported = None
                    else:
                        exported = pipelines.export(self.subjects, side, progress, cancel, validate=validate)
                except ExportError as error:
                    if error.folder is not None:
                        sides[position] = self.subjects.with_export_files(side, error.folder)
                    raise
                if exported is None:
                    return False
                sides[position] = exported
                sides[position] = self.subjects.adopt_export(exported)
                with self.database.write() as connection:
                    counters.observe(connection, "export", time.monotonic() - started)
            sides[:] = mixer.mixed(sides, progress, cancel, validate=validate)
        return True

    def _save(self, connection: Connection, job_id: str, sides: list[Side]) -> bool:
        if _unprepared(connection, job_id) is None:
            return False
        self.transitions.end_preparing(connection, job_id, sides)
        return True


def _require_valid(side: Side) -> None:
    validation = side.export["validation"] if side.export else None
    if validation and not validation["passed"] and "upload" in side.subject:
        message = f"On ExecuTorch's VGF runtime, {side.name} does not give PyTorch's output. See export.log."
        raise LabError(Fault.WORKLOAD, "wrong-output", message)


def _unprepared(connection: Connection, job_id: str) -> JobRecord | None:
    """Returns the job, or None if it was cancelled meanwhile or another worker got there first."""
    job = jobs.find(connection, job_id)
    return job if job and not job.finished and job.plan is None else None
