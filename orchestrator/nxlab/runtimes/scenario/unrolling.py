"""Writes a scenario that runs many samples in one launch, by repeating its commands on copies of its resources."""

import copy
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nxlab.runtimes.interface import output_name
from nxlab.workloads import graphs
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.scenario import Entry, Scenario

FOLDER = "nxlab-samples"  # in the workload, for the files made here

_DATA = ("tensor", "buffer", "image")
_REFERENCES = ("_ref", "_refs", "_resource", "resources")
_MAX_RESOURCES = 1000  # of a launch: Vulkan promises only 4096 allocations, and each dispatch makes its own
WORKGROUP = 64
_MAX_WORKGROUPS = 65_535
_STORAGE_IMAGE = "VK_DESCRIPTOR_TYPE_STORAGE_IMAGE"
_CARRY = """#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = {workgroup}) in;
layout(set = 0, binding = 0) readonly uniform tensorARM<{source}, {rank}> source;
layout(set = 0, binding = 1) readonly uniform tensorARM<{sink}, 1> table;
layout(set = 0, binding = 2) writeonly uniform tensorARM<{sink}, {rank}> sink;
void main() {{
    uint at = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * {workgroup}u + gl_GlobalInvocationID.x;
    if (at >= {size}u) return;
    {source} stored;
    {sink} carried;
    tensorReadARM(source, uint[]({read}), stored);
    tensorReadARM(table, uint[](uint(int(stored) + {offset})), carried);
    tensorWriteARM(sink, uint[]({write}), carried);
}}
"""


@dataclass(frozen=True)
class _Link:
    """A link joins an output to the input that it becomes in the next frame."""

    source: Port
    sink: Port

    @property
    def is_direct(self) -> bool:
        """If both read the same bits alike, the next frame can be bound to the output itself."""
        one, other = (
            (port.kind, port.format, port.stored_shape, port.is_transposed, port.scale, port.zero_point)
            for port in (self.source, self.sink)
        )
        return one == other

    @property
    def has_table(self) -> bool:
        """With a table, a shader requantises by looking each value up, which no GPU's rounding can change."""
        return all(
            port.kind == "tensor" and port.scale and port.dtype and port.dtype.itemsize <= 2 and port.shape
            for port in (self.source, self.sink)
        )

    def table(self) -> Values:
        assert self.source.dtype is not None
        ends = np.iinfo(self.source.dtype)
        stored = np.arange(ends.min, ends.max + 1).reshape(1, 1, 1, -1)
        return self.sink.stored(self.source.real(stored)).ravel()

    def shader(self) -> str:
        assert self.source.dtype is not None
        shape = [dim or 1 for dim in self.sink.shape]
        at = [f"at / {math.prod(shape[axis + 1 :])}u % {dim}u" for axis, dim in enumerate(shape)]
        read, write = (
            ", ".join([at[axis] for axis in (0, 2, 3, 1)] if port.is_transposed else at)
            for port in (self.source, self.sink)
        )
        return _CARRY.format(
            workgroup=WORKGROUP,
            source=f"{self.source.dtype}_t",
            sink=f"{self.sink.dtype}_t",
            rank=len(shape),
            size=self.sink.size,
            offset=-np.iinfo(self.source.dtype).min,
            read=read,
            write=write,
        )


