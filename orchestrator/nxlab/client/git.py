"""What nxlab asks of git. Nothing here changes the user's checkout, its index or its refs."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.requests import Origin

# Set inside git's hooks, where they would turn every command on the user's own repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def run(folder: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", f"core.hooksPath={os.devnull}"]
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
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
        status = run(Path(root), "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    except InputError:
        return None
    changed = {Path(root, line[3:]).resolve() for line in status.split("\0") if line}
    dirty = any(file.resolve() in changed for file in files)
    return {"commit": commit, "dirty": dirty, "path": path.encode(errors="replace").decode()}


class Checkouts:
    """Checks out any commit of the repository that holds `path`, in a clone under `scratch`."""

    def __init__(self, path: Path, scratch: Path) -> None:
        path = path.absolute()
        folder = next(place for place in (path, *path.parents) if place.is_dir())
        try:
            self.root = Path(run(folder, "rev-parse", "--show-toplevel")).resolve()
        except InputError as error:
            raise InputError(f"{path} is not in a git checkout. {error.message}") from error
        self.relative = (folder.resolve() / path.relative_to(folder)).relative_to(self.root)
        self._clone = scratch / self.root.name
        self._ignored: list[Path] = []
        run(scratch, "clone", "--quiet", "--shared", "--no-checkout", "--", str(self.root), str(self._clone))

    def commit(self, revision: str) -> str:
        try:
            return run(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError as error:
            message = (
                f"{self.root} has no commit {revision!r}. In a shallow clone, run `git fetch --unshallow`."
            )
            raise InputError(message) from error

    def between(self, good: str, bad: str) -> dict[str, list[str]]:
        """Each commit that `bad` has and `good` lacks, with its parents. Parents come first."""
        if good == bad or run(self.root, "rev-list", "-1", f"{bad}..{good}"):
            raise InputError(
                f"--good {good[:10]} is not an ancestor of --bad {bad[:10]}. Give the older as --good."
            )
        lines = run(self.root, "rev-list", "--reverse", "--topo-order", "--parents", f"{good}..{bad}")
        return {commit: parents for commit, *parents in map(str.split, lines.splitlines())}

    def title(self, commit: str) -> str:
        return run(self.root, "log", "-1", "--no-show-signature", "--format=%s", commit)

    def borrow(self, files: Collection[Path]) -> None:
        """Those of these that git ignores, as it often does weights, are lent to every commit that lacks them."""
        inside = [str(file.relative_to(self.root)) for file in files if file.is_relative_to(self.root)]
        ignored = run(
            self.root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *inside
        )
        self._ignored = [Path(name) for name in ignored.split("\0") if name] if inside else []

    def at(self, commit: str) -> Path:
        """Where `path` is in that commit's checkout, which lasts until the next call."""
        run(self._clone, "checkout", "--quiet", "--force", "--detach", commit)
        for name in self._ignored:
            if not (target := self._clone / name).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.root / name, target)
        return self._clone / self.relative
