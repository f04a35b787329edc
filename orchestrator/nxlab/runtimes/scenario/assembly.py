"""Puts exported models into the scenario that names them, and gives a workload that the stock runner runs."""

import copy
import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nxlab.documents.export import ExportedTensor, ScenarioGraph, StoredTensor
from nxlab.errors import InputError
from nxlab.runtimes.interface import NamedFile, Workload
from nxlab.runtimes.scenario import encodings, unrolling
from nxlab.runtimes.scenario.encodings import Encoding
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.wiring import ModelExport, Use, Wiring, bound_uids
from nxlab.workloads import arrays, options, shaders
from nxlab.workloads.folders import Uploaded, suffix
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, SCENARIO, Entry, Scenario
from nxlab.workloads.scenario_models import identifier, include_of

MODELS = "models"  # in an export: each model's own export, under its name
TAP = "nxlab tap of "  # starts the uid of an output that saves what a model was given
_ADDED = "nxlab-added"


@dataclass(frozen=True)
class Parts:
    """These are a scenario as its author wrote it, and its files."""

    scenario: Scenario
    files: Mapping[str, Path]
    inputs: Mapping[str, NamedFile]  # from --input and --replace, by uid


@dataclass(frozen=True)
class Assembled:
    workload: Workload
    record: dict[str, Any]  # the keys of export.json that follow from the scenario and the exports
    taps: dict[str, Use]  # by uid
    sources: dict[str, Path]  # the shaders as they were written, with their includes
    conversions: list[str]  # in words
    has_scaled_shaders: bool

    @property
    def boundary(self) -> Boundary:
        return Boundary.of(Scenario.load(self.workload.files[SCENARIO], SCENARIO), self.workload.files)


def folder_of(uid: str) -> str:
    return f"{MODELS}/{identifier(uid)}"


def tap_of(use: Use) -> str:
    return f"{TAP}{use} (command {use.command + 1})"


