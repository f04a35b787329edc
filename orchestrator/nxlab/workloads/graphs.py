"""Joins a scenario to its VGFs: checks the one against the other, or writes a scenario for a bare VGF."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from nxlab.errors import InputError
from nxlab.workloads.arrays import describe
from nxlab.workloads.scenario import COMMANDS, VGF_COMMANDS, Entry, Scenario
from nxlab.workloads.vgf import Port, Vgf

Shape = tuple[int | None, ...]


def dims_of(resource: Entry) -> Shape:
    return tuple(None if dim in ("?", -1) else dim for dim in resource.fields.get("dims", ()))


def fits(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(
        one is None or other is None or one == other for one, other in zip(first, second, strict=True)
    )


def scenario_for(vgf: Vgf, name: str) -> Scenario:
    """Writes a scenario for a bare VGF, with the uids of `vgf_dump --scenario-template` and no `src` yet."""
    if vgf.missing_shaders or any(port.kind == "image" for port in (*vgf.inputs, *vgf.outputs)):
        raise InputError(
            f"{name} needs images, or shaders that it does not hold, so it cannot run alone. Write a scenario"
            " for it, starting from `vgf_dump --scenario-template`, and submit that."
        )
    resources: list[dict[str, Any]] = [{"graph": {"uid": "vgf_graph_ref", "src": name}}]
    bindings = []
    for role, access, ports in (("input", "readonly", vgf.inputs), ("output", "writeonly", vgf.outputs)):
        for number, port in enumerate(ports):
            fields: dict[str, Any] = {"uid": f"{role}_{number}_ref", "shader_access": access}
            if port.kind == "buffer":
                fields["size"] = math.prod(dim or 0 for dim in port.shape)
            else:
                fields |= {"format": port.format, "dims": ["?" if dim is None else dim for dim in port.shape]}
            if role == "output":
                fields["dst"] = f"output_{number}.npy"
            resources.append({port.kind: fields})
            group = port.places[0][0] if port.places else 0
            bindings.append({"set": group, "id": port.binding, "resource_ref": fields["uid"]})
    # The older name of the command is the one that every runner knows.
    command = {"dispatch_graph": {"graph_ref": "vgf_graph_ref", "bindings": bindings}}
    return Scenario({"resources": resources, "commands": [command]}, name)


def bound(scenario: Scenario, command: Entry, vgf: Vgf, name: str) -> Iterator[tuple[Port, Entry]]:
    """Pairs each input and output of the VGF with the resource that a dispatch command binds to it."""
    uids = {(one["set"], one["id"]): one["resource_ref"] for one in command.fields["bindings"]}
    for port in (*vgf.inputs, *vgf.outputs):
        wanted = [*((group, port.binding) for group, _ in port.places), (0, port.binding)]
        if uid := next((uids[place] for place in wanted if place in uids), None):
            yield port, scenario.resources[uid]
        elif not any(place in uids for place in port.places):
            raise InputError(
                f"{command.where} binds nothing to '{port.name}' of {name}. Add a binding with set"
                f" {wanted[0][0]} and id {port.binding}."
            )


def check_dispatch(scenario: Scenario, command: Entry, vgf: Vgf, name: str, is_inferred: bool) -> None:
    """`is_inferred` says that the runner will infer shapes, as it does only if a dimension is left open."""
    pairs = list(bound(scenario, command, vgf, name))
    for port, resource in pairs:
        if port.kind != "tensor":
            continue
        if resource.kind != "tensor":
            raise InputError(f"{resource.where} is bound to '{port.name}' of {name}, which needs a tensor.")
        if resource.fields["format"] != port.format or not fits(dims_of(resource), port.shape):
            raise InputError(
                f"{resource.where} is {describe(dims_of(resource), resource.fields['format'])}, but '{port.name}'"
                f" of {name} is {describe(port.shape, port.format)}. Correct the scenario, or use the VGF that it"
                " was written for."
            )
    for port, resource in pairs:
        if port in vgf.outputs and None in port.shape and not is_inferred:
            dims = describe(port.shape).replace("?", '"?"')
            raise InputError(
                f"{resource.where}: '{port.name}' of {name} has a dynamic shape, which the runner has to infer."
                f" Write its 'dims' as {dims}."
            )
    graph = scenario.resources[command.fields["graph_ref"]]
    is_substituted = command.fields.get("shader_substitutions") or graph.fields.get("shader_substitutions")
    if vgf.missing_shaders and not is_substituted:
        raise InputError(
            f"{command.where}: {name} does not hold the code of its shader '{vgf.missing_shaders[0]}'."
            " Supply it through 'shader_substitutions'."
        )


def carried_state(scenario: Scenario, vgfs: Sequence[Vgf]) -> Literal["none", "possible", "declared"]:
    """Says whether an iteration can read what the one before it wrote, as the runner loads inputs only once.

    `vgfs` has one for each VGF command. Only a VGF says for certain what it reads and writes.
    """
    remaining = iter(vgfs)
    read_first: set[str] = set()
    written: set[str] = set()
    is_certain = True
    for command in scenario.dispatches:
        if command.kind in VGF_COMMANDS:
            vgf = next(remaining)
            pairs = list(bound(scenario, command, vgf, ""))
            reads = [resource for port, resource in pairs if port in vgf.inputs]
            writes = [resource for port, resource in pairs if port in vgf.outputs]
            is_certain &= None not in vgf.graph_modules
        else:
            bindings = command.fields["bindings"] if command.kind in COMMANDS else []
            is_certain, used = False, [scenario.resources[one["resource_ref"]] for one in bindings]
            writes = [one for one in used if one.fields.get("shader_access") in ("writeonly", "readwrite")]
            reads = list(filter(_is_read, used))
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
