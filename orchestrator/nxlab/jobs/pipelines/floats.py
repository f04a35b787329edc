"""Runs a scenario's float form on samples. That gives its reference outputs, and what each model is given."""

import contextlib
import functools
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, LabError
from nxlab.jobs.quality import stored_sets
from nxlab.limits import MIB
from nxlab.quality.output_values import real_values
from nxlab.runtimes.interface import NamedFile, Workload, output_name
from nxlab.runtimes.scenario.assembly import TAP
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.reference import ReferenceLaunch, ReferenceRunner
from nxlab.runtimes.scenario.samples import ScenarioBatcher
from nxlab.store.artifacts import Artifacts
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.scenario import SCENARIO, Scenario
from nxlab_agent.contract import File, Payload, Progress

FOLDER = "reference"  # in an export: the float form, as a workload
PRINTS = "prints.json"  # for each tap's uid, the fingerprint of each sample
_IN_FLOAT = "in float, which is its reference"
_CURE = (
    "A shader must serve every precision, so declare a model's tensors with the _TYPE macros of its include."
)
_LAUNCH_BYTES = 256 * MIB  # of the inputs and outputs; the graphs' own memory is several times that
_MOST_SAMPLES = 32


def is_tap(port: Port) -> bool:
    return port.uid.startswith(TAP)


def is_readable(port: Port) -> bool:
    """Only the shader that wrote a buffer knows what its bytes mean."""
    return port.kind != "buffer" and (
        port.dtype is not None or (port.kind == "image" and None not in port.shape)
    )


def payload_of(workload: Workload) -> Payload:
    files = {name: File.of(workload.files[name]) for name in workload.info.shipped}
    return Payload(files, tuple(workload.info.outputs))


