"""Chooses the files to upload for a path that a user gave. Standard library only: it runs in the client."""

import atexit
import contextlib
import functools
import hashlib
import mmap
import os
import posixpath
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nxlab import limits
from nxlab.errors import InputError
from nxlab.names import CONTROL_CHARACTER
from nxlab.userfiles import did_you_mean, read_start, read_text
from nxlab.workloads import shaders
from nxlab.workloads.folders import (
    Disk,
    Folder,
    check_sizes,
    clean,
    fold,
    is_stray,
    suffix,
)
from nxlab.workloads.formats import FORMATS
from nxlab.workloads.python_sources import files_of_model
from nxlab.workloads.scenario import (
    CALIBRATED,
    EXPECTED,
    EXPORT_RECORD,
    PROGRAM,
    SCENARIO,
    SETTINGS,
    Entry,
    Scenario,
)
from nxlab.workloads.scenario_models import UPLOADED, include_of, models_of, names_a_model, split_src
from nxlab.workloads.secret_files import refuse_credentials

_MAX_PROTOBUF_BYTES = 2 * limits.GIB
# Protobuf's encoding of the entry {key: "location", value: NAME}, up to the length of NAME.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x03])")
Kind = Literal["scenario", "vgf", "model"]
_LISTED_FILES = 4
_KINDS: dict[str, Kind] = {
    ".json": "scenario",
    ".vgf": "vgf",
    **{model.suffix: "model" for model in FORMATS},
}


def files_of_scenario(
    path: Path, name: str, root: Path, params: Mapping[str, object] | None = None
) -> dict[str, Path]:
    """Chooses a scenario's files by key, with the scenario itself under `name`."""
    scenario, folder = Scenario.load(path, name, open_formats=True), Disk(root)
    if sum(_make_relative(resource, root) for resource in scenario.resources.values()):
        content = scenario.canonical()
        path = _scratch() / hashlib.sha256(content).hexdigest()
        if not path.exists():
            path.write_bytes(content)
    keys = {key for other in (SETTINGS, EXPORT_RECORD) if (key := folder.find(other))}
    unused = {shader.uid for shader in scenario.unused_shaders}
    # --replace may make any graph a model.
    written = [include_of(one.uid) for one in scenario.resources.values() if one.kind == "graph"]
    for resource in scenario.resources.values():
        try:
            keys |= _files_of_resource(resource, folder, written)
        except InputError:
            if resource.uid not in unused:
                raise
    outputs = [dst for resource in scenario.resources.values() if (dst := resource.path("dst"))]
    expected = [folder.find(f"{EXPECTED}/{dst}") for dst in outputs]
    if not all(expected) and (top := folder.locate(EXPECTED)):
        # One of these may be a misnamed expected value, which the lab then refuses.
        keys |= {key for key in folder.walk(top) if suffix(key) in (".npy", ".png", ".dds")}
    keys |= {key for key in expected if key}
    files = {name: path} | {key: folder.path(key) for key in sorted(keys - {name})}
    if folder.find(EXPORT_RECORD) and (key := folder.find(CALIBRATED)):
        files[CALIBRATED] = folder.path(key)
    for src in models_of(scenario).values():
        if key := folder.find(split_src(src)[0]):
            own = gather(folder.path(key), params).files
            files |= {f"{UPLOADED}/{key}/{inner}": one for inner, one in own.items()}
    return files


def _files_of_program(folder: Disk) -> dict[str, Path]:
    """Chooses an exported .pte's files by their kinds. The lab reads program.json, and keeps those that it names."""
    tops = [name for name in folder.names_in("") if suffix(name) in (".npy", ".pte", ".vgf", ".etrecord")]
    keys = {
        key for name in (*tops, PROGRAM, SETTINGS, EXPORT_RECORD, CALIBRATED) if (key := folder.find(name))
    }
    if top := folder.locate(EXPECTED):
        keys |= {key for key in folder.walk(top) if suffix(key) == ".npy"}
    return {key: folder.path(key) for key in sorted(keys) if not is_stray(posixpath.basename(key))}


