"""Pairs a scenario's tensors with its models' inputs and outputs, and decides how each holds its values."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from nxlab.documents.export import ExportedTensor, ExportReport
from nxlab.errors import InputError
from nxlab.runtimes.scenario.encodings import FLOAT, Encoding
from nxlab.workloads import arrays, graphs, options
from nxlab.workloads.folders import Uploaded
from nxlab.workloads.scenario import SCENARIO, VGF_COMMANDS, Entry, Scenario

Role = Literal["input", "output"]
_FLOATS = (FLOAT, "VK_FORMAT_R16_SFLOAT")


@dataclass(frozen=True)
class ModelExport:
    """This is one model's export, as the exporter left it."""

    folder: Path
    report: ExportReport

    @cached_property
    def scenario(self) -> Scenario:
        return Scenario.load(self.folder / SCENARIO, SCENARIO)

    def example(self, position: int) -> Path:
        return self.folder / "float" / f"input_{position}.npy"


@dataclass(frozen=True)
class Use:
    """One dispatch of a model binds this tensor to one of its inputs or outputs."""

    command: int
    graph: str
    role: Role
    position: int
    tensor: str
    # The export's own tensors. An input may enter the graph twice, quantised in two ways, or not at all.
    ends: tuple[tuple[ExportedTensor, Encoding], ...]
    form: Encoding  # the first of those, or else the example's

    @property
    def slot(self) -> str:
        return f"{self.role.upper()}_{self.position}"

    def __str__(self) -> str:
        return f"{self.role} {self.position} of {self.graph!r}"


def bound_uids(command: Entry) -> list[str]:
    return [binding["resource_ref"] for binding in command.fields.get("bindings", ()) if command.is_known]


