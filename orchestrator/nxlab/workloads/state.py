"""Whether an iteration of a scenario can read what the one before it wrote. The runner loads inputs only once."""

from collections.abc import Sequence
from typing import Literal

from nxlab.workloads import graphs
from nxlab.workloads.keys import COMMANDS, VGF_COMMANDS
from nxlab.workloads.scenario import Entry, Scenario
from nxlab.workloads.vgf import Vgf


def carried(scenario: Scenario, vgfs: Sequence[Vgf]) -> Literal["none", "possible", "declared"]:
    """`vgfs` has one for each VGF command. Only a VGF says for certain what it reads and writes."""
    remaining = iter(vgfs)
    read_first: set[str] = set()
    written: set[str] = set()
    is_certain = True
    for command in scenario.dispatches:
        if command.kind in VGF_COMMANDS:
            vgf = next(remaining)
            pairs = list(graphs.bound(scenario, command, vgf, ""))
            reads = [resource for port, resource in pairs if port in vgf.inputs]
            writes = [resource for port, resource in pairs if port in vgf.outputs]
            is_certain &= None not in vgf.graph_modules
        else:
            bindings = command.fields["bindings"] if command.kind in COMMANDS else []
            is_certain, bound = False, [scenario.resources[one["resource_ref"]] for one in bindings]
            writes = [one for one in bound if one.fields.get("shader_access") in ("writeonly", "readwrite")]
            reads = list(filter(_is_read, bound))
        read_first |= set(map(_memory, reads)) - written
        written |= set(map(_memory, writes))
    if read_first & written:
        return "declared"
    is_aliased = any("memory_group" in resource.fields for resource in scenario.resources.values())
    return "none" if is_certain and not is_aliased else "possible"


def _is_read(resource: Entry) -> bool:
    access = resource.fields.get("shader_access")
    # With no file at either end, "readwrite" usually means that one command writes what a later one reads.
    return bool({"src", "dst"} & resource.fields.keys()) if access == "readwrite" else access != "writeonly"


def _memory(resource: Entry) -> str:
    group = resource.fields.get("memory_group")
    return f"group {group.get('id')}" if isinstance(group, dict) else f"uid {resource.uid}"
