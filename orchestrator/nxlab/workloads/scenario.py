"""Checks the structure and keys of a scenario.json, and finds the files that it names. Standard library only."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, load_json
from nxlab.workloads.folders import clean

VGF_COMMANDS = ("dispatch_graph", "dispatch_vgf")
SPIRV_GRAPH_COMMANDS = ("dispatch_spirv_graph", "dispatch_data_graph", "dispatch_data_graph_binary")
BARRIER_COMMANDS = ("dispatch_barrier", "pipeline_barrier")
BOUNDARY_COMMANDS = ("mark_boundary", "frame_boundary")

# Each kind's required keys, then its optional ones.
_BARRIER = "src_access dst_access src_stage dst_stage"
RESOURCES = {
    "graph": (
        "uid src",
        "shader_substitutions specialization_constants specialization_constants_map push_constants_size",
    ),
    "shader": (
        "uid src type",
        "entry stage push_constants_size specialization_constants build_options include_dirs",
    ),
    "raw_data": ("uid src", ""),
    "graph_constant": ("uid src dims format", ""),
    "tensor": ("uid shader_access", "format dims src dst memory_group tiling alias_target"),
    "buffer": ("uid size shader_access", "src dst memory_group"),
    "image": (
        "uid dims format shader_access",
        "src dst mips color_attachment min_filter mag_filter mip_filter border_address_mode border_color"
        " custom_border_color tiling memory_group",
    ),
    "memory_barrier": ("uid", _BARRIER),
    "tensor_barrier": ("uid tensor_resource", _BARRIER),
    "buffer_barrier": ("uid buffer_resource", f"{_BARRIER} size offset"),
    "image_barrier": ("uid image_resource", f"{_BARRIER} old_layout new_layout subresource_range"),
}
COMMANDS = {
    **dict.fromkeys(
        VGF_COMMANDS, ("graph_ref bindings", "push_constants shader_substitutions implicit_barrier")
    ),
    **dict.fromkeys(
        SPIRV_GRAPH_COMMANDS,
        ("bindings", "graph_ref binary_ref graph_constants pipeline_identifier implicit_barrier"),
    ),
    "dispatch_compute": ("shader_ref bindings rangeND", "push_data_ref implicit_barrier"),
    "dispatch_fragment": (
        "vertex_shader_ref fragment_shader_ref bindings",
        "debug_name color_attachment_refs render_extent push_data_ref implicit_barrier",
    ),
    **dict.fromkeys(
        BARRIER_COMMANDS,
        ("", "image_barrier_refs tensor_barrier_refs memory_barrier_refs buffer_barrier_refs"),
    ),
    **dict.fromkeys(BOUNDARY_COMMANDS, ("", "resources frame_id")),
}
BINDING = ("set id resource_ref", "lod descriptor_type")
CHOICES = {
    "shader_access": ("readonly", "writeonly", "readwrite", "image_read"),
    "type": ("GLSL", "SPIR-V", "HLSL"),
}
REFERENCES = {
    key for some in (*COMMANDS.values(), BINDING) for key in " ".join(some).split() if key.endswith("_ref")
}
_READ_BY_NXLAB = {"src", "dst", "dims", "format", "shader_access", "include_dirs", "memory_group"}
_REMARKS = ("_", "$", "//", "comment", "description", "name", "note")
_SPELT_OUT = {"src": "source", "dst": "destination"}
_FILE = re.compile(r".*\.(npy|png|dds|vgf|spv)", re.IGNORECASE)
# Leaving one of these out changes no output.
_COSMETIC = ("debug_name", "frame_id", "pipeline_identifier", "alias_target")

SCENARIO = "scenario.json"
PROGRAM = "program.json"  # in place of a scenario, in the workload of a .pte
SETTINGS = "workload.toml"
EXPORT_RECORD = "export.json"
CALIBRATED = "samples/calibrated.json"  # in an export: for each calibrating sample, each input's fingerprint
EXPECTED = "expected"
PLACEHOLDER = "TEMPLATE_PATH"  # in the paths that vgf_dump writes
_MAX_ENTRIES = 5 * limits.MAX_FILES
_MAX_UNKNOWN_NAMES = 200


def of_other_kinds(kind: str) -> set[str]:
    """Keys that the runner ignores on this kind of resource, as it does a buffer's `format`, so nxlab must too."""
    return _READ_BY_NXLAB - set(" ".join(RESOURCES[kind]).split()) if kind in RESOURCES else set()


