"""Runs a data set on the device, many samples to a launch. These launches are never timed."""

import functools
import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.jobs.quality import evaluation
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.kept_outputs import FOLDER, Chunks
from nxlab.limits import MIB
from nxlab.quality.output_values import real_values
from nxlab.runtimes.scenario import unrolling
from nxlab.runtimes.scenario.latency import read_launch
from nxlab.runtimes.scenario.looping import Loop
from nxlab.runtimes.scenario.unrolling import Unroller
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import MisfitError, Port
from nxlab.workloads.scenario import SCENARIO
from nxlab_agent.contract import PROFILING, File, Launch, Payload

_MAX_SAMPLES = 128  # in a launch; more would save little, and a lost phone would lose more
_MEMORY_BYTES = 512 * MIB
_TIMEOUT_SHARE = 0.25
_FAILURE = "failure.json"
_CURE = (
    " If the device ran out of memory or time, lower --samples-per-launch. At 1, the scenario runs as it is."
)


def timed_launch(session: Session, position: int) -> Launched:
    """The side's first, whose outputs were kept."""
    return next(_kept(session, position))


def _kept(session: Session, position: int) -> Iterator[Launched]:
    prefix = f"{'ab'[position]}-" if len(session.sides) == 2 else ""
    own = (one for one in session.launched if one.launch.name.startswith(prefix))
    return (one for one in own if one.launch.keep_outputs and not one.launch.capture)


def folder_of(session: Session, position: int) -> Path:
    """For the side's scores and pictures."""
    return session.folder / FOLDER / ("ab"[position] if len(session.sides) == 2 else "")


@contextmanager
def _unannounced(session: Session) -> Iterator[None]:
    """A driver announces each launch, but this one has been announced as samples."""
    progress = session.progress
    session.progress = lambda text: None if text.lower() == "launch 1 of 1" else progress(text)
    try:
        yield
    finally:
        session.progress = progress


def _ship(files: dict[str, File], scratch: Path, name: str, content: bytes | Values | Path) -> str:
    path = content if isinstance(content, Path) else scratch / f"{len(files)}.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif not isinstance(content, Path):
        np.save(path, content)
    files[name] = File.of(path)
    return name


class Run:
    """One side's data set in one attempt. It follows the timed launches, so that it cannot heat them."""

    def __init__(self, session: Session, position: int) -> None:
        self._session, self._position = session, position
        self._side, self._workload = session.sides[position], session.workloads[position]
        self.evaluation = Evaluation.of(session.artifacts.blobs, self._side, self._workload, session.options)
        self._data = data = self.evaluation.data
        scenario = evaluation.scenario_of(self._workload)
        loop = Loop(scenario, data.varying, data.boundary.outputs)
        self._loop = loop if not data.feeds and loop.suits(self._workload.info) else None
        self._unroller = Unroller(
            scenario,
            data.boundary,
            {port.uid for port in data.varying},
            data.feeds,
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
            start, count = chunks.samples, min(self._most_samples(), total - chunks.samples)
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
        session, workload, boundary = self._session, self._workload, self._data.boundary
        possible = self._loop.most_samples if self._loop else self._unroller.most_frames
        if asked := session.options.get("samples_per_launch"):
            return min(asked, possible)
        # Of a sustained run's windows, only the worst keeps its profile.
        timed = next(one for one in _kept(session, self._position) if (one.folder / PROFILING).exists())
        timing = read_launch(timed.folder, timed.launch.iterations - 1, 1)
        size, each_ms = self._unroller.frame_bytes, timing.sample_ms
        if not self._loop:  # each dispatch has its own pipeline and session
            size += sum(workload.files[name].size for name in workload.info.vgfs)
            size += sum(4 * port.size for port in boundary.outputs if None in port.shape)
            size += timing.session_memory_bytes or 0
            each_ms += timing.compile_ms or 0
        in_time = int(_TIMEOUT_SHARE * 1000 * session.plan["timeout_s"] / each_ms)
        return max(1, min(_MAX_SAMPLES, possible, _MEMORY_BYTES // size, in_time))

    def _launch(self, count: int) -> None:
        session, data, start = self._session, self._data, self.chunks.samples
        side = f"{'ab'[self._position]}-" if len(session.sides) == 2 else ""
        asked = {one.output for one in self.evaluation.asked}
        readable = [
            port for port in data.boundary.outputs if port.dtype is not None or port.position in asked
        ]
        # For a few samples, the loop's own pipelines would cost more than it saves.
        loop = self._loop if self._loop and count > self._loop.pipelines else None
        with session.artifacts.scratch() as scratch:
            try:
                payload = self._looped(loop, count, scratch) if loop else self._unrolled(count, scratch)
            except MisfitError as error:
                raise LabError(Fault.WORKLOAD, "dataset-misfit", f"The value that is fed {error}.") from None
            launch = Launch(
                f"{side}samples-{start}-{count}",
                payload,
                count if loop else 1,
                session.plan["timeout_s"],
                keep_outputs=True,
            )
            with _unannounced(session):
                (launched,) = session.run(self._side.runner, [launch], keep_hot=True)
            if (launched.apk_sha256, launched.firmware) != (self._timed.apk_sha256, self._timed.firmware):
                message = f"The runner or the firmware of {session.device['id']} changed between this run's batches."
                raise LabError(Fault.HOST, "changed-midway", message)
            try:
                outputs = launched.outputs
                if loop:
                    (outputs := scratch / "split").mkdir()
                    loop.split(launched.outputs, count, outputs)
                self.chunks.add(
                    outputs,
                    count,
                    readable,
                    list(data.feeds.values()),
                    session.device["id"],
                    scratch,
                )
            except InputError as error:
                raise LabError(Fault.WORKLOAD, "wrong-output", error.message) from None
        shutil.rmtree(launched.folder.parent, ignore_errors=True)

    def _looped(self, loop: Loop, count: int, scratch: Path) -> Payload:
        data, start, files = self._data, self.chunks.samples, dict(self._workload.payload.files)
        scenario, more = loop.write(
            [[data.stored_input(port, start + frame) for port in data.varying] for frame in range(count)]
        )
        for name, content in {**more, SCENARIO: scenario}.items():
            _ship(files, scratch, name, content)
        return Payload(files, loop.saved)

    def _unrolled(self, count: int, scratch: Path) -> Payload:
        data, start, files = self._data, self.chunks.samples, dict(self._workload.payload.files)
        ship = functools.partial(_ship, files, scratch)

        def name_of(port: Port, frame: int, ending: str = ".npy") -> str:
            return f"{unrolling.FOLDER}/{frame}-{data.boundary.inputs.index(port)}{ending}"

        sources: list[dict[str, str | None]] = [
            {
                port.uid: ship(name_of(port, frame), data.stored_input(port, start + frame))
                for port in data.varying
            }
            for frame in range(count)
        ]
        for port in data.boundary.inputs:
            if (output := data.feeds.get(port.position)) is None:
                continue
            last = self.chunks.kept[-1].last_file(output) if start else None
            if port.dtype is None and (last or port.position not in data.dataset.inputs):
                sources[0][port.uid] = ship(name_of(port, 0, last.suffix), last) if last else None
            else:
                state = real_values(output, last) if last else data.first_state(port)
                sources[0][port.uid] = ship(name_of(port, 0), port.stored(state))
        scenario, more = self._unroller.unroll(sources)
        for name, content in {**more, SCENARIO: scenario}.items():
            ship(name, content)
        outputs = [
            unrolling.output_name(port, frame) for frame in range(count) for port in data.boundary.outputs
        ]
        return Payload(files, tuple(outputs))
