"""Chooses the files to upload for a scenario. Standard library only: it runs in the client."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from nxlab.errors import InputError
from nxlab.workloads import shaders
from nxlab.workloads.folders import CONTROL_CHARACTER, Disk, suffix
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, SETTINGS, Entry, Scenario


def files_of_scenario(path: Path, name: str, root: Path) -> dict[str, Path]:
    """By key, with the scenario itself under `name`."""
    scenario, folder = Scenario.load(path, name), Disk(root)
    if sum(_make_relative(resource, root) for resource in scenario.resources.values()):
        content = scenario.canonical()
        path = _scratch() / hashlib.sha256(content).hexdigest()
        if not path.exists():
            path.write_bytes(content)
    keys = {key for other in (SETTINGS, EXPORT_RECORD) if (key := folder.find(other))}
    unused = {shader.uid for shader in scenario.unused_shaders}
    for resource in scenario.resources.values():
        try:
            keys |= _files_of_resource(resource, folder)
        except InputError:
            if resource.uid not in unused:
                raise
    outputs = [dst for resource in scenario.resources.values() if (dst := resource.path("dst"))]
    expected = [folder.find(f"{EXPECTED}/{dst}") for dst in outputs]
    if not all(expected) and (top := folder.locate(EXPECTED)):
        # One of these may be a misnamed expected value, which the lab then refuses.
        keys |= {key for key in folder.walk(top) if suffix(key) in (".npy", ".png", ".dds")}
    keys |= {key for key in expected if key}
    return {name: path} | {key: folder.path(key) for key in sorted(keys - {name})}


def _files_of_resource(resource: Entry, folder: Disk) -> set[str]:
    if not ((src := resource.path("src")) and (key := folder.find(src))):
        return set()
    path = folder.path(key)
    return {key, *(shaders.inline(resource, path, key, folder).includes if resource.is_shader_source else ())}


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
