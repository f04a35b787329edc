"""Writes a scenario that takes the next sample at each iteration, so that its graphs are set up only once.

Each varying input and each output gets a stack of all the launch's samples. Shaders copy between the two, at the
place that a counter gives.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nxlab.errors import InputError
from nxlab.limits import MIB
from nxlab.runtimes.interface import output_name
from nxlab.runtimes.scenario import unrolling
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.ports import Port
from nxlab.workloads.scenario import VGF_COMMANDS, Scenario

_COUNTER, _COUNTED = "nxlab counter", "counted.npy"
_MAX_STACK_BYTES = 64 * MIB
_MAX_DIMENSION = 65_535
_MAX_RANK = 4
_HEAD = """#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = {workgroup}) in;
layout(set = 0, binding = 0) uniform tensorARM<int32_t, 1> counter;
"""
_COPY = """layout(set = 0, binding = 1) readonly uniform tensorARM<{type}, {rank}> source;
layout(set = 0, binding = 2) writeonly uniform tensorARM<{type}, {rank}> sink;
void main() {{
    uint at = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * {workgroup}u + gl_GlobalInvocationID.x;
    if (at >= {size}u) return;
    int32_t turn;
    {type} value;
    tensorReadARM(counter, uint[](0u), turn);
    tensorReadARM(source, uint[]({read}), value);
    tensorWriteARM(sink, uint[]({write}), value);
}}
"""
_ADVANCE = """void main() {
    int32_t turn;
    tensorReadARM(counter, uint[](0u), turn);
    tensorWriteARM(counter, uint[](0u), turn + 1);
}
"""


class Loop:
    def __init__(self, scenario: Scenario, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._scenario, self._inputs, self._outputs = scenario, inputs, outputs
        self._ports = [*inputs, *outputs]

    def suits(self, info: WorkloadInfo) -> bool:
        """Only graphs are sure to write all of their outputs, and only integers to pass a shader unchanged."""
        scenario = self._scenario
        return (
            info.carried_state == "none"
            and not scenario.unknown_commands
            and all(
                one.kind in VGF_COMMANDS and one.fields.get("implicit_barrier", True)
                for one in scenario.commands
            )
            and not any("alias_target" in one.fields for one in scenario.resources.values())
            and len({port.uid for port in self._ports}) == len(self._ports)
            and all(self._can_stack(port) for port in self._ports)
            and self.most_samples > self.pipelines
        )

    def _can_stack(self, port: Port) -> bool:
        fields = self._scenario.resources[port.uid].fields
        return (
            port.kind == "tensor"
            and port.dtype is not None
            and port.dtype.kind in "iu"
            and port.dtype.itemsize <= 4
            and fields["dims"] == list(port.stored_shape)
            and 0 < len(port.stored_shape) <= _MAX_RANK
            and fields.get("tiling", "LINEAR") == "LINEAR"
        )

    @property
    def pipelines(self) -> int:
        """The loop adds this many pipelines to the scenario's own."""
        return len(self._ports) + 1

    @property
    def most_samples(self) -> int:
        return min(
            min(
                _MAX_STACK_BYTES // (port.size * np.dtype(port.dtype).itemsize),
                _MAX_DIMENSION // _first(port),
            )
            for port in self._ports
        )

    @property
    def saved(self) -> tuple[str, ...]:
        return _COUNTED, *map(_stack_name, self._outputs)

    def write(self, samples: Sequence[Sequence[Values]]) -> tuple[bytes, dict[str, bytes | Values]]:
        """Each sample holds the inputs' stored values. Returns the scenario, and more files that it names."""
        files: dict[str, bytes | Values] = {}

        def add(name: str, content: bytes | Values) -> str:
            files[f"{unrolling.FOLDER}/{name}"] = content
            return f"{unrolling.FOLDER}/{name}"

        def shader(name: str, text: str) -> str:
            source = add(f"{name}.comp", text.encode())
            resources.append(
                {"shader": {"uid": f"nxlab {name}", "src": source, "type": "GLSL", "entry": "main"}}
            )
            return f"nxlab {name}"

        counter = {"uid": _COUNTER, "format": "VK_FORMAT_R32_SINT", "dims": [1], "shader_access": "readwrite"}
        resources: list[dict[str, Any]] = [
            {"tensor": {**counter, "src": add("zero.npy", np.zeros(1, "i4")), "dst": _COUNTED}}
        ]
        own = {port.uid for port in self._ports}
        for entry in self._scenario.resources.values():
            fields = entry.fields
            if entry.uid in own:
                fields = {key: value for key, value in fields.items() if key not in ("src", "dst")}
                fields["shader_access"] = "readwrite"
            resources.append({entry.kind: fields})
        copies = []
        for number, port in enumerate(self._ports):
            is_input, uid = number < len(self._inputs), f"nxlab stack {number}"
            stack = {
                "uid": uid,
                "format": port.format,
                "dims": [len(samples) * _first(port), *port.stored_shape[1:]],
            }
            if is_input:
                values = np.concatenate([sample[number] for sample in samples])
                stack |= {"shader_access": "readonly", "src": add(f"stack-{number}.npy", values)}
            else:
                stack |= {"shader_access": "writeonly", "dst": _stack_name(port)}
            resources.append({"tensor": stack})
            ends = (uid, port.uid) if is_input else (port.uid, uid)
            copier = shader(f"copy-{number}", _copy_shader(port, from_stack=is_input))
            copies.append(unrolling.dispatch(copier, port.size, (_COUNTER, *ends)))
        commands = [
            *copies[: len(self._inputs)],
            *({one.kind: one.fields} for one in self._scenario.commands),
            *copies[len(self._inputs) :],
            unrolling.dispatch(shader("advance", _HEAD.format(workgroup=1) + _ADVANCE), 1, (_COUNTER,)),
        ]
        return json.dumps({"resources": resources, "commands": commands}).encode(), files

    def split(self, saved: Path, count: int, folder: Path) -> None:
        """Writes each sample's outputs to `folder`, as an unrolled scenario would have saved them."""
        if (counted := _load(saved / _COUNTED, (1,))[0]) != count:
            raise InputError(f"The runner went through {counted} of the launch's {count} samples.")
        for port in self._outputs:
            stack = _load(saved / _stack_name(port), (count * _first(port), *port.stored_shape[1:]))
            for frame, values in enumerate(np.split(stack, count)):
                np.save(folder / output_name(port, frame), values)


def _first(port: Port) -> int:
    return port.stored_shape[0] or 1


def _stack_name(port: Port) -> str:
    return f"stack-{port.position}.npy"


def _load(path: Path, shape: tuple[int | None, ...]) -> Values:
    held = arrays.open_npy(path, path.name)
    if held.shape != shape:
        raise InputError(
            f"The runner saved {path.name} as {arrays.describe(held.shape)}, not {arrays.describe(shape)}."
        )
    return np.concatenate(list(held.chunks())).reshape(held.shape)


def _copy_shader(port: Port, *, from_stack: bool) -> str:
    shape = [dim or 1 for dim in port.stored_shape]
    at = [f"at / {math.prod(shape[axis + 1 :])}u % {dim}u" for axis, dim in enumerate(shape)]
    single, stacked = ", ".join(at), ", ".join([f"uint(turn) * {shape[0]}u + {at[0]}", *at[1:]])
    read, write = (stacked, single) if from_stack else (single, stacked)
    sizes = {"workgroup": unrolling.WORKGROUP, "rank": len(shape), "size": port.size}
    return (_HEAD + _COPY).format(type=f"{port.dtype}_t", read=read, write=write, **sizes)
