"""What nxlab asks of git. Nothing here changes the user's checkout, its index or its refs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.requests import Origin

# Set inside git's hooks, where they would turn every command on the user's own repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_LEAVING_POINTERS = ("GIT_LFS_SKIP_SMUDGE", "GIT_LFS_SKIP_DOWNLOAD_ERRORS")


def run(folder: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", f"core.hooksPath={os.devnull}"]
    dropped = (*_REDIRECTING, *_LEAVING_POINTERS)
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    try:
        done = subprocess.run(
            [*command, "-C", folder, *words], env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}. Install it.") from error
    if done.returncode:
        raise InputError(f"git {words[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def origin(entry: Path, files: Collection[Path]) -> Origin | None:
    """The commit that an upload comes from. None unless git tracks its entry."""
    try:
        if not (path := run(entry.parent, "ls-files", "--full-name", "-z", "--", entry.name).rstrip("\0")):
            return None
        root, commit = run(entry.parent, "rev-parse", "--show-toplevel", "HEAD").rsplit("\n", 1)
        changed = set(_changed(Path(root)))
    except InputError:
        return None
    dirty = any(changed.intersection((file, *file.parents)) for file in map(Path.resolve, files))
    return {"commit": commit, "dirty": dirty, "path": path.encode(errors="replace").decode()}


def _changed(root: Path) -> Iterator[Path]:
    """Files, and the folders of submodules that are at another commit."""
    every = "--untracked-files=all", "--ignore-submodules=none"
    for line in run(root, "status", "--porcelain", "-z", "--no-renames", *every).split("\0")[:-1]:
        name, path = line[3:], Path(root, line[3:]).resolve()
        is_submodule = line.startswith(" M") and os.path.exists(path / ".git")
        if is_submodule and run(path, "rev-parse", "HEAD") == run(root, "rev-parse", f"HEAD:{name}"):
            yield from _changed(path)
        else:
            yield path
