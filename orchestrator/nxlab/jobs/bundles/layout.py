"""Places a workload's graphs and shaders in a bundle, and says how each tensor holds its values."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nxlab.errors import InputError
from nxlab.jobs.library import StoredWorkload
from nxlab.jobs.quality import evaluation
from nxlab.runtimes.scenario import encodings
from nxlab.runtimes.scenario.encodings import Encoding
from nxlab.workloads import graphs
from nxlab.workloads.folders import fold
from nxlab.workloads.ports import ExportRecord
from nxlab.workloads.scenario import Entry, Scenario
from nxlab.workloads.scenario_models import identifier, include_of

GOLDEN, SHADERS = "golden", "shaders"
_ALONE = "model"  # names the macros of a model that is in no scenario of its author's


@dataclass(frozen=True)
class Model:
    name: str  # of its macros and its include
    graph: str  # its uid
    slots: Mapping[str, str]  # the tensor of INPUT_0, OUTPUT_0 and so on

    @property
    def include(self) -> str:
        return f"{SHADERS}/{include_of(self.name)}"


@dataclass(frozen=True)
class Layout:
    workload: StoredWorkload
    sources: Mapping[str, Path]  # the shaders as they were written, where an export kept them

    @cached_property
    def scenario(self) -> Scenario:
        return evaluation.scenario_of(self.workload)

    @cached_property
    def record(self) -> ExportRecord | None:
        return evaluation.boundary_of(self.workload).record

    @cached_property
    def graphs(self) -> list[Entry]:
        return [one for one in self.scenario.resources.values() if one.kind == "graph"]

    @cached_property
    def models(self) -> list[Model]:
        if not (record := self.record):
            return []
        if record.graphs:
            return [Model(one.uid, one.uid, one.slots) for one in record.graphs]
        slots = {identifier(one.uid).upper(): one.uid for one in (*record.inputs, *record.outputs)}
        return [Model(_ALONE, self.graphs[0].uid, slots)] if self.graphs else []

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """Only an export says what a tensor's integers stand for."""
        record, found = self.record, {}
        alone = {one.uid: one for one in (*record.inputs, *record.outputs)} if record else {}
        for uid, tensor in (record.tensors if record and record.graphs else alone).items():
            if (entry := self.scenario.resources.get(uid)) and entry.kind == "tensor":
                shape = tuple(dim or 0 for dim in graphs.dims_of(entry))
                layout = tensor.layout if tensor.layout in ("NCHW", "NHWC") and len(shape) == 4 else None
                found[uid] = Encoding(
                    entry.fields["format"], shape, layout, tensor.scale, tensor.zero_point or 0
                )
        if lost := [uid for model in self.models for uid in model.slots.values() if uid not in found]:
            raise InputError(
                f"export.json names the tensor {lost[0]!r}, which the scenario lacks. Export it again."
            )
        return found

    @cached_property
    def places(self) -> dict[str, str]:
        """Gives the path in the bundle of each resource's file, by uid."""
        found: dict[str, str] = {}
        names = [fold(posixpath.basename(one.fields["src"])) for one in self.graphs]
        by_uid = len(set(names)) < len(names) or bool(self.record and self.record.graphs)
        for entry in self.scenario.resources.values():
            if (src := entry.fields.get("src")) is None:
                continue
            if entry.kind == "graph":
                stem = identifier(entry.uid) if by_uid else posixpath.splitext(posixpath.basename(src))[0]
                is_taken = fold(f"{stem}.vgf") in map(fold, found.values())
                found[entry.uid] = f"{stem}{f'-{len(found)}' * is_taken}.vgf"
            else:
                found[entry.uid] = self._in_shaders(src) if entry.kind == "shader" else f"{GOLDEN}/{src}"
        return found

    def _in_shaders(self, key: str) -> str:
        """Shaders keep their places beside each other, so that their includes are still found."""
        own = [one.fields["src"] for one in self.scenario.resources.values() if one.kind == "shader"]
        written = {include_of(model.name) for model in self.models}
        outside = [
            one for one in {*own, *self.sources} - written if not one.startswith((f"{SHADERS}/", "nxlab-"))
        ]
        return key if key.startswith(f"{SHADERS}/") and not outside else f"{SHADERS}/{key}"

    def files(self) -> dict[str, Path | bytes]:
        """Gives the VGFs and the shaders with their includes."""
        found: dict[str, Path | bytes] = {
            self.places[entry.uid]: self.workload.files[entry.fields["src"]].path
            for entry in self.scenario.resources.values()
            if entry.kind in ("graph", "shader")
        }
        found |= {self._in_shaders(key): path for key, path in self.sources.items()}
        for model in self.models:
            tensors = {slot: self.encodings[uid] for slot, uid in model.slots.items()}
            found[model.include] = encodings.include(model.name, tensors).encode()
        return found
