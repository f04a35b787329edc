"""Turns uploaded files into a checked, self-contained workload. It trusts nothing that the client did."""

import filecmp
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from nxlab.errors import InputError
from nxlab.runtimes.interface import NamedFile, Workload
from nxlab.runtimes.scenario import contents
from nxlab.runtimes.scenario.contents import Contents
from nxlab.runtimes.scenario.real_inputs import RealInputs
from nxlab.userfiles import did_you_mean
from nxlab.workloads import arrays, graphs, options, vgf
from nxlab.workloads.folders import Uploaded, check_sizes, clean, fold, refuse_clashes
from nxlab.workloads.info import BUFFER, Settings, WorkloadInfo
from nxlab.workloads.ports import Boundary
from nxlab.workloads.scenario import (
    EXPECTED,
    EXPORT_RECORD,
    PLACEHOLDER,
    SCENARIO,
    SETTINGS,
    SPIRV_GRAPH_COMMANDS,
    VGF_COMMANDS,
    Entry,
    Scenario,
)
from nxlab.workloads.sources import kind_of

_NONE: Mapping[str, NamedFile] = MappingProxyType({})


def prepare(
    files: Mapping[str, Path],
    entry: str,
    scratch: Path,
    *,
    shapes: Sequence[str] = (),
    inputs: Mapping[str, NamedFile] = _NONE,
    replace: Mapping[str, NamedFile] = _NONE,
) -> Workload:
    """`shapes`, `inputs` and `replace` are the options of those names; a key of "" means the only input."""
    folder = Uploaded(files)
    if entry not in files:
        raise InputError(f"{entry} is not among the uploaded files.")
    if kind_of(entry) == "model":
        raise InputError(f"{entry} is a model, which has to be exported before it is a workload.")
    # A scenario's paths start at its own folder.
    top, name = posixpath.split(entry)
    if top:
        inside = {key[len(top) + 1 :]: path for key, path in files.items() if key.startswith(f"{top}/")}
        folder = Uploaded(inside)
    return _Preparation(folder, name, scratch).run(shapes, inputs, replace)