def is_remark(key: str) -> bool:
    return key.startswith(_REMARKS)


def misspelt(word: str, known: Iterable[str], likeness: float) -> str | None:
    """Finds the known word that `word` is a typing slip for."""
    word, names = word[:80].strip().lower(), {name.lower(): name for name in known}
    swapped = [name for name in names if sorted(name) == sorted(word)]
    close = swapped or difflib.get_close_matches(word, names, 1, likeness)
    return names[close[0]] if close else None


def meant(key: str, value: object, absent: list[str]) -> str | None:
    """Finds the absent key that an unknown one stands for. The runner would ignore it, and give another result."""
    is_file = isinstance(value, str) and _FILE.fullmatch(value)
    for name, word in _SPELT_OUT.items():
        if is_file and name in absent and (key.lower() == word or misspelt(key, [name], 0.65)):
            return name
    close = misspelt(key, (name for name in absent if name not in _COSMETIC), 0.8)
    return None if close == "stage" and value not in ("vertex", "fragment") else close


@dataclass(frozen=True)
class Entry:
    """An entry is a resource or a command. `fields` is the document's own table, so a change to it is saved."""

    kind: str
    fields: dict[str, Any]
    where: str

    @property
    def uid(self) -> str:
        return str(self.fields["uid"])

    def path(self, key: str) -> str | None:
        """Gives the clean form of `src` or `dst`."""
        return clean(self.fields[key], self.where) if key in self.fields else None

    def include_dirs(self) -> list[str]:
        return [clean(folder, self.where) for folder in self.fields.get("include_dirs", ())]

    @property
    def is_known(self) -> bool:
        return self.kind in RESOURCES or self.kind in COMMANDS

    @property
    def is_shader_source(self) -> bool:
        return self.kind == "shader" and self.fields["type"] != "SPIR-V"