class Unroller:
    """`varying` holds the uids of the inputs that differ between samples; `feeds` is as `fitting.feeds` gives it."""

    def __init__(
        self, scenario: Scenario, boundary: Boundary, varying: set[str], feeds: Mapping[int, Port]
    ) -> None:
        self._scenario = scenario
        self._outputs = {port.uid: port for port in boundary.outputs}
        self._links = [
            _Link(feeds[port.position], port) for port in boundary.inputs if port.position in feeds
        ]
        resources = scenario.resources.values()
        self._copied = varying | {link.sink.uid for link in self._links}
        self._copied |= {one.uid for one in resources if one.kind in _DATA and _is_written(one)}
        self._copied |= {one.uid for one in resources if one.kind.endswith("_barrier")}

    @property
    def frame_bytes(self) -> int:
        """One more frame's resources take roughly this many bytes."""
        fields = [self._scenario.resources[uid] for uid in self._copied]
        return 1 + sum(_size_bytes(one) for one in fields if one.kind in _DATA)

    @property
    def most_frames(self) -> int:
        """This is 1 where copies might not behave as launches would. The lab then carries any state itself."""
        scenario = self._scenario
        if scenario.unknown_commands or any(
            "alias_target" in one.fields for one in scenario.resources.values()
        ):
            return 1
        if self._links and any(one.fields.get("implicit_barrier") is False for one in scenario.commands):
            return 1
        for link in self._links:
            ends = [scenario.resources[port.uid].fields for port in (link.source, link.sink)]
            if any("memory_group" in end or "?" in end.get("dims", ()) for end in ends):
                return 1
            # A frame that writes to its input would change the output that the frame before has to save.
            if ends[1]["shader_access"] not in ("readonly", "image_read") or not (
                link.is_direct or link.has_table
            ):
                return 1
            if link.is_direct and any(
                ends[0].get(key) != ends[1].get(key) for key in ("tiling", "mips", "color_attachment")
            ):
                return 1
        return max(1, _MAX_RESOURCES // (len(self._copied) + len(scenario.commands) + len(self._links)))

    def unroll(self, sources: list[dict[str, str | None]]) -> tuple[bytes, dict[str, bytes | Values]]:
        """`sources` has, for each frame, its inputs' files by uid; None is zeros.

        Returns the scenario, and more files that it names.
        """
        resources = [
            {one.kind: one.fields} for one in self._scenario.resources.values() if one.uid not in self._copied
        ]
        commands: list[dict[str, Any]] = []
        files: dict[str, bytes | Values] = {}
        links = self._links if len(sources) > 1 else []
        for number, link in enumerate(links):
            if not link.is_direct:
                resources += _carrier(number, link, files)
        for frame, given in enumerate(sources):
            uids = {uid: _uid(uid, frame) for uid in self._copied}
            for number, link in enumerate(links if frame else []):
                earlier = _uid(link.source.uid, frame - 1)
                if link.is_direct:
                    uids[link.sink.uid] = earlier
                else:
                    bound = earlier, f"nxlab table {number}", uids[link.sink.uid]
                    commands.append(dispatch(f"nxlab carry {number}", link.sink.size, bound))
            for entry in self._scenario.resources.values():
                if uids.get(entry.uid) == _uid(entry.uid, frame):
                    resources.append({entry.kind: self._copy(entry, frame, uids, given, links)})
            commands += [
                {one.kind: renamed(self._typed(one, links), uids)} for one in self._scenario.commands
            ]
        return json.dumps({"resources": resources, "commands": commands}).encode(), files

    def _copy(
        self, entry: Entry, frame: int, uids: dict[str, str], given: dict[str, str | None], links: list[_Link]
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {**renamed(entry.fields, uids), "uid": uids[entry.uid]}
        if isinstance(group := fields.get("memory_group"), dict):
            fields["memory_group"] = {**group, "id": _uid(str(group.get("id")), frame)}
        if entry.uid in self._outputs:
            fields["dst"] = output_name(self._outputs[entry.uid], frame)
        for link in links:
            if entry.uid == link.source.uid or (entry.uid == link.sink.uid and frame):
                fields["shader_access"] = "readwrite"
                fields.pop("src", None)
            if entry.uid == link.source.uid and entry.kind == "image":
                sampling = self._scenario.resources[link.sink.uid].fields
                fields |= {
                    key: value for key, value in sampling.items() if "filter" in key or "border" in key
                }
        if entry.uid in given:
            fields.pop("src", None)
            fields |= {"src": given[entry.uid]} if given[entry.uid] else {}
        return fields

    def _typed(self, command: Entry, links: list[_Link]) -> dict[str, Any]:
        """The runner binds an image that can be read as a sampled one, unless its binding says otherwise."""
        stored = {
            port.uid
            for link in links
            for port in (link.source, link.sink)
            if port.kind == "image"
            and self._scenario.resources[port.uid].fields["shader_access"] in ("writeonly", "image_read")
        }
        fields = copy.deepcopy(command.fields)
        for binding in fields.get("bindings", ()) if stored else ():
            if binding["resource_ref"] in stored:
                binding["descriptor_type"] = _STORAGE_IMAGE
        return fields


def _is_written(entry: Entry) -> bool:
    fields = entry.fields
    return fields["shader_access"] not in ("readonly", "image_read") or bool(
        {"dst", "memory_group"} & fields.keys()
    )


def _size_bytes(entry: Entry) -> int:
    if entry.kind == "buffer":
        return int(entry.fields["size"])
    bits = sum(map(int, re.findall(r"[RGBAD](\d+)", entry.fields["format"].removeprefix("VK_FORMAT_"))))
    return math.prod(dim or 1 for dim in graphs.dims_of(entry)) * max(bits // 8, 1)


def _uid(uid: str, frame: int) -> str:
    return f"{uid} (nxlab frame {frame})" if frame else uid


def renamed(value: Any, uids: Mapping[str, str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: renamed(inner, uids, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [renamed(inner, uids, key) for inner in value]
    return uids.get(value, value) if isinstance(value, str) and key.endswith(_REFERENCES) else value


def _carrier(number: int, link: _Link, files: dict[str, bytes | Values]) -> list[dict[str, Any]]:
    shader, table = f"{FOLDER}/carry-{number}.comp", f"{FOLDER}/carry-{number}.npy"
    files[shader], files[table] = link.shader().encode(), link.table()
    tensor = {"format": link.sink.format, "dims": [len(files[table])], "shader_access": "readonly"}
    return [
        {"shader": {"uid": f"nxlab carry {number}", "src": shader, "type": "GLSL", "entry": "main"}},
        {"tensor": {"uid": f"nxlab table {number}", "src": table, **tensor}},
    ]


def dispatch(shader: str, invocations: int, bound: Sequence[str]) -> dict[str, Any]:
    groups = math.ceil(invocations / WORKGROUP)
    across = min(groups, _MAX_WORKGROUPS)
    return {
        "dispatch_compute": {
            "shader_ref": shader,
            "rangeND": [across, math.ceil(groups / across), 1],
            "bindings": [{"set": 0, "id": index, "resource_ref": uid} for index, uid in enumerate(bound)],
        }
    }