def _files_of_resource(resource: Entry, folder: Disk, written: list[str]) -> set[str]:
    if not ((src := resource.path("src")) and (key := folder.find(split_src(src)[0]))):
        return set()
    path = folder.path(key)  # which refuses a file that may not be uploaded
    if not resource.is_shader_source:
        return {key}
    return {key, *shaders.inline(resource, path, key, folder, written_by_lab=written).includes}


def _make_relative(resource: Entry, root: Path) -> bool:
    """Rewrites paths that start outside the folder and end inside it: the lab does not know where it lies."""
    fields = resource.fields
    changes: dict[str, object] = {
        key: _relative(fields[key], root) for key in ("src", "dst") if key in fields
    }
    if "include_dirs" in fields:
        changes["include_dirs"] = [_relative(written, root) for written in fields["include_dirs"]]
    is_changed = any(fields[key] != value for key, value in changes.items())
    fields.update(changes)
    return is_changed


def _relative(written: str, root: Path) -> str:
    if CONTROL_CHARACTER.search(written):
        return written
    if not os.path.isabs(written) and not os.path.normpath(written).startswith(".."):
        return written
    path = Path(os.path.normpath(root / written))
    # The folder may be named through a link, as /tmp is on macOS.
    for top in (path, *path.parents):
        if Path(os.path.realpath(top)) == root:
            return path.relative_to(top).as_posix()
    return written


@functools.cache
def _scratch() -> Path:
    """Lasts as long as the process, since callers upload the files whenever they like."""
    folder = tempfile.mkdtemp(prefix="nxlab-scenarios-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def files_of_onnx(path: Path, entry: str, folder: Folder) -> set[str]:
    """Finds the files in which an .onnx keeps its weights. One that is missing is left for the export to report."""
    if (size := path.stat().st_size) > _MAX_PROTOBUF_BYTES:
        raise InputError(
            f"{entry} is {limits.in_units(size)}, and ONNX's own limit for one file is 2 GiB. Save it with"
            " save_as_external_data=True."
        )
    names = set()
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for end, length in [(found.end(), found[1]) for found in _LOCATION.finditer(content)]:
            size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(length))
            names.add(content[end : end + size].decode(errors="replace"))
    return {key for name in names if (key := folder.find(clean(name, entry)))}


@dataclass(frozen=True)
class Source:
    kind: Kind
    entry: str  # the key of the file to start from
    name: str  # the job's default name
    files: dict[str, Path]  # by relative POSIX path
    function: str | None = None  # of a Python model, in place of build()
    left_out: dict[str, str] = field(default_factory=dict)  # files that its code names, and why


def kind_of(entry: str) -> Kind:
    if kind := _KINDS.get(suffix(entry)):
        return kind
    advice = ""
    if suffix(entry) in (".pt", ".pth", ".ckpt", ".safetensors"):
        advice = " For weights, write a Python file beside them whose build() loads them, and submit that."
    elif suffix(entry.lower().removesuffix(".txt")) in _KINDS:
        advice = " An editor may have added .txt to its name."
    raise InputError(
        f"{entry} is not a kind of file that nxlab runs. Give a workload folder or one of"
        f" {', '.join(_KINDS)}.{advice}"
    )


def split_function(path: Path) -> tuple[Path, str | None]:
    """Splits `file.py:function` into its two parts."""
    name, function = split_src(path.name)
    return (path.with_name(name), function) if function and not os.path.lexists(path) else (path, None)


def is_model(path: Path) -> bool:
    """A model has to be exported first, and so has a scenario that names one."""
    path = split_function(path)[0]
    path = path / _entry_of(Disk(path), path) if os.path.isdir(path) else path
    kind = _KINDS.get(suffix(path.name)) if os.path.isfile(path) else None
    if kind == "scenario":
        with contextlib.suppress(InputError):  # `gather` says what is wrong
            graphs = Scenario.load(path, path.name, open_formats=True).resources.values()
            return any(one.kind == "graph" and names_a_model(one.fields["src"]) for one in graphs)
    return kind == "model"