class _Preparation:
    def __init__(self, folder: Uploaded, entry: str, scratch: Path) -> None:
        self._folder = folder
        self._contents = Contents(folder, scratch)
        self._is_bare = kind_of(entry) == "vgf"
        self._vgfs: dict[Path, vgf.Vgf] = {}
        start = NamedFile(entry, folder.path(entry))
        self._scenario = (
            graphs.scenario_for(self._read_vgf(start), entry)
            if self._is_bare
            else Scenario.load(start.path, entry)
        )
        self._resources = list(self._scenario.resources.values())
        self._inputs = list(filter(options.is_input, self._resources))
        self._dispatches = [command for command in self._scenario.commands if command.kind in VGF_COMMANDS]
        self._given: dict[str, NamedFile] = {}  # by uid
        self._files: dict[str, Path] = {}
        self._taken = {fold(name): name for name in (SCENARIO, SETTINGS, EXPORT_RECORD)}
        self._changed_by: str | None = None  # the option that made the expected outputs wrong
        self._notes: list[str] = []

    def run(
        self, shapes: Sequence[str], inputs: Mapping[str, NamedFile], replace: Mapping[str, NamedFile]
    ) -> Workload:
        replaceable = [one for one in self._resources if "src" in one.fields or options.is_input(one)]
        for word, file in replace.items():
            self._give(options.choose(word, replaceable, "--replace", {}), file, "--replace")
        dispatched = [(command, self._source(self._graph_of(command))) for command in self._dispatches]
        ports = {
            resource.uid: port
            for command, file in dispatched
            for port, resource in graphs.bound(self._scenario, command, self._read_vgf(file), file.name)
        }
        aliases = {port.name: uid for uid, port in ports.items()}
        if inputs or (self._changed_by and self._record()):
            self._give_inputs(inputs, aliases)
        self._settle_inputs(self._asked_shapes(shapes, aliases), ports)
        is_inferred = any(None in graphs.dims_of(one) for one in self._resources if one.kind == "tensor")
        for command, file in dispatched:
            graphs.check_dispatch(self._scenario, command, self._read_vgf(file), file.name, is_inferred)

        self._ship_all()
        shipped = sorted([SCENARIO, *self._files])
        outputs = contents.outputs_of(self._scenario, self._notes)
        for dst, file in contents.expected_files(
            outputs, self._folder, self._changed_by, self._notes
        ).items():
            self._files[f"{EXPECTED}/{dst}"] = self._contents.expected(outputs[dst], file)
        settings = contents.read_settings(outputs, self._folder, self._scenario.name)
        self._files[SCENARIO] = self._contents.write(self._scenario.canonical())
        if text := settings.canonical():
            self._files[SETTINGS] = self._contents.write(text.encode())
        self._files |= self._record()
        try:
            Boundary.of(self._scenario, self._record())
        except InputError as error:
            raise InputError(f"{error.message} Export the model again, or remove the file.") from None
        refuse_clashes(list(self._files), self._scenario.name)
        check_sizes(self._files)
        graph_dispatches = sum(
            command.kind in SPIRV_GRAPH_COMMANDS for command in self._scenario.commands
        ) + sum(module is not None for _, file in dispatched for module in self._read_vgf(file).graph_modules)
        info = self._info(settings, shipped, outputs, graph_dispatches)
        info.carried_state = graphs.carried_state(
            self._scenario, [self._read_vgf(file) for _, file in dispatched]
        )
        return Workload(dict(sorted(self._files.items())), info)

    def _info(
        self, settings: Settings, shipped: list[str], outputs: dict[str, Entry], graph_dispatches: int
    ) -> WorkloadInfo:
        if unknown := self._scenario.unknown_commands:
            self._notes.append(f"Passed to the runner unchecked: {', '.join(unknown[:10])}.")
        if ignored := ", ".join(self._scenario.ignored_keys[:10]):
            self._notes.append(f"Keys that nxlab does not know, and the runner may ignore: {ignored}.")
        return WorkloadInfo(
            **dict(settings),
            shipped=shipped,
            outputs=list(outputs),
            output_formats={dst: resource.fields.get("format", BUFFER) for dst, resource in outputs.items()},
            vgfs=[self._graph_of(command).fields["src"] for command in self._dispatches],
            input_shapes={resource.uid: _shape_of(resource) for resource in self._inputs},
            graph_dispatches=graph_dispatches,
            # The runner makes a pipeline for each dispatch, even of the same graph.
            pipelines=None if unknown else graph_dispatches,
            notes=self._notes,
        )

    def _graph_of(self, command: Entry) -> Entry:
        return self._scenario.resources[command.fields["graph_ref"]]

    def _read_vgf(self, file: NamedFile) -> vgf.Vgf:
        if file.path not in self._vgfs:
            self._vgfs[file.path] = vgf.read(file.path, file.name)
        return self._vgfs[file.path]

    def _own_file(self, resource: Entry) -> NamedFile | None:
        key = (src := resource.path("src")) and self._folder.find(src)
        return NamedFile(key, self._folder.path(key)) if key else None

    def _source(self, resource: Entry) -> NamedFile:
        if file := self._given.get(resource.uid) or self._own_file(resource):
            return file
        src = resource.fields["src"]
        cure = f"or give `--{'input' if options.is_input(resource) else 'replace'} {resource.uid}=FILE`."
        if PLACEHOLDER in src:
            raise InputError(
                f"{resource.where}: 'src' is still the placeholder {src}. Name a file there, {cure}"
            )
        raise InputError(
            f"{resource.where}: the file {src} is missing. Put it there, relative to the scenario, {cure}"
            + did_you_mean(src, self._folder.walk(""))
        )

    def _give_inputs(self, inputs: Mapping[str, NamedFile], aliases: Mapping[str, str]) -> None:
        real = RealInputs(
            self._scenario, Boundary.of(self._scenario, self._record()), self._contents, self._notes
        )
        replaced = dict(self._given)
        for resource, file in real.files(inputs, aliases, replaced):
            self._give(resource, file, "--input")
        for uid, given in replaced.items():
            for resource, file in real.twins_of(uid, given, self._given):
                self._give(resource, file, "--replace")

    def _record(self) -> dict[str, Path]:
        """The export's record is dropped once a graph is replaced, as the export's scales are not that graph's."""
        is_as_exported = not any(self._graph_of(command).uid in self._given for command in self._dispatches)
        key = is_as_exported and self._folder.find(EXPORT_RECORD)
        return {EXPORT_RECORD: self._folder.path(key)} if key else {}

    def _give(self, resource: Entry, file: NamedFile, option: str) -> None:
        if resource.uid in self._given:
            raise InputError(f"{option}: {resource.uid!r} is given twice. Give it once.")
        own = self._own_file(resource)
        if own and _is_same(own.path, file.path):
            self._given[resource.uid] = own
            return
        name = posixpath.basename(file.name.replace("\\", "/"))
        self._given[resource.uid] = NamedFile(clean(name, option) if name.strip(".") else "file", file.path)
        # A replaced graph or shader is still checked against the expected outputs.
        if options.is_input(resource):
            self._changed_by = option

    def _asked_shapes(self, shapes: Sequence[str], aliases: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
        tensors = [resource for resource in self._inputs if resource.kind == "tensor"]
        dynamic = [resource for resource in tensors if None in graphs.dims_of(resource)]
        asked: dict[str, tuple[int, ...]] = {}
        for word, shape in map(options.parse_shape, shapes):
            uid = options.choose(word, tensors if word else dynamic or tensors, "--shape", aliases).uid
            if asked.setdefault(uid, shape) != shape:
                raise InputError(f"--shape: {uid!r} is given two shapes. Give it one.")
        return asked

    def _settle_inputs(self, asked: Mapping[str, tuple[int, ...]], ports: Mapping[str, vgf.Port]) -> None:
        """Gives every input a definite shape, and values where it should have them."""
        generated, zeros = [], []
        for seed, resource in enumerate(self._inputs):
            uid = resource.uid
            is_reshaped = resource.kind == "tensor" and self._settle_shape(
                resource, asked.get(uid), ports.get(uid)
            )
            if uid in self._given:
                continue
            if self._is_bare or is_reshaped:
                path = self._contents.generate(resource, _shape_of(resource), seed)
                self._given[uid] = NamedFile(f"input_{seed}.npy", path)
                self._changed_by = self._changed_by or "--shape"
                generated.append(uid)
            elif "src" not in resource.fields:
                zeros.append(uid)
        if generated:
            self._notes.append(f"These inputs are seeded random values: {', '.join(generated[:10])}.")
        if zeros:
            self._notes.append(f"These inputs have no 'src', so they are all zeros: {', '.join(zeros[:10])}.")

    def _settle_shape(self, tensor: Entry, asked: tuple[int, ...] | None, port: vgf.Port | None) -> bool:
        """Returns whether --shape differs from the shape of the scenario's values."""
        declared = graphs.dims_of(tensor)
        # Only a graph's dynamic dimensions can change: a shader's dispatch size would not follow.
        allowed = port.shape if port and None in port.shape else declared
        if asked and not graphs.fits(asked, allowed):
            raise InputError(
                f"--shape {arrays.describe(asked)} does not fit {tensor.where}, which is {arrays.describe(allowed)}."
                " Only a dimension shown as ? can be chosen."
            )
        shape = declared
        file = self._given.get(tensor.uid) or self._own_file(tensor)
        if file and (None in declared or tensor.uid in self._given):
            held = arrays.open_npy(file.path, file.name).shape
            shape = held if graphs.fits(held, allowed) else declared
        elif "src" in tensor.fields and None in declared and not asked:
            self._source(tensor)
        if None in (asked or shape) and not file:
            example = ",".join(str(dim or (64 if axis else 1)) for axis, dim in enumerate(declared))
            raise InputError(
                f"{tensor.where} has a dynamic shape, {arrays.describe(declared)}. Choose one, as in"
                f" `--shape {tensor.uid}={example}`, or give a file with --input."
            )
        if (asked or shape) != declared:
            tensor.fields["dims"] = list(asked or shape)
        return bool(asked) and asked != shape

    def _ship_all(self) -> None:
        unused = {shader.uid for shader in self._scenario.unused_shaders} - self._given.keys()
        left_out = []
        for resource in self._resources:
            if "src" in resource.fields or resource.uid in self._given:
                try:
                    self._ship(resource)
                except InputError:
                    if resource.uid not in unused:
                        raise
                    left_out.append(resource)
        if left_out:
            self._scenario.remove(left_out)
            self._resources = list(self._scenario.resources.values())
            names = ", ".join(resource.uid for resource in left_out[:10])
            self._notes.append(f"Left out, as no command uses them and their files cannot be read: {names}.")

    def _ship(self, resource: Entry) -> None:
        file = self._source(resource)
        path = self._contents.source(resource, file)
        key = clean(file.name, resource.where)
        if fold(key).startswith(f"{EXPECTED}/"):
            key = f"inputs/{key}"
        stem, extension = posixpath.splitext(key)
        number = 1
        while (holder := self._taken.get(fold(key))) and not (
            holder in self._files and _is_same(self._files[holder], path)
        ):
            number += 1
            key = f"{stem}-{number}{extension}"
        key = self._taken.setdefault(fold(key), key)
        self._files[key] = path
        resource.fields["src"] = key
        resource.fields.pop("include_dirs", None)


def _is_same(one: Path, other: Path) -> bool:
    return one == other or filecmp.cmp(one, other, shallow=False)


def _shape_of(resource: Entry) -> list[int]:
    return [resource.fields["size"]] if resource.kind == "buffer" else list(resource.fields.get("dims", ()))