class Scenario:
    """This scenario has been checked. Unknown keys are kept, unless they are slips that would change the result."""

    def __init__(self, document: object, name: str, *, open_formats: bool = False) -> None:
        """With `open_formats`, tensors may leave out their `format`, as those of a model do."""
        if not isinstance(document, dict):
            raise InputError(f"{name} is not a scenario: it should hold 'resources' and 'commands'.")
        self.name = name
        self._document = document
        self._unknown: set[str] = set()
        self.ignored_keys: list[str] = []
        self._check_keys(document, ("resources commands", ""), name)
        self.resources: dict[str, Entry] = {}
        for resource in self._entries("resources"):
            self._check_resource(resource)
            self.resources[resource.uid] = resource
        if not open_formats:
            self.require_formats()
        self.commands = list(self._entries("commands"))
        for command in self.commands:
            self._check_command(command)
        if not self.dispatches:
            raise InputError(
                f"{name} dispatches no graph or shader, so there is nothing to measure."
                " Add a command such as 'dispatch_graph' or 'dispatch_compute'."
            )

    @classmethod
    def load(cls, path: Path, name: str, *, open_formats: bool = False) -> "Scenario":
        return cls(load_json(path, name), name, open_formats=open_formats)

    def require_formats(self, unless: Collection[str] = ()) -> None:
        for one in self.resources.values():
            if one.kind == "tensor" and "format" not in one.fields and one.uid not in unless:
                raise InputError(
                    f"{one.where}: the key 'format' is missing. Only a tensor that is bound to a model, and not to"
                    " a VGF, may leave it out."
                )

    @property
    def dispatches(self) -> list[Entry]:
        """These are the commands that do work, or may."""
        idle = (*BARRIER_COMMANDS, *BOUNDARY_COMMANDS)
        return [command for command in self.commands if command.kind not in idle]

    @property
    def unused_shaders(self) -> list[Entry]:
        """No command uses these shaders, so the runner never opens their files."""
        others = [entry.fields for entry in self.resources.values() if entry.kind != "shader"]
        named = set(_texts([self._document["commands"], others]))
        return [one for one in self.resources.values() if one.kind == "shader" and one.uid not in named]

    def remove(self, resources: list[Entry]) -> None:
        gone = {id(self.resources.pop(resource.uid).fields) for resource in resources}
        items = self._document["resources"]
        items[:] = [item for item in items if gone.isdisjoint(map(id, item.values()))]

    @property
    def unknown_commands(self) -> list[str]:
        return sorted({command.kind for command in self.commands} - COMMANDS.keys())

    def canonical(self) -> bytes:
        return (json.dumps(self._document, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()

    def _entries(self, section: str) -> Iterator[Entry]:
        items = self._document[section]
        if not isinstance(items, list):
            raise InputError(f"{self.name}: '{section}' should be a list.")
        if len(items) > _MAX_ENTRIES:
            raise InputError(f"{self.name} has more than {_MAX_ENTRIES} {section}, which is the limit.")
        for number, item in enumerate(items, 1):
            where = f"{self.name}, {section[:-1]} {number}"
            kinds = [key for key in item if isinstance(item[key], dict)] if isinstance(item, dict) else []
            if len(kinds) != 1:
                raise InputError(f'{where} should have the form {{"its_kind": {{...}}}}, with just one kind.')
            kind, fields = kinds[0], item[kinds[0]]
            # The runner takes the first key in sorted order for the kind, so remarks beside it are dropped.
            items[number - 1] = {kind: fields}
            known = " ".join(RESOURCES.get(kind) or COMMANDS.get(kind, ())).split()
            if stray := next((key for key in item if key in known), None):
                raise InputError(f"{where}: '{stray}' stands beside '{kind}'. Move it inside.")
            if section == "resources" and isinstance(uid := fields.get("uid"), str):
                where = f"{self.name}, {kind[:40]} {uid[:80]!r}"
            yield Entry(kind, fields, where)

    def _count_unknown(self, word: str) -> None:
        self._unknown.add(word)
        if len(self._unknown) > _MAX_UNKNOWN_NAMES:
            raise InputError(
                f"{self.name} has more than {_MAX_UNKNOWN_NAMES} unknown keys: is it a scenario?"
            )

    def _refuse_slip(self, word: str, known: Iterable[str], likeness: float, said: str) -> None:
        self._count_unknown(word)
        if close := misspelt(word, known, likeness):
            raise InputError(f"{said} {word[:80]!r}. Did you mean '{close}'?")

    def _check_keys(self, fields: dict[str, Any], allowed: tuple[str, str], where: str) -> None:
        required, known = allowed[0].split(), " ".join(allowed).split()
        # The runner ignores a key that it does not know, so a misspelt `src` would mean an input of zeros.
        for key, value in fields.items():
            if key not in known and not is_remark(key):
                self._count_unknown(key)
                if close := meant(key, value, [name for name in known if name not in fields]):
                    raise InputError(f"{where}: unknown key {key[:80]!r}. Did you mean '{close}'?")
                if key[:80] not in self.ignored_keys:
                    self.ignored_keys.append(key[:80])
        for key in required:
            if key not in fields:
                raise InputError(f"{where}: the key '{key}' is missing.")

    def _check_resource(self, resource: Entry) -> None:
        fields, where = resource.fields, resource.where
        if resource.kind not in RESOURCES:
            self._refuse_slip(resource.kind, RESOURCES, 0.8, f"{where}: unknown kind of resource")
        self._check_keys(fields, RESOURCES.get(resource.kind, ("uid", "")), where)
        for key in of_other_kinds(resource.kind):
            fields.pop(key, None)
        for key in ("uid", "src", "dst", "format"):
            if key in fields and not (isinstance(fields[key], str) and fields[key].strip()):
                raise InputError(f"{where}: '{key}' should be text in quotes, and not empty.")
        if resource.uid in self.resources:
            raise InputError(f"{where}: another resource has the same uid. Rename one.")
        folders = fields.get("include_dirs", [])
        if not isinstance(folders, list) or not all(isinstance(folder, str) for folder in folders):
            raise InputError(f"{where}: 'include_dirs' should be a list of folders.")
        if resource.kind in RESOURCES:
            _check_values(resource)

    def _check_command(self, command: Entry) -> None:
        if command.kind not in COMMANDS:
            self._refuse_slip(command.kind, COMMANDS, 0.9, f"{command.where}: unknown command")
            return
        self._check_keys(command.fields, COMMANDS[command.kind], command.where)
        bindings = command.fields.get("bindings", [])
        if not isinstance(bindings, list) or not all(isinstance(binding, dict) for binding in bindings):
            raise InputError(f"{command.where}: 'bindings' should be a list of objects.")
        for binding in bindings:
            self._check_keys(binding, BINDING, f"{command.where}, in a binding")
            binding.update(set=_whole(binding["set"]), id=_whole(binding["id"]))
            if not all(type(binding[key]) is int and binding[key] >= 0 for key in ("set", "id")):
                raise InputError(f"{command.where}: a binding's 'set' and 'id' should be whole numbers.")
        for table in (command.fields, *bindings):
            for key, uid in table.items():
                is_unset = key == "push_data_ref" and uid == ""
                if (
                    key in REFERENCES
                    and not is_unset
                    and not (isinstance(uid, str) and uid in self.resources)
                ):
                    raise InputError(
                        f"{command.where}: '{key}' is {repr(uid)[:80]}, but no resource has that uid."
                        + did_you_mean(str(uid), self.resources)
                    )
        if command.kind in VGF_COMMANDS and self.resources[command.fields["graph_ref"]].kind != "graph":
            raise InputError(f"{command.where}: 'graph_ref' should name a resource of the kind 'graph'.")


def _check_values(resource: Entry) -> None:
    fields, where = resource.fields, resource.where
    for key, choices in CHOICES.items():
        if key in RESOURCES[resource.kind][0].split() and fields[key] not in choices:
            advice = did_you_mean(str(fields[key]), choices) or f" It may be {', '.join(choices)}."
            raise InputError(f"{where}: '{key}' is {repr(fields[key])[:80]}.{advice}")
    dims = fields.get("dims", [])
    if isinstance(dims, list):
        dims[:] = map(_whole, dims)
    unknown = ("?", -1) if resource.kind == "tensor" else ()
    if (
        not isinstance(dims, list)
        or len(dims) > limits.MAX_RANK
        or not all(dim in unknown or (type(dim) is int and 0 < dim < 2**63) for dim in dims)
    ):
        raise InputError(
            f"{where}: 'dims' is {json.dumps(dims)[:80]}. It should list up to {limits.MAX_RANK} positive whole"
            ' numbers, without quotes; a tensor may have "?" where the runner is to infer one.'
        )
    if resource.kind == "image" and len(dims) != 4:
        raise InputError(f"{where}: an image's 'dims' should be [1, width, height, 1].")
    if resource.kind == "buffer":
        fields["size"] = _whole(fields["size"])
        if not (type(fields["size"]) is int and fields["size"] > 0):
            raise InputError(f"{where}: 'size' should be a positive whole number of bytes, without quotes.")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _whole(value: object) -> object:
    """Accepts 64.0 for 64, as generated scenarios often have it."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
