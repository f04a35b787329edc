"""Asks git about an upload, and checks out commits with their submodules away from the user's files.

Nothing here changes the user's checkout, its index or its refs. Only Git LFS may download.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.spec.options import Origin

# Set inside git's hooks, where they would turn every command on the user's own repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_LEAVING_POINTERS = ("GIT_LFS_SKIP_SMUDGE", "GIT_LFS_SKIP_DOWNLOAD_ERRORS")
_SUBMODULE = "160000 "  # its mode in git's index
_FETCH = (
    "In a partial clone, run `git fetch --refetch --no-filter`; "
    "with Git LFS, install git-lfs and run `git lfs fetch --all`."
)
# What tells Git LFS where a repository's files are, and how to be let in there.
_LFS_SOURCES = re.compile(
    r"(lfs|credential|http|url)\..*|remote\.(lfsdefault|.*\.(lfs)?url)|core\.sshcommand"
)
# The files are wanted, however the user's own checkout does without them.
_LFS_FILES = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.fetchinclude": "",
    "lfs.fetchexclude": "",
    "lfs.skipdownloaderrors": "false",
}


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
    """Returns the commit that an upload comes from, or None unless git tracks its entry."""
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
    """Yields the changed files, and the folders of submodules that are at another commit."""
    every = "--untracked-files=all", "--ignore-submodules=none"
    for line in run(root, "status", "--porcelain", "-z", "--no-renames", *every).split("\0")[:-1]:
        name, path = line[3:], Path(root, line[3:]).resolve()
        is_submodule = line.startswith(" M") and os.path.exists(path / ".git")
        if is_submodule and run(path, "rev-parse", "HEAD") == run(root, "rev-parse", f"HEAD:{name}"):
            yield from _changed(path)
        else:
            yield path


class Checkouts:
    """Checks out the repository that holds `path`, one commit at a time, under `scratch`."""

    def __init__(self, path: Path, scratch: Path) -> None:
        path = path.absolute()
        folder = next(place for place in (path, *path.parents) if place.is_dir())
        try:
            self.root = _root_of(folder)
        except InputError as error:
            raise InputError(f"{path} is not in a git checkout. {error.message}") from error
        self.relative = _within(self.root, folder, path)
        self.left_empty: dict[Path, set[str]] = {}  # submodules, and the commits that were wanted of each
        self._clone = scratch.resolve() / self.root.name
        self._stores = list(dict.fromkeys(_object_stores(self.root)))
        self._format = run(self.root, "rev-parse", "--show-object-format")
        self._used: list[Path] | None = None
        self._lent: list[Path] = []
        self._filled: list[Path] = []

    def commit(self, revision: str) -> str:
        try:
            return run(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError as error:
            message = (
                f"{self.root} has no commit {revision!r}. In a shallow clone, run `git fetch --unshallow`."
            )
            raise InputError(message) from error

    def between(self, good: str, bad: str) -> dict[str, list[str]]:
        """Returns each commit that `bad` has and `good` lacks, with its parents. Parents come first."""
        if good == bad or run(self.root, "rev-list", "-1", f"{bad}..{good}"):
            raise InputError(
                f"--good {good[:10]} is not an ancestor of --bad {bad[:10]}. Give the older as --good."
            )
        lines = run(self.root, "rev-list", "--reverse", "--topo-order", "--parents", f"{good}..{bad}")
        return {commit: parents for commit, *parents in map(str.split, lines.splitlines())}

    def title(self, commit: str) -> str:
        return run(self.root, "log", "-1", "--no-show-signature", "--format=%s", commit)

    def borrow(self, files: Collection[Path]) -> list[Path]:
        """Notes the workload's files, and lends every commit those that git ignores, such as weights."""
        inside = [file for file in files if file.is_relative_to(self.root)]
        self._used = [file.relative_to(self.root) for file in inside]
        self._lent = sorted(file.relative_to(self.root) for file in _ignored(self.root, inside))
        return self._lent

    def at(self, commit: str) -> Path:
        """Checks out a commit, and returns where `path` is in it. The checkout lasts until the next call."""
        while self._filled:  # git would leave the files of a submodule that the next commit lacks
            shutil.rmtree(self._filled.pop())
        try:
            self._check_out(self._clone, commit)
        except InputError:
            self._filled = [self._clone]  # part of it may be there
            raise
        for name in self._lent:
            if not os.path.lexists(target := self._clone / name) and self._holds(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.root / name, target)
        if not self._holds(path := self._clone / self.relative):
            raise InputError(f"{self.relative} is a link that leaves the commit's files. Name its target.")
        return path

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._clone)

    def _check_out(self, folder: Path, commit: str) -> None:
        if not (folder / ".git").exists():
            folder.mkdir(parents=True, exist_ok=True)
            run(folder, "init", "--quiet", "--template=", f"--object-format={self._format}")
            (folder / ".git/objects/info/alternates").write_bytes(b"\n".join(map(os.fsencode, self._stores)))
            for key, value in (
                *_lfs_sources(self.root / folder.relative_to(self._clone)),
                *_LFS_FILES.items(),
            ):
                run(folder, "config", "--add", key, value)
        try:
            run(folder, "checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", commit)
        except InputError as error:
            raise InputError(f"{error.message.splitlines()[0]}. {_FETCH}") from error
        # Where a file's content was never fetched, some versions of git only print an error.
        if lacking := run(folder, "ls-files", "-z", "--deleted").partition("\0")[0]:
            raise InputError(f"Git lacks its {lacking}. {_FETCH}")
        for place, pinned in _submodules(folder).items():
            name = place.relative_to(self._clone)
            if _has(folder, pinned):
                self._filled.append(place)
                self._check_out(place, pinned)
            elif self._needs(name):
                raise InputError(
                    f"Your checkout lacks commit {pinned[:10]} of the submodule {name}. "
                    f"Run `git submodule update --init --recursive`, and fetch all of {name}'s history."
                )
            else:
                self.left_empty.setdefault(name, set()).add(pinned)

    def _needs(self, submodule: Path) -> bool:
        """Says whether the workload may use a submodule. Without it a commit might still run, as another workload."""
        if self._used is None and (self.root / submodule / ".git").exists():
            return True
        return any(file.is_relative_to(submodule) for file in (self.relative, *(self._used or ())))


