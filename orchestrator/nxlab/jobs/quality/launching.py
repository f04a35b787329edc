"""Runs a data set on the device, many samples to a launch. These launches are never timed."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.kept_outputs import FOLDER, Chunks
from nxlab.limits import MIB
from nxlab.workloads.ports import MisfitError
from nxlab_agent.contract import Launch

_MAX_SAMPLES = 128  # in a launch; more would save little, and a lost phone would lose more
_MEMORY_BYTES = 512 * MIB
_TIMEOUT_SHARE = 0.25
_FAILURE = "failure.json"
_CURE = (
    " If the device ran out of memory or time, lower --samples-per-launch. At 1, the scenario runs as it is."
)


def timed_launch(session: Session, position: int) -> Launched:
    """Finds the side's first timed launch, whose outputs were kept."""
    return next(_kept(session, position))


def _kept(session: Session, position: int) -> Iterator[Launched]:
    prefix = f"{'ab'[position]}-" if len(session.sides) == 2 else ""
    own = (one for one in session.launched if one.launch.name.startswith(prefix))
    return (one for one in own if one.launch.keep_outputs and not one.launch.capture)


def folder_of(session: Session, position: int) -> Path:
    """Returns the folder for the side's scores and pictures."""
    return session.folder / FOLDER / ("ab"[position] if len(session.sides) == 2 else "")


class Run:
    """Runs one side's data set in one attempt. It follows the timed launches, so that it cannot heat them."""

    def __init__(self, session: Session, position: int) -> None:
        self._session, self._position = session, position
        self._side, self._workload = session.sides[position], session.workloads[position]
        self.evaluation = Evaluation.of(session.artifacts.blobs, self._side, self._workload, session.options)
        self._data = self.evaluation.data
        self._batcher = self._workload.runtime.batch(
            self._workload.payload.files, self._workload.info, self._data
        )
        self._timed = timed = timed_launch(session, position)
        # Another phone carries on only if it would have given the same outputs.
        alike = [
            session.run_id,
            position,
            session.device["model"],
            session.device["kind"],
            timed.firmware,
            timed.apk_sha256,
        ]
        key = hashlib.sha256(json.dumps(alike).encode()).hexdigest()[:16]
        self.chunks = Chunks(session.folder.parent / f"samples-{key}")

    def finish(self) -> LabError | None:
        """Returns a fault of the workload, which leaves the timings standing. Any other is raised."""
        session, chunks, total = self._session, self.chunks, self._data.dataset.samples
        failure = folder_of(session, self._position) / _FAILURE
        while chunks.samples < total:
            if chunks.take_next():
                session.skip()
                continue
            if failure.exists():
                session.skip()
                return LabError(Fault.WORKLOAD, *json.loads(failure.read_bytes()))
            start = chunks.samples
            count = min(self._most_samples(), self._data.clip_of(start).stop - start)
            if not session.replaying:
                session.progress(f"samples {start + 1} to {start + count} of {total}")
            try:
                self._launch(count)
            except LabError as error:
                if error.kind != Fault.WORKLOAD:
                    raise
                cure = _CURE * (count > 1)
                message = f"Samples {start} to {start + count - 1} of {self._data.dataset.name}: {error.message}{cure}"
                failure.parent.mkdir(parents=True, exist_ok=True)
                (draft := failure.with_suffix(".draft")).write_text(json.dumps([error.code, message]))
                draft.replace(failure)
                return LabError(Fault.WORKLOAD, error.code, message)
        return None

    def _most_samples(self) -> int:
        session, possible = self._session, self._batcher.most_samples
        if asked := session.options.get("samples_per_launch"):
            return min(asked, possible)
        # Of a sustained run's windows, only the worst keeps its result files.
        timed = next(one for one in _kept(session, self._position) if all(map(Path.exists, one.results[:1])))
        size, each_ms = self._batcher.cost(timed.timing(warmup=timed.launch.iterations - 1))
        in_time = int(_TIMEOUT_SHARE * 1000 * session.plan["timeout_s"] / each_ms)
        return max(1, min(_MAX_SAMPLES, possible, _MEMORY_BYTES // size, in_time))

    def _launch(self, count: int) -> None:
        session, data, start = self._session, self._data, self.chunks.samples
        side = f"{'ab'[self._position]}-" if len(session.sides) == 2 else ""
        asked = {one.output for one in self.evaluation.asked}
        readable = [
            port for port in data.boundary.outputs if port.dtype is not None or port.position in asked
        ]
        last_output = self.chunks.kept[-1].last_file if start not in data.starts else None
        with session.artifacts.scratch() as scratch:
            try:
                packed = self._batcher.pack(range(start, start + count), last_output, scratch)
            except MisfitError as error:
                raise LabError(Fault.WORKLOAD, "dataset-misfit", f"The value that is fed {error}.") from None
            command = self._workload.runtime.command(packed.payload, packed.iterations)
            name = f"{side}samples-{start}-{count}"
            launch = Launch(name, packed.payload, command, session.plan["timeout_s"], keep_outputs=True)
            (launched,) = session.run(self._side.runner, [launch], keep_hot=True, announce=False)
            if (launched.apk_sha256, launched.firmware) != (self._timed.apk_sha256, self._timed.firmware):
                message = f"The runner or the firmware of {session.device['id']} changed between this run's batches."
                raise LabError(Fault.HOST, "changed-midway", message)
            try:
                self.chunks.add(
                    packed.unpack(launched.outputs),
                    count,
                    readable,
                    list(data.feeds.values()),
                    session.device["id"],
                    scratch,
                )
            except InputError as error:
                raise LabError(Fault.WORKLOAD, "wrong-output", error.message) from None
        shutil.rmtree(launched.folder.parent, ignore_errors=True)
