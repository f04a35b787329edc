"""Puts many samples into one launch, by looping the scenario where that is safe and else by unrolling it."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from nxlab.quality.output_values import real_values
from nxlab.runtimes.interface import LaunchTiming, Packed, output_name
from nxlab.runtimes.scenario.looping import Loop
from nxlab.runtimes.scenario.unrolling import FOLDER, Unroller
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.ports import Port
from nxlab.workloads.scenario import SCENARIO, Scenario
from nxlab_agent.contract import File, Payload


class ScenarioBatcher:
    def __init__(self, files: Mapping[str, File], info: WorkloadInfo, data: Fitted) -> None:
        self._files, self._info, self._data = files, info, data
        scenario = Scenario.load(files[SCENARIO].path, SCENARIO)
        loop = Loop(scenario, data.varying, data.boundary.outputs)
        self._loop = loop if not data.feeds and loop.suits(info) else None
        self._unroller = Unroller(scenario, data.boundary, {port.uid for port in data.varying}, data.feeds)

    @property
    def most_samples(self) -> int:
        return self._loop.most_samples if self._loop else self._unroller.most_frames

    def cost(self, timing: LaunchTiming) -> tuple[int, float]:
        size, each_ms = self._unroller.frame_bytes, timing.sample_ms
        if not self._loop:  # each dispatch has its own pipeline and session
            size += sum(self._files[name].size for name in self._info.vgfs)
            size += sum(4 * port.size for port in self._data.boundary.outputs if None in port.shape)
            size += timing.session_memory_bytes or 0
            each_ms += timing.compile_ms or 0
        return size, each_ms

    def pack(self, samples: range, last_output: Callable[[Port], Path] | None, scratch: Path) -> Packed:
        # For a few samples, the loop's own pipelines would cost more than it saves.
        if self._loop and len(samples) > self._loop.pipelines:
            return self._looped(self._loop, samples, scratch)
        return self._unrolled(samples, last_output, scratch)

    def _looped(self, loop: Loop, samples: range, scratch: Path) -> Packed:
        data, files = self._data, dict(self._files)
        scenario, more = loop.write(
            [[data.stored_input(port, at) for port in data.varying] for at in samples]
        )
        for name, content in {**more, SCENARIO: scenario}.items():
            _ship(files, scratch, name, content)

        def unpack(saved: Path) -> Path:
            (folder := scratch / "split").mkdir()
            loop.split(saved, len(samples), folder)
            return folder

        return Packed(Payload(files, loop.saved), len(samples), unpack)

    def _unrolled(self, samples: range, last_output: Callable[[Port], Path] | None, scratch: Path) -> Packed:
        data, files = self._data, dict(self._files)
        ship = functools.partial(_ship, files, scratch)

        def name_of(port: Port, frame: int, ending: str = ".npy") -> str:
            return f"{FOLDER}/{frame}-{data.boundary.inputs.index(port)}{ending}"

        sources: list[dict[str, str | None]] = [
            {port.uid: ship(name_of(port, frame), data.stored_input(port, at)) for port in data.varying}
            for frame, at in enumerate(samples)
        ]
        for port in data.boundary.inputs:
            if (output := data.feeds.get(port.position)) is None:
                continue
            last = last_output(output) if last_output else None
            if port.dtype is None and (last or port.position not in data.dataset.inputs):
                sources[0][port.uid] = ship(name_of(port, 0, last.suffix), last) if last else None
            else:
                state = real_values(output, last) if last else data.first_state(port, samples.start)
                sources[0][port.uid] = ship(name_of(port, 0), port.stored(state))
        scenario, more = self._unroller.unroll(sources)
        for name, content in {**more, SCENARIO: scenario}.items():
            ship(name, content)
        outputs = [
            output_name(port, frame) for frame in range(len(samples)) for port in data.boundary.outputs
        ]
        return Packed(Payload(files, tuple(outputs)), 1, unpack=lambda saved: saved)


def _ship(files: dict[str, File], scratch: Path, name: str, content: bytes | Values | Path) -> str:
    path = content if isinstance(content, Path) else scratch / f"{len(files)}.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif not isinstance(content, Path):
        np.save(path, content)
    files[name] = File.of(path)
    return name
