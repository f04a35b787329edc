"""Hosts and phones that a test plays. They stand in for the driver alone, and write the runner's profile."""

import dataclasses
import itertools
import json
import re
import shutil

import numpy as np

from nxlab.home import bundled
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab_agent import contract
from nxlab_agent.contract import BatchResult, Health, Identity, LaunchResult, Probe
from nxlab_agent.transport.adb import Listing

_EXAMPLE_OUTPUTS = bundled("examples") / "sharpen" / "expected"
_SHADER = "work.comp"
_SCENARIO = {
    "resources": [
        {"shader": {"uid": "work", "src": _SHADER, "type": "GLSL"}},
        {"buffer": {"uid": "out", "size": 4, "shader_access": "writeonly", "dst": "out.npy"}},
    ],
    "commands": [
        {
            "dispatch_compute": {
                "shader_ref": "work",
                "rangeND": [1, 1, 1],
                "bindings": [{"set": 0, "id": 0, "resource_ref": "out"}],
            }
        }
    ],
}


def write_workload(folder, cost_ms, gives=1, memory=None):
    """It takes a played phone `cost_ms`, and its output is all `gives`, as expected. Any other takes it 10."""
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    np.save(folder / "expected" / "out.npy", np.full(4, gives, np.uint8))
    (folder / "scenario.json").write_text(json.dumps(_SCENARIO))
    needs = "" if memory is None else f"#define MEMORY {memory}\n"  # its session memory, in bytes
    (folder / _SHADER).write_text(
        f"#version 450\n#define COST {cost_ms}\n#define GIVES {gives}\n{needs}void main() {{}}\n"
    )
    return folder


class PlayedHost:
    expected = True

    def __init__(self, name, kind):
        self.name, self.kind, self.phones = name, kind, {}

    def listings(self, *, wanted):
        return [Listing(serial, "device", one.plugs) for serial, one in self.phones.items() if one.connected]

    def driver(self, serial):
        return self.phones[serial]

    def reconnect(self, lost, listed):
        pass


class PlayedPhone:
    """`bench` says how slow it is, and has its firmware, its app and its conditions."""

    def __init__(self, bench, serial, model, emulated):
        self._bench, self._serial, self._model, self._emulated = bench, serial, model, emulated
        self.connected, self.plugs, self.health = True, 0, Health()

    def probe(self):
        firmware = self._bench.firmware[self._serial]
        return Probe(Identity(self._serial, self._model, None, None, firmware, self._emulated), self.health)

    def run(self, batch, destination, cancel, progress):
        bench, level = self._bench, self._bench.level(self._serial, batch.attempt)
        for launch in batch.launches:
            _write_launch(
                destination / launch.name, launch, level * _defined(launch, "COST", 10.0) * bench.jitter()
            )
        results = tuple(
            LaunchResult(launch.name, None, {}, output_hashes=_hashes(destination, launch))
            for launch in batch.launches
        )
        app = batch.runner.apk.sha256 if batch.runner.apk else bench.app
        return BatchResult(results, app, None, bench.firmware[self._serial], bench.conditions)


def sustaining(run, batches, most=2, window_s=4):
    """A batch has room for `most` windows, so a run of 12 s takes a second one."""
    clock = itertools.count(0, window_s)

    def sustained(batch, *more):
        batches.append(batch)
        if batch.sustain is None:
            return run(batch, *more)
        needed = max(1, -int(-batch.sustain.seconds // window_s))
        result = run(dataclasses.replace(batch, launches=batch.launches[: min(needed, most)]), *more)
        spans = [
            {"from_uptime_s": at, "to_uptime_s": at + window_s}
            for _, at in zip(result.launches, clock, strict=False)
        ]
        return dataclasses.replace(
            result,
            launches=tuple(
                dataclasses.replace(one, conditions=span)
                for one, span in zip(result.launches, spans, strict=True)
            ),
            conditions=result.conditions | ({"ended": "time"} if needed <= most else {}),
        )

    return sustained


def _hashes(destination, launch):
    folder = destination / launch.name / contract.OUTPUTS
    return {name: contract.File.of(folder / name).sha256 for name in launch.payload.outputs}


def _defined(launch, name, otherwise):
    shader = launch.payload.files.get(_SHADER)
    found = re.search(rf"{name} (\S+)", shader.path.read_text()) if shader else None
    return float(found[1]) if found else otherwise


def _write_launch(folder, launch, time_ms):
    (folder / contract.OUTPUTS).mkdir(parents=True)
    for name in launch.payload.outputs:
        if (known := _EXAMPLE_OUTPUTS / name).exists():  # stored labs' suites run the example
            shutil.copy(known, folder / contract.OUTPUTS)
        else:
            np.save(folder / contract.OUTPUTS / name, np.full(4, _defined(launch, "GIVES", 1), np.uint8))
    row = {"Command name": "work", "Command type": "ComputeDispatch", "Time for command [ms]": time_ms}
    row |= {"Cycle count before command": 1000, "Cycle count after command": 1900}
    rows = [row | {"Iteration": n + 1} for n in range(launch.iterations)]
    memory = _defined(launch, "MEMORY", None)
    usage = [] if memory is None else [{"Session memory [bytes]": int(memory), "Iteration": 0}]
    (folder / PROFILING).write_text(json.dumps({"Timestamps": rows, "Memory Usage": usage}))