@dataclass(frozen=True)
class FloatForm:
    artifacts: Artifacts
    runner: ReferenceRunner
    workload: Workload
    progress: Progress
    cancel: threading.Event

    @functools.cached_property
    def _payload(self) -> Payload:
        return payload_of(self.workload)

    @functools.cached_property
    def boundary(self) -> Boundary:
        return Boundary.of(Scenario.load(self.workload.files[SCENARIO], SCENARIO), self.workload.files)

    def fitted(self, dataset: Dataset, feed: Collection[str]) -> Fitted:
        own = Boundary(
            self.boundary.inputs,
            [one for one in self.boundary.outputs if not is_tap(one)],
            self.boundary.record,
        )
        data = Fitted(dataset, own, fitting.feeds(list(feed), own))
        data.check()
        return Fitted(dataset, self.boundary, data.feeds)

    def on_own_inputs(self) -> dict[str, str]:
        """Gives blobs as `on` does, for one sample: the inputs that the scenario names."""

        def rows() -> Iterator[dict[Port, Path]]:
            self.progress("Running the scenario in float")
            launch = ReferenceLaunch(_IN_FLOAT, self._payload, cure=_CURE)
            with self.artifacts.scratch() as scratch:
                (saved,) = self.runner.run([launch], scratch, self.progress, self.cancel)
                yield {port: saved / (port.dst or "") for port in self.boundary.outputs}

        return self._kept([], rows, 1, [0], lambda _: "the scenario's own inputs")

    def on(self, data: Fitted, identity: object, tapped: Collection[int]) -> dict[str, str]:
        """Gives blobs: output_N.npy for all the samples, or for the rows in `tapped` if it is a tap's, and PRINTS."""
        dataset, feeds = data.dataset, sorted((at, port.position) for at, port in data.feeds.items())
        rows = functools.partial(self._rows, data)
        return self._kept(
            [identity, feeds],
            rows,
            dataset.samples,
            tapped,
            lambda at: f"{dataset.sample_name(at)} of {dataset.name}",
        )

    def _rows(self, data: Fitted) -> Iterator[dict[Port, Path]]:
        batcher, total = ScenarioBatcher(self._payload.files, self.workload.info, data), data.dataset.samples
        size = 4 * sum(port.size for port in (*self.boundary.inputs, *self.boundary.outputs))
        step = max(1, min(batcher.most_samples, _MOST_SAMPLES, _LAUNCH_BYTES // size))
        last: dict[Port, Path] = {}
        with contextlib.ExitStack() as earlier:
            for samples in (clip[at : at + step] for clip in data.clips for at in range(0, len(clip), step)):
                start = samples.start
                self.progress(
                    f"Running the scenario in float on samples {start + 1} to {samples.stop} of {total}"
                )
                with contextlib.ExitStack() as own:
                    folder = own.enter_context(self.artifacts.scratch())
                    packed = batcher.pack(samples, None if start in data.starts else last.__getitem__, folder)
                    launch = ReferenceLaunch(_IN_FLOAT, packed.payload, packed.iterations, _CURE)
                    (saved,) = self.runner.run([launch], folder / "out", self.progress, self.cancel)
                    saved = packed.unpack(saved)
                    for frame in range(len(samples)):
                        yield (
                            last := {port: saved / output_name(port, frame) for port in self.boundary.outputs}
                        )
                    earlier.close()
                    earlier.push(own.pop_all())  # the next launch starts from its last outputs

    def _kept(
        self,
        key: object,
        rows: Callable[[], Iterator[dict[Port, Path]]],
        count: int,
        tapped: Collection[int],
        named: Callable[[int], str],
    ) -> dict[str, str]:
        ports = list(filter(is_readable, self.boundary.outputs))

        def make(out: Path) -> dict[str, Path]:
            self.artifacts.require_room(
                sum(4 * one.size * (len(tapped) if is_tap(one) else count) for one in ports)
            )
            prints: dict[str, list[str]] = defaultdict(list)
            for number, saved in enumerate(rows()):
                for port in ports:
                    values = _finite(port, real_values(port, saved[port]), named(number))
                    if is_tap(port):
                        prints[port.uid].append(stored_sets.fingerprint(values))
                    if number in tapped or not is_tap(port):
                        _append(
                            out / f"output_{port.position}.npy",
                            values,
                            len(tapped) if is_tap(port) else count,
                        )
            (out / PRINTS).write_text(json.dumps(prints))
            return {path.name: path for path in sorted(out.iterdir())}

        files = {name: file.sha256 for name, file in self._payload.files.items()}
        forms = [[one.uid, one.is_transposed] for one in (*self.boundary.inputs, *ports)]
        return stored_sets.cached(
            self.artifacts, ["float form", self.runner.version, files, forms, key, sorted(tapped)], make
        )

    def outputs(self, blobs: Mapping[str, str]) -> dict[str, str]:
        """Picks the scenario's own outputs from what `on` gave."""
        names = (f"output_{port.position}.npy" for port in self.boundary.outputs if not is_tap(port))
        return {name: blobs[name] for name in names if name in blobs}


def _append(path: Path, values: Values, rows: int) -> None:
    if not path.exists():
        arrays.write_npy(path, (rows, *values.shape), values.dtype, [])
    with path.open("ab") as stream:
        stream.write(values.tobytes())


def _finite(port: Port, values: Values, sample: str) -> Values:
    if not (wrong := int(np.count_nonzero(~np.isfinite(values)))):
        return values
    share = f"{wrong} of the {values.size} values"
    if is_tap(port):
        message = (
            f"For {sample}, {share} of {port.uid.removeprefix(TAP)} are not written, or are NaN. Check that the"
            " shader before it writes every channel, and that its rangeND covers the model's size. If it is meant"
            " to keep earlier values, give the tensor a `src`."
        )
    else:
        message = f"For {sample}, {share} of {port} are NaN or infinite in float. Check the shaders and the weights."
    raise LabError(Fault.WORKLOAD, "not-finite", message)


def of_side(
    artifacts: Artifacts,
    runner: ReferenceRunner,
    side: Side,
    dataset: Dataset,
    progress: Progress,
    cancel: threading.Event,
) -> dict[str, str]:
    """Gives the float outputs for a side's samples, from the float form that its export kept."""
    files = {
        name.removeprefix(f"{FOLDER}/"): artifacts.blobs.kept(blob, name).path
        for name, blob in side.export_files.items()
        if name.startswith(f"{FOLDER}/")
    }
    inputs = {
        uid: NamedFile(one["name"], artifacts.blobs.file(one["sha256"], one["name"]).path)
        for uid, one in side.subject.get("inputs", {}).items()
    }
    with artifacts.scratch() as scratch:
        form = FloatForm(
            artifacts, runner, prepare(files, SCENARIO, scratch, inputs=inputs), progress, cancel
        )
        return form.outputs(
            form.on(form.fitted(dataset, side.subject.get("feed", ())), side.dataset_files, ())
        )