@dataclass
class Assembly:
    """Makes one form of a scenario. `tapped` also saves each model's inputs, and `nudged` rounds another way."""

    parts: Parts
    exports: Mapping[str, ModelExport]
    scratch: Path
    as_float: bool = False
    tapped: bool = False
    nudged: bool = False

    def __post_init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        self._added: list[dict[str, Any]] = []
        self._conversions: list[str] = []
        self._has_scaled_shaders = False
        self._scenario = copy.deepcopy(self.parts.scenario)
        self._wiring = Wiring(self._scenario, self.exports, as_float=self.as_float)
        self._files = {key: path for key, path in self.parts.files.items() if not _is_expected(key)}
        # Each tensor that a model touches, with the use that gives it its form.
        self._tensors = {
            uid: (self._wiring.encodings[uid], min(uses, key=lambda use: use.role != "output"))
            for uid, uses in self._wiring.by_tensor.items()
        }

    def assemble(self) -> Assembled:
        scenario, wiring = self._scenario, self._wiring
        for uid, encoding in wiring.encodings.items():
            scenario.resources[uid].fields.update(format=encoding.format, dims=list(encoding.shape))
        inputs, sources = self._real_inputs(), self._inline_shaders()
        commands = [
            *self._spoilers(),
            *(one for at in range(len(scenario.commands)) for one in self._own(at)),
        ]
        if self._conversions or self.tapped:  # the author's own barriers do not cover what was added
            for command in commands:
                next(iter(command.values())).pop("implicit_barrier", None)
        kept = [{one.kind: one.fields} for one in scenario.resources.values() if one.uid not in self.exports]
        resources = [*kept, *(one for uid in self.exports for one in self._spliced(uid)), *self._added]
        whole = Scenario({"resources": resources, "commands": commands}, scenario.name)
        record = self._record(whole)
        self._write(SCENARIO, whole.canonical())
        self._write(EXPORT_RECORD, json.dumps(record).encode())
        return Assembled(
            prepare(self._files, SCENARIO, self.scratch, inputs=inputs),
            record,
            {tap_of(use): use for use in wiring.uses if tap_of(use) in whole.resources},
            sources,
            self._conversions,
            self._has_scaled_shaders,
        )

    def _write(self, key: str, content: bytes) -> str:
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as stream:
            stream.write(content)
        self._files[key] = Path(stream.name)
        return key

    def _real_inputs(self) -> dict[str, NamedFile]:
        """A model's tensor has real values in its file, since the stored ones change with each export."""
        inputs, folder = dict(self.parts.inputs), Uploaded(self._files)
        for uid, encoding in self._wiring.encodings.items():
            entry = self._scenario.resources[uid]
            if uid not in inputs and (src := entry.path("src")) and (key := folder.find(src)):
                inputs[uid] = NamedFile(key, folder.path(key))
                entry.fields["src"] = f"{_ADDED}/input"
            file = inputs.get(uid)
            if file and encoding.is_real and suffix(file.name) == ".npy":
                if (dtype := arrays.open_npy(file.path, file.name).dtype).kind != "f":
                    raise InputError(
                        f"{file.name} is {dtype}, but {entry.where} is a model's, and its scale changes with each"
                        " export. Save real values, as float32: nxlab quantises them."
                    )
            elif not file and encoding.scale and options.is_input(entry) and "src" not in entry.fields:
                path = self.scratch / f"zeros-{len(inputs)}.npy"
                np.save(path, np.full(encoding.shape, encoding.zero_point, encoding.dtype))
                inputs[uid] = NamedFile(f"{identifier(uid)}.npy", path)
        return inputs

    def _inline_shaders(self) -> dict[str, Path]:
        scenario, wiring = self._scenario, self._wiring
        for uid in self.exports:
            tensors = {slot: wiring.encodings[use.tensor] for slot, use in wiring.described(uid).items()}
            self._write(include_of(uid), encodings.include(uid, tensors, nudged=self.nudged).encode())
        written = [include_of(uid) for uid in self.exports]
        folder, sources = Uploaded(dict(self._files)), set(written)
        unused = {one.uid for one in scenario.unused_shaders}
        for entry in (one for one in scenario.resources.values() if one.kind == "shader"):
            key, own = folder.find(entry.path("src") or ""), set[str]()
            if key and entry.is_shader_source and entry.uid not in unused:
                shader = shaders.inline(entry, folder.path(key), key, folder, written_by_lab=written)
                # One file may be the source of two shaders, with other include folders.
                is_first = key not in sources
                entry.fields["src"] = self._write(
                    key if is_first else f"{_ADDED}/{len(self._files)}/{key}", shader.content
                )
                sources |= {key, *shader.includes}
                own = {
                    word for one in {key, *shader.includes} - {*written} for word in _words(folder.path(one))
                }
                own = own if shader.includes & {*written} else set()
            if key:
                self._require_macros(entry, own)
        return {key: folder.path(key) for key in sorted(sources)}

    def _require_macros(self, shader: Entry, words: set[str]) -> None:
        """A scale that is written into a shader would be wrong after the next export, and nothing would say so."""
        wiring = self._wiring
        commands = [one for one in self._scenario.commands if shader.uid in one.fields.values()]
        for uid in (uid for one in commands for uid in bound_uids(one) if uid in wiring.encodings):
            encoding, (_, use) = wiring.encodings[uid], self._tensors[uid]
            declared = self.parts.scenario.resources[uid].fields.get("format", "")
            if not encoding.is_real or declared.endswith("SFLOAT"):
                continue
            self._has_scaled_shaders |= encoding.scale is not None
            names = [
                f"{identifier(one.graph).upper()}_{one.slot}_{macro}"
                for one in wiring.by_tensor[uid]
                if wiring.encodings[wiring.described(one.graph)[one.slot].tensor] == encoding
                for macro in ("FROM_REAL", "TO_REAL", "SCALE")
            ]
            if words.isdisjoint(names) and (encoding.scale or declared):
                name = f"{identifier(use.graph).upper()}_{use.slot}"
                raise InputError(
                    f"{shader.where} is bound to {uid!r}, which is {use}, so its scale changes with each export."
                    f' In GLSL, add #include "{include_of(use.graph)}", and use {name}_TYPE and'
                    f" {name}_{'FROM_REAL(x)' if use.role == 'input' else 'TO_REAL(v)'}. Or give the tensor the"
                    f" format {encodings.FLOAT}, and the lab converts it in a dispatch of its own."
                )

    def _spoilers(self) -> Iterator[dict[str, Any]]:
        wiring = self._wiring
        for uid, uses in wiring.by_tensor.items() if self.tapped else ():
            entry, encoding = self._scenario.resources[uid], wiring.encodings[uid]
            is_own = (
                options.is_input(entry) or "memory_group" in entry.fields or wiring.is_written_by_a_model(uid)
            )
            if encoding.is_real and not is_own and wiring.first_command(uid) < uses[0].command:
                yield self._dispatch(f"nxlab spoil {uid}", encodings.spoiler(encoding), encoding, (uid,))

    def _own(self, number: int) -> list[dict[str, Any]]:
        """Gives the commands that stand for one of the author's."""
        command, wiring = self._scenario.commands[number], self._wiring
        if not (uses := [use for use in wiring.uses if use.command == number]):
            return [{command.kind: command.fields}]
        graph, read = uses[0].graph, {use.tensor for use in uses if use.role == "input"}
        uids, before, after = self._renaming(graph), list[dict[str, Any]](), list[dict[str, Any]]()
        for use in uses:
            held = wiring.encodings[use.tensor]
            if self.tapped and use.role == "input" and use.ends:
                tap = self._tensor(
                    tap_of(use), use.form.as_float(), use, dst=f"nxlab-tap-{number}-{use.position}.npy"
                )
                before.append(self._convert(f"{tap} copy", use.tensor, tap))
            for tensor, end in use.ends:
                uids[tensor["uid"]] = use.tensor
                # A graph cannot write where it reads.
                if end != held or (use.role == "output" and use.tensor in read):
                    own = uids[tensor["uid"]] = self._tensor(
                        f"{graph} {tensor['uid']} ({number + 1})", end, use
                    )
                    ends = (use.tensor, own) if use.role == "input" else (own, use.tensor)
                    (before if use.role == "input" else after).append(self._convert(f"convert {own}", *ends))
                    self._conversions.append(f"{use.tensor!r} for {use}")
        barrier = {key: value for key, value in command.fields.items() if key == "implicit_barrier"}
        inner = [
            {one.kind: unrolling.renamed(one.fields, uids)} for one in self.exports[graph].scenario.commands
        ]
        next(iter(inner[-1].values())).update(barrier)
        return [*before, *inner, *after]

    def _renaming(self, graph: str) -> dict[str, str]:
        """Names the resources of a model's export, other than its inputs and outputs. Its graph takes the uid."""
        export = self.exports[graph]
        ends = {one["uid"] for one in (*export.report["inputs"], *export.report["outputs"])}
        inner = [one for one in export.scenario.resources.values() if one.uid not in ends]
        first = next(one.uid for one in inner if one.kind == "graph")
        return {one.uid: graph if one.uid == first else f"{graph} {one.uid}" for one in inner}

    def _spliced(self, graph: str) -> Iterator[dict[str, Any]]:
        export, uids = self.exports[graph], self._renaming(graph)
        for own, uid in uids.items():
            entry = export.scenario.resources[own]
            fields = {**unrolling.renamed(entry.fields, uids), "uid": uid}
            if src := entry.path("src"):
                fields["src"] = f"{folder_of(graph)}/{src}"
                self._files[fields["src"]] = export.folder / src
            yield {entry.kind: fields}

    def _tensor(self, uid: str, encoding: Encoding, use: Use, **more: str) -> str:
        fields = {"format": encoding.format, "dims": list(encoding.shape), "shader_access": "readwrite"}
        self._added.append({"tensor": {"uid": uid, **fields, **more}})
        self._tensors[uid] = encoding, use
        return uid

    def _convert(self, name: str, source: str, sink: str) -> dict[str, Any]:
        ends = [self._tensors[uid][0] for uid in (source, sink)]
        return self._dispatch(name, encodings.converter(*ends, nudged=self.nudged), ends[1], (source, sink))

    def _dispatch(self, name: str, text: str, over: Encoding, bound: tuple[str, ...]) -> dict[str, Any]:
        src = self._write(f"{_ADDED}/{len(self._added)}-{identifier(name)}.comp", text.encode())
        self._added.append({"shader": {"uid": name, "src": src, "type": "GLSL", "entry": "main"}})
        return unrolling.dispatch(name, math.prod(over.shape), bound)

    def _record(self, whole: Scenario) -> dict[str, Any]:
        plain = Boundary.of(whole, {})
        graphs = [
            ScenarioGraph(
                uid=uid,
                include=include_of(uid),
                slots={slot: use.tensor for slot, use in self._wiring.described(uid).items()},
                report=export.report,
            )
            for uid, export in self.exports.items()
        ]
        precisions = {export.report["precision"] for export in self.exports.values()}
        return {
            "model": SCENARIO,
            "precision": "+".join(sorted(precisions, key=lambda one: (one.startswith("fp"), len(one), one))),
            "inputs": [self._described(port) for port in plain.inputs],
            "outputs": [self._described(port) for port in plain.outputs],
            "graphs": graphs,
            "tensors": {
                uid: StoredTensor(layout=one.layout, scale=one.scale, zero_point=one.zero_point)
                for uid, (one, _) in self._tensors.items()
            },
        }

    def _described(self, port: Port) -> ExportedTensor:
        encoding, use = self._tensors.get(port.uid, (None, None))
        own = self.parts.scenario.resources.get(port.uid)
        tensor = ExportedTensor(
            position=port.position,
            name=port.uid,
            vgf_position=port.position,
            uid=port.uid,
            file=port.dst or (own.fields.get("src", "") if own else ""),
            shape=[dim or 0 for dim in port.stored_shape],
            dtype=port.dtype.name if port.dtype else port.format,
            layout=encoding.layout if encoding else None,
            scale=encoding.scale if encoding else None,
            zero_point=encoding.zero_point if encoding and encoding.scale else None,
        )
        if use:
            tensor["graph"] = use.graph
        return tensor


def _is_expected(key: str) -> bool:
    return key.lower().startswith(f"{EXPECTED}/")


def _words(path: Path) -> list[str]:
    return re.findall(r"\w+", shaders.code_of(path))