def gather(path: Path, params: Mapping[str, object] | None = None) -> Source:
    """A file that the scenario names but that is missing is left for the lab to report: an option may supply it."""
    path, function = split_function(path)
    is_folder = os.path.isdir(path)
    if not is_folder and not os.path.isfile(path):
        near = os.listdir(path.parent) if os.access(f"{path.parent}/.", os.R_OK) else []
        cause = "is not a plain file" if os.path.exists(path) else "does not exist"
        raise InputError(f"{path} {cause}.{did_you_mean(path.name, set(near) - {path.name})}")
    root = Path(os.path.realpath(path if is_folder else path.parent))
    folder = Disk(root)
    entry = _entry_of(folder, path) if is_folder else path.name
    kind = kind_of(entry)
    # A file that the user names is taken as it is, even if it is a link.
    start = folder.path(entry) if is_folder else root / entry
    if not read_start(start, 1, entry):
        raise InputError(f"{entry} is empty.")
    check_sizes({entry: start})  # before it is searched
    keys: set[str] = set()
    if suffix(entry) == ".py":
        found = files_of_model(start, _texts_in(params))
        check_sizes(found.files)
        refuse_credentials(found.files)
        name = f"{path.stem}-{function}" if function else root.name if is_folder else path.stem
        return Source(kind, found.entry, name or "workload", found.files, function, found.left_out)
    if suffix(entry) == ".onnx":
        keys = files_of_onnx(start, entry, folder)
    elif suffix(entry) == ".pte":
        keys = {key for name in (f"{Path(entry).stem}.etrecord",) if (key := folder.find(name))}
    files = {entry: start} | {key: folder.path(key) for key in sorted(keys - {entry})}
    if entry == PROGRAM:
        files |= _files_of_program(folder)
    elif kind == "scenario":
        files = files_of_scenario(start, entry, root, params)
    check_sizes(files)
    refuse_credentials(files)
    name = root.name if is_folder or fold(entry) in (SCENARIO, PROGRAM) else Path(entry).stem
    return Source(kind, entry, name or "workload", files)


def _texts_in(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yields each with the parameter or key that it is given for."""
    if isinstance(value, str):
        yield name.removeprefix("param."), value
    elif isinstance(value, Mapping):
        for key, one in value.items():
            yield from _texts_in(one, str(key))
    elif isinstance(value, list | tuple):
        for one in value:
            yield from _texts_in(one, name)


def listed(files: Mapping[str, Path]) -> str:
    """Names every file, or its folder where that has many."""
    folders: dict[str, list[str]] = defaultdict(list)
    for key in files:
        folders[posixpath.dirname(key)].append(key)
    parts = [
        ", ".join(keys) if len(keys) <= _LISTED_FILES or not folder else f"{len(keys)} files in {folder}/"
        for folder, keys in folders.items()
    ]
    return f"{', '.join(parts)} ({limits.in_units(sum(path.stat().st_size for path in files.values()))})"


def _entry_of(folder: Disk, shown: Path) -> str:
    has_pte = any(suffix(name) == ".pte" for name in folder.names_in(""))
    if key := folder.find(SCENARIO) or (folder.find(PROGRAM) if has_pte else None):
        return key
    names = sorted(name for name in folder.names_in("") if not is_stray(name) and folder.is_file(name))
    scenarios = [name for name in names if ".json" in name.lower() and _looks_like_scenario(folder, name)]
    others = [name for name in names if _KINDS.get(suffix(name)) in ("vgf", "model")]
    choices = scenarios or others
    if len(choices) == 1:
        return choices[0]
    if choices:
        raise InputError(f"{shown} has no {SCENARIO}. Name the file to run: {', '.join(choices[:10])}.")
    raise InputError(f"{shown} holds no {SCENARIO}, VGF or model. Give the folder that does, or the file.")


def _looks_like_scenario(folder: Disk, name: str) -> bool:
    try:
        return "scenario" in name.lower() or bool(re.search(r'"commands"\s*:', read_text(folder.path(name))))
    except InputError:
        return False