def _root_of(folder: Path) -> Path:
    """Returns the repository that the user stands in, even for a submodule's file, as git itself would."""
    roots = [run(folder, "rev-parse", "--show-toplevel")]
    while above := run(Path(roots[-1]), "rev-parse", "--show-superproject-working-tree"):
        roots.append(above)
    found = [Path(root).resolve() for root in roots]
    return next((root for root in found if Path.cwd().is_relative_to(root)), found[0])


def _within(root: Path, folder: Path, path: Path) -> Path:
    """Links are followed, unless git tracks them: where those lead is for each commit to say."""
    for place in reversed((path, *path.parents)):
        link = place.parent.resolve() / place.name
        if place.is_symlink() and link.is_relative_to(root) and run(root, "ls-files", "--", str(link)):
            return (link / path.relative_to(place)).relative_to(root)
    return (folder.resolve() / path.relative_to(folder)).relative_to(root)


def _submodules(root: Path) -> dict[Path, str]:
    """Returns each submodule's folder and commit."""
    entries = (line.partition("\t") for line in run(root, "ls-files", "--stage", "-z").split("\0"))
    return {root / name: about.split()[1] for about, _, name in entries if about.startswith(_SUBMODULE)}


def _checked_out_submodules(root: Path) -> list[Path]:
    return [place for place in _submodules(root) if (place / ".git").exists()]


def _object_stores(root: Path) -> Iterator[Path]:
    """Yields the object folders of a repository and its submodules, even those since moved or removed."""
    for folder, folders, files in os.walk(root / run(root, "rev-parse", "--git-common-dir")):
        if "HEAD" in files and "objects" in folders:
            folders.remove("objects")
            yield Path(folder, "objects").resolve()
    for place in _checked_out_submodules(root):
        yield from _object_stores(place)


def _lfs_sources(root: Path) -> Iterator[tuple[str, str]]:
    """Yields the user's Git LFS settings, with paths that hold from elsewhere. A removed submodule has none."""
    if not (root / ".git").exists():
        return
    for entry in run(root, "config", "--local", "--includes", "--list", "-z").split("\0"):
        key, has_value, value = entry.partition("\n")
        if key == "lfs.storage":
            value = str(root / run(root, "rev-parse", "--git-common-dir") / value)
        elif key.endswith(".url") and os.path.isdir(root / value):
            value = str((root / value).resolve())
        if _LFS_SOURCES.fullmatch(key):
            yield key, value if has_value else "true"


def _has(folder: Path, commit: str) -> bool:
    try:
        run(folder, "cat-file", "-e", f"{commit}^{{commit}}")
    except InputError:
        return False
    return True


def _ignored(root: Path, files: Collection[Path]) -> Iterator[Path]:
    if not files:
        return
    for place in _checked_out_submodules(root):
        yield from _ignored(place, [file for file in files if file.is_relative_to(place)])
    # A folder that is wholly ignored is named once, which also covers a repository inside it.
    listed = run(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = {root / name for name in listed.split("\0") if name}
    yield from (file for file in files if ignored.intersection((file, *file.parents)))
