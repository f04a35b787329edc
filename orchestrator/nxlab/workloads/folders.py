"""Finds the files that a workload names, on a user's disk or among those uploaded. Standard library only."""

import os
import posixpath
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.names import CONTROL_CHARACTER

_CLUTTER = {"__macosx", "__pycache__", "node_modules", "site-packages", "thumbs.db", "desktop.ini"}


def fold(name: str) -> str:
    """Spells a name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or fold(name) in _CLUTTER


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def clean(written: str, where: str) -> str:
    """Turns a path as a user wrote it into a relative POSIX path that stays inside the workload."""
    said = f"{where}: the path {written[:200]!r}"
    if CONTROL_CHARACTER.search(written):
        raise InputError(
            f"{said} holds a control character, perhaps from a backslash read as an escape."
            " Write it with forward slashes."
        )
    path = posixpath.normpath(unicodedata.normalize("NFC", written).replace("\\", "/"))
    parts = path.split("/")
    if path.startswith(("/", "~/")) or path[1:2] == ":" or parts[0] == "..":
        raise InputError(
            f"{said} leaves the workload's folder. Keep the file beside the scenario or below it,"
            " and write a relative path."
        )
    if (
        len(path) > limits.MAX_PATH_CHARS
        or len(parts) > limits.MAX_PATH_DEPTH
        or any(len(part.encode()) > limits.MAX_NAME_BYTES for part in parts)
    ):
        raise InputError(
            f"{said} is past the limit of {limits.MAX_PATH_CHARS} characters, {limits.MAX_PATH_DEPTH} folders"
            f" or {limits.MAX_NAME_BYTES} bytes in one name."
        )
    return path


def check_sizes(files: Mapping[str, Path], what: str = "workload") -> None:
    if len(files) > limits.MAX_FILES:
        raise InputError(f"The {what} has more than {limits.MAX_FILES} files, which is the limit.")
    total = 0
    for name, path in files.items():
        total += (size := path.stat().st_size)
        if size > limits.MAX_FILE_BYTES:
            raise InputError(
                f"{name} is {limits.in_units(size)}; the limit for one file is"
                f" {limits.in_units(limits.MAX_FILE_BYTES)}."
            )
    if total > limits.MAX_WORKLOAD_BYTES:
        raise InputError(
            f"The {what} is {limits.in_units(total)}; the limit is"
            f" {limits.in_units(limits.MAX_WORKLOAD_BYTES)}."
        )


class Folder(ABC):
    """Files by key: a relative POSIX path, spelt as the file is."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    @abstractmethod
    def names_in(self, folder: str) -> Iterable[str]:
        """Lists the names directly inside a folder. The top folder is ""."""

    @abstractmethod
    def is_file(self, key: str) -> bool: ...

    @abstractmethod
    def path(self, key: str) -> Path: ...

    def locate(self, path: str) -> str | None:
        """Finds a clean path's key. Letter case and the form of accents count only if two names differ in them."""
        key = ""
        for part in path.split("/"):
            if key not in self._listings:
                self._listings[key] = defaultdict(list)
                for name in self.names_in(key):
                    self._listings[key][fold(name)].append(name)
            alike = sorted(self._listings[key].get(fold(part), ()))
            best = [name for name in alike if unicodedata.normalize("NFC", name) == part] or alike
            if not best:
                return None
            if len(best) > 1:
                raise InputError(
                    f"'{path}' could mean {' or '.join(map(repr, best))}. Spell it exactly, or rename one."
                )
            key = posixpath.join(key, best[0])
        return key

    def find(self, path: str) -> str | None:
        key = self.locate(path)
        return key if key and self.is_file(key) else None

    def walk(self, folder: str) -> Iterator[str]:
        """Lists the files below a folder, without strays and virtual environments."""
        names = sorted(self.names_in(folder))
        if "pyvenv.cfg" in names or "conda-meta" in names or folder.count("/") >= limits.MAX_PATH_DEPTH:
            return
        for name in names:
            key = posixpath.join(folder, name)
            if not is_stray(name):
                yield from [key] if self.is_file(key) else self.walk(key)


class Disk(Folder):
    """This is a folder on a user's disk. Hidden files and links that leave it are refused."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = Path(os.path.realpath(root))

    def names_in(self, folder: str) -> Iterable[str]:
        here = self._root / folder
        if not os.path.isdir(here):
            return ()
        real = self._inside(folder)
        if any(real == Path(os.path.realpath(self._root / above)) for above in Path(folder).parents):
            return ()  # a link that leads back up
        try:
            return os.listdir(here)
        except OSError as error:
            raise InputError(f"The folder {here} cannot be read: {error.strerror}.") from None

    def is_file(self, key: str) -> bool:
        return os.path.isfile(self._root / key)

    def path(self, key: str) -> Path:
        real = self._inside(key)
        if any(part.startswith(".") for part in (*key.split("/"), *real.relative_to(self._root).parts)):
            raise InputError(
                f"{key} is a hidden file, or leads to one, and hidden files are never uploaded."
                " Copy it to a name that does not start with a dot."
            )
        if not os.access(real, os.R_OK):
            raise InputError(f"{self._root / key} cannot be read: permission denied.")
        return self._root / key

    def _inside(self, key: str) -> Path:
        real = Path(os.path.realpath(self._root / key))
        if not real.is_relative_to(self._root):
            raise InputError(
                f"{key} is a link that leaves the workload's folder, to {real}. Copy it into the folder."
            )
        return real


class Uploaded(Folder):
    def __init__(self, files: Mapping[str, Path]) -> None:
        super().__init__()
        check_sizes(files)
        self._files = files
        self._names: dict[str, set[str]] = defaultdict(set)
        for key in files:
            if clean(key, "An uploaded file") != unicodedata.normalize("NFC", key) or key == ".":
                raise InputError(f"An uploaded file's name, {key!r}, is not a plain relative POSIX path.")
            while key:
                key, name = posixpath.split(key)
                self._names[key].add(name)

    def names_in(self, folder: str) -> Iterable[str]:
        return self._names.get(folder, ())

    def is_file(self, key: str) -> bool:
        return key in self._files

    def path(self, key: str) -> Path:
        return self._files[key]


def refuse_clashes(paths: Sequence[str], name: str) -> None:
    """The paths have to fit in one folder, on Windows and macOS too."""
    seen: set[str] = set()
    folders = {fold(path[:at]) for path in paths for at, letter in enumerate(path) if letter == "/"}
    for path in paths:
        if fold(path) in seen or fold(path) in folders:
            raise InputError(
                f"{name} uses the name {path} for two files, or for a file and a folder. Rename one."
            )
        seen.add(fold(path))