class Wiring:
    """With `as_float`, every real tensor between the models and the shaders is float."""

    def __init__(self, scenario: Scenario, exports: Mapping[str, ModelExport], *, as_float: bool) -> None:
        self._scenario, self._as_float = scenario, as_float
        self.uses = [
            use
            for number, command in enumerate(scenario.commands)
            if command.kind in VGF_COMMANDS and command.fields["graph_ref"] in exports
            for use in self._uses(number, exports[command.fields["graph_ref"]])
        ]
        self.by_tensor: dict[str, list[Use]] = defaultdict(list)
        for use in self.uses:
            self.by_tensor[use.tensor].append(use)
        self.encodings = {uid: self._encoding(uid) for uid in self.by_tensor}
        self._settle_slots()
        self._require_outputs_used()

    def described(self, graph: str) -> dict[str, Use]:
        """Finds the use that each of a model's macros describes, by slot."""
        return {slot: uses[0] for (uid, slot), uses in self._slots().items() if uid == graph}

    def is_written_by_a_model(self, uid: str) -> bool:
        return any(use.role == "output" for use in self.by_tensor[uid])

    def first_command(self, uid: str) -> int:
        return next(at for at, one in enumerate(self._scenario.commands) if uid in bound_uids(one))

    def _uses(self, number: int, export: ModelExport) -> Iterator[Use]:
        command, report = self._scenario.commands[number], export.report
        graph, unused = command.fields["graph_ref"], report.get("unused_inputs", [])
        tensors: dict[Role, list[ExportedTensor]] = {"input": report["inputs"], "output": report["outputs"]}
        slots: list[tuple[Role, int]] = [
            *(("input", at) for at in sorted({*unused, *(one["position"] for one in report["inputs"])})),
            *(("output", at) for at in range(1 + max(one["position"] for one in report["outputs"]))),
        ]
        order = ", ".join(f"{at} for {role} {position}" for at, (role, position) in enumerate(slots))
        cure = f"The ids count the model's inputs and then its outputs: {order}."
        bound = {binding["id"]: binding["resource_ref"] for binding in command.fields["bindings"]}
        if len(bound) < len(command.fields["bindings"]) or max(bound, default=0) >= len(slots):
            raise InputError(
                f"{command.where}: a binding's id is repeated, or too high for {graph!r}. {cure}"
            )
        for at, (role, position) in enumerate(slots):
            ends = tuple(
                (one, Encoding.of(one, export.scenario.resources[one["uid"]].fields["format"]))
                for one in tensors[role]
                if one["position"] == position
            )
            if at not in bound and ends:
                raise InputError(f"{command.where} binds nothing to {role} {position} of {graph!r}. {cure}")
            if at not in bound:
                continue
            if self._scenario.resources[bound[at]].kind != "tensor":
                where = self._scenario.resources[bound[at]].where
                raise InputError(f"{where} is bound to {role} {position} of {graph!r}, which needs a tensor.")
            if not ends and role == "output":
                raise InputError(
                    f"{command.where}: output {position} of {graph!r} repeats another, so its graph does not have"
                    " it. Remove that binding, and read the other."
                )
            form = ends[0][1] if ends else _unused(export.example(position))
            yield Use(number, graph, role, position, bound[at], ends, form)

    def _encoding(self, uid: str) -> Encoding:
        entry, uses = self._scenario.resources[uid], self.by_tensor[uid]
        deciding = [use for use in uses if use.role == "output"] or uses
        first = deciding[0]
        for use in uses:
            if use.form.axes_in(first.form) is None or use.form.is_real != first.form.is_real:
                said = [arrays.describe(one.form.shape, one.form.dtype) for one in (first, use)]
                raise InputError(f"{entry.where} cannot be both {first}, {said[0]}, and {use}, {said[1]}.")
        if "dims" in entry.fields and not graphs.fits(graphs.dims_of(entry), first.form.shape):
            layout = f" ({first.form.layout})" if first.form.layout else ""
            raise InputError(
                f"{entry.where} is {arrays.describe(graphs.dims_of(entry))}, but {first} is"
                f" {arrays.describe(first.form.shape)}{layout}. Correct the model's example, or leave out 'dims'."
            )
        declared = entry.fields.get("format")
        if declared in _FLOATS and first.form.is_real:
            return first.form.as_float(declared)
        if self._as_float and first.form.is_real:
            return first.form.as_float()
        is_agreed = len({end for use in deciding for _, end in use.ends}) <= 1
        # A stored 0 is not a real 0, and the runner can start a tensor only from a stored one.
        chosen = first.form if is_agreed and not self.is_read_first(uid) else first.form.as_float()
        if declared not in (None, chosen.format):
            raise InputError(
                f"{entry.where} is {declared}, but as {first} it has to be {chosen.format}. Leave out 'format',"
                " which the lab fills in for each precision."
            )
        if chosen.scale and "memory_group" in entry.fields:
            raise InputError(
                f"{entry.where} shares its memory, so its format cannot change with the precision of {first.graph!r}."
                f" Give it the format {FLOAT}, or export the model and name its VGF."
            )
        return chosen

    def is_read_first(self, uid: str) -> bool:
        """Says whether it holds state from the iteration before, with no file to start from."""
        if options.is_input(self._scenario.resources[uid]):
            return False
        start, uses = self.first_command(uid), self.by_tensor[uid]
        roles = {use.role for use in uses if use.command == start}
        return "input" in roles or (
            not roles and self.is_written_by_a_model(uid) and uses[0].role == "output"
        )

    def state_of_shaders(self, files: Mapping[str, Path]) -> Iterator[str]:
        """Finds what a GLSL shader declares that it only reads, before any command has written it."""
        resources, folder = self._scenario.resources, Uploaded(dict(files))
        for at, command in enumerate(self._scenario.commands):
            shader = resources.get(command.fields.get("shader_ref", ""))
            if not (shader and shader.is_shader_source and (key := folder.find(shader.path("src") or ""))):
                continue
            source = folder.path(key).read_text(errors="replace")
            read = {
                (int(_qualifier("set", layout) or 0), int(binding))
                for declared in re.findall(r"^[^;{}/\n]*layout\s*\([^;{}]*", source, re.MULTILINE)
                for layout in re.findall(r"layout\s*\(([^)]*)\)", declared)
                if (binding := _qualifier("binding", layout)) and re.search(r"readonly|sampler2D", declared)
            }
            for bound in command.fields["bindings"]:
                entry = resources[uid := bound["resource_ref"]]
                is_own = not options.is_input(entry) and "memory_group" not in entry.fields
                if is_own and (bound["set"], bound["id"]) in read and self.first_command(uid) == at:
                    yield uid

    def _slots(self) -> dict[tuple[str, str], list[Use]]:
        """A model that is dispatched twice has one include. What a model wrote is read by that one's macros."""
        slots: dict[tuple[str, str], list[Use]] = defaultdict(list)
        for use in self.uses:
            slots[use.graph, use.slot].append(use)
        return {
            key: [one for one in uses if one.role == "output" or not self.is_written_by_a_model(one.tensor)]
            or uses[:1]
            for key, uses in slots.items()
        }

    def _settle_slots(self) -> None:
        """Tensors that share macros must be stored alike. Where they would differ, they are all float."""
        for _ in self.uses:  # each pass can only spread floats to one more slot
            for uses in self._slots().values():
                if len({self.encodings[use.tensor] for use in uses}) > 1:
                    self.encodings |= {use.tensor: self.encodings[use.tensor].as_float() for use in uses}

    def _require_outputs_used(self) -> None:
        scenario = self._scenario
        for number in sorted({use.command for use in self.uses}) if not scenario.unknown_commands else ():
            gives = [use for use in self.uses if use.command == number and use.role == "output"]
            others = {
                uid for at, one in enumerate(scenario.commands) if at != number for uid in bound_uids(one)
            }
            has_dst = any("dst" in one.fields for one in scenario.resources.values())
            if has_dst and not any(
                use.tensor in others or {"dst", "memory_group"} & scenario.resources[use.tensor].fields.keys()
                for use in gives
            ):
                raise InputError(
                    f"{scenario.commands[number].where}: nothing reads or saves an output of {gives[0].graph!r}, so no"
                    " check would see that model. Bind one to a later command, or give it a `dst`."
                )


def _qualifier(name: str, layout: str) -> str | None:
    found = re.search(rf"\b{name}\s*=\s*(\d+)", layout)
    return found[1] if found else None


def _unused(example: Path) -> Encoding:
    array = arrays.open_npy(example, example.name)
    return Encoding(FLOAT if array.dtype.kind == "f" else "VK_FORMAT_R32_SINT", array.shape[1:] or (1,))
