"""Finds the files that a Python model needs by reading its code, never by running it. Standard library only.

The exporter's `user_code` looks for modules in the same folders.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.folders import Disk, clean, fold, is_stray, suffix
from nxlab.workloads.python_mentions import UNKNOWN, Mentions, scan
from nxlab.workloads.secret_files import has_secret_name

_WEIGHTS = {".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".npy", ".npz"}
_SETTINGS = {".json", ".yaml", ".yml", ".toml"}
_BINARY = _WEIGHTS | {".bin", ".pkl", ".png", ".jpg", ".jpeg", ".bmp", ".exr", ".dds", ".wav"}
_DATA = _BINARY | _SETTINGS | {".txt", ".csv"}
_SOURCE_FOLDERS = ("src", "lib", "python")
# The strongest first: a repository may hold several projects, and each of those several requirements files.
_ROOT_MARKS = ((".git", ".hg"), ("pyproject.toml", "setup.py", "setup.cfg"), ("requirements.txt",))
_NAMED_IN_SETTINGS = re.compile(r"(?<![\w./-])[\w./-]{1,500}\.(?:pt|pth|ckpt|safetensors|npy|npz|ya?ml)\b")


@dataclass(frozen=True)
class ModelFiles:
    entry: str
    files: dict[str, Path]  # by path from the lowest folder that holds all that is needed
    left_out: dict[str, str]  # and why


def files_of_model(path: Path, params: Iterable[tuple[str, str]] = ()) -> ModelFiles:
    """Finds the local modules that a model imports, and the files that its code or its parameters name."""
    return _Search(path, set(params)).result()


def _project_of(folder: Path) -> Path:
    """A project is never a home folder or above, which may be a repository of dotfiles, nor above a hidden one."""
    above = []
    for place in [folder, *folder.parents][: limits.MAX_PATH_DEPTH // 2]:
        if place in (place.parent, Path(os.path.realpath(os.path.expanduser("~")))):
            break
        above.append(place)
        if place.name.startswith("."):
            break
    marked = (
        place for marks in _ROOT_MARKS for place in above for mark in marks if os.path.exists(place / mark)
    )
    return next(marked, folder)


class _Search:
    def __init__(self, path: Path, params: set[tuple[str, str]]) -> None:
        mentions = scan(read_start(path, limits.MAX_JSON_BYTES, path.name))
        project, top = _project_of(path.parent), path.parent
        dots = max((level for level, _ in mentions.modules), default=0)
        while (dots > 0 or os.path.isfile(top / "__init__.py")) and top.name[:1] not in ("", "."):
            top, dots = top.parent, dots - 1
        root = min(project, top, key=lambda place: len(place.parts))
        self._path, self._given, self._disk = path, {text for _, text in params}, Disk(root)
        self._entry = path.relative_to(root).as_posix()
        self._project = _key(project.relative_to(root))
        self._home = posixpath.dirname(self._entry)
        self._import_from = [
            posixpath.join(base, below).rstrip("/")
            for base in _upwards(self._home)
            for below in ("", *_SOURCE_FOLDERS)
        ]
        self._keys = {self._entry}
        self._unread: list[str] = []
        self._left_out: dict[str, str] = {}
        self._tops = {self._home}  # folders that the upload must start at or above
        self._read = {self._entry: mentions}
        self._follow(self._entry, mentions)
        for name, text in sorted(params):
            self._named(text, self._home, mentions, is_path="/" in text or mentions.names_a_path(name))
        while self._unread and len(self._keys) <= limits.MAX_FILES:
            self._open(self._unread.pop())

    def _open(self, key: str) -> None:
        raw = read_start(self._disk.path(key), limits.MAX_JSON_BYTES, key)
        if suffix(key) == ".py":
            self._read[key] = scan(raw)
            self._follow(key, self._read[key])
        else:
            for text in set(
                _NAMED_IN_SETTINGS.findall(raw[: limits.MAX_TEXT_BYTES].decode(errors="replace"))
            ):
                self._named(text, posixpath.dirname(key), Mentions(), is_path=False)

    def result(self) -> ModelFiles:
        top = posixpath.commonpath([*self._tops, *map(posixpath.dirname, self._keys)])

        def short(key: str) -> str:
            return posixpath.relpath(f"/{key}", f"/{top}")

        others = {short(key): self._disk.path(key) for key in sorted(self._keys - {self._entry})}
        left_out = {short(key): why for key, why in sorted(self._left_out.items())}
        return ModelFiles(short(self._entry), {short(self._entry): self._path} | others, left_out)

    def _take(self, keys: Iterable[str]) -> None:
        for key in [key for key in keys if key not in self._keys and key not in self._left_out]:
            path = self._disk.path(key)
            read_start(path, 0, key)  # refuses a Git LFS pointer in place of weights
            if suffix(key) not in _BINARY and has_secret_name(path):
                self._left_out[key] = "its name suggests a secret"
                continue
            self._keys.add(key)
            self._unread += [key] if suffix(key) in _SETTINGS | {".py"} else []

    def _follow(self, key: str, mentions: Mentions) -> None:
        here = posixpath.dirname(key)
        if not mentions.readable:
            self._take(one for one in self._files_in(here) if suffix(one) == ".py")
        found = {
            text: self._named(text, here, mentions, is_path=text in mentions.paths)
            for text in sorted(mentions.texts)
        }
        for level, module in sorted(mentions.modules):
            self._import(level, module.split("."), here, whole=mentions.unpickles)
        if not mentions.readable or not all(any(map(found.get, texts)) for texts in mentions.loads):
            # It loads from a path that cannot be read here.
            beside = [one for place in {here, self._home} for one in self._files_in(place)]
            self._take(one for one in beside if suffix(one) in _WEIGHTS or one.endswith("config.json"))

    def _import(self, level: int, parts: list[str], here: str, *, whole: bool) -> None:
        if level:
            above = _upwards(here)
            if level < len(above):
                self._take(self._module_files(above[level - 1], parts, whole=whole))
                package = above[level - 1]
                self._take(self._initialisers(here))
                while package and self._disk.is_file(f"{posixpath.dirname(package)}/__init__.py".lstrip("/")):
                    package = posixpath.dirname(package)
                self._tops.add(posixpath.dirname(package))
            return
        is_local_only = "*" in parts[0] or parts[0] in sys.stdlib_module_names
        for base in dict.fromkeys([self._home, here] if is_local_only else [*self._import_from, here]):
            with (
                contextlib.suppress(InputError) if base not in (self._home, here) else contextlib.ExitStack()
            ):
                if keys := list(self._module_files(base, parts, whole=whole)):
                    self._take(keys)
                    self._tops.add(base)
                    if not is_local_only:
                        return

    def _initialisers(self, package: str) -> Iterator[str]:
        started = False
        for place in _upwards(package)[:-1]:
            if self._disk.is_file(key := f"{place}/__init__.py"):
                started = True
                yield key
            elif started:
                return

    def _module_files(self, base: str, parts: list[str], *, whole: bool) -> Iterator[str]:
        """Lists the files that importing base/parts runs. The last part may be a name inside a module."""
        for index, part in enumerate(parts):
            if "*" in part and (index or part != "*" or len(parts) == 1):
                is_star_import = part == "*" and index and self._disk.is_file(f"{base}/__init__.py")
                below = self._disk.walk(base) if index and not is_star_import else self._files_in(base)
                names = {key: key.removeprefix(f"{base}/") for key in below}
                yield from (key for key, name in names.items() if fnmatch.fnmatchcase(name, f"{part}.py"))
                return
            names_here = set(self._disk.names_in(base))
            key = posixpath.join(base, part)
            if f"{part}.py" in names_here and not self._disk.is_file(f"{key}/__init__.py"):
                yield f"{key}.py"
                return
            if part not in names_here or is_stray(part):
                return
            base = key
            if whole:
                yield from (one for one in self._disk.walk(base) if suffix(one) == ".py")
            elif self._disk.is_file(f"{base}/__init__.py"):
                yield f"{base}/__init__.py"

    def _named(self, text: str, here: str, mentions: Mentions, *, is_path: bool) -> bool:
        """Takes what a text names, from the nearest folder that has it. True if that is no guess or folder.

        A word names a folder, or a file with no suffix, only if `is_path`: it may be a task's name or a key.
        """
        text = re.sub(f"^({UNKNOWN}+/)+", "", text.replace("\\", "/"))  # HERE / "weights.pt"
        if len(text) > limits.MAX_PATH_CHARS or text.startswith("/"):
            return False
        guesses = [text]
        if text.count(UNKNOWN) == 1:
            words = (word for word in sorted(mentions.words | self._given) if re.fullmatch(r"[\w.-]+", word))
            guesses = [text.replace(UNKNOWN, word) for word in words]
        near = [here, self._home]
        far = [one for place in near for one in _upwards(place) if f"{one}/".startswith(self._project)]
        for base in dict.fromkeys([*near, *far]):
            keys = [key for guess in guesses if (key := self._locate(base, guess, strict=base in near))]
            is_bare_file = is_path and base in near
            if files := [key for key in keys if self._disk.is_file(key) and (suffix(key) or is_bare_file)]:
                self._take(files)
                self._tops.add(base)
                if base not in near or here == self._home:
                    return True
            elif base in near or is_path:
                below = [one for key in keys if is_path for one in self._folder(key, base in near)]
                if taken := below or self._matches(base, text):
                    self._take(taken)
                    self._tops.add(base)
                    return False
        return any(
            self._locate(base, guess, strict=False) in self._keys for base in near for guess in guesses
        )

    def _locate(self, base: str, text: str, *, strict: bool) -> str | None:
        try:
            path = clean(posixpath.join(base, text), "")
        except InputError:
            return None  # most strings are not paths
        if any(map(is_stray, path.split("/"))) or not f"{path}/".startswith(self._project):
            return None
        with contextlib.ExitStack() if strict else contextlib.suppress(InputError):
            return self._disk.locate(path)
        return None

    def _folder(self, key: str, is_near: bool) -> list[str]:
        """A folder may be read as data, or added to sys.path, after which its modules are found by their imports."""
        if self._disk.is_file(key) or f"{self._home}/".startswith(f"{key}/"):
            return []
        try:
            below = list(self._disk.walk(key))
        except InputError as error:
            if is_near:
                raise
            self._left_out[key] = error.message
            return []
        self._import_from.append(key)
        is_code = any(suffix(one) == ".py" for one in below)
        wanted = _DATA | {".py"} if is_near else set() if is_code else _DATA
        return [one for one in below if suffix(one) in wanted]

    def _matches(self, base: str, text: str) -> list[str]:
        """Matches a glob, or a name with a computed part. Only a kind of data is taken by pattern."""
        pattern = text.replace(UNKNOWN, "*").replace("**/", "*")
        fixed = posixpath.dirname(pattern.partition("*")[0])
        is_open_ended = bool(fixed) and pattern.endswith("*")
        if "*" not in pattern or not (suffix(pattern) in _DATA | {".py"} or is_open_ended):
            return []
        top = self._locate(base, fixed, strict=False) if fixed else base
        if top is None or self._disk.is_file(top) or (not fixed and base != self._home and pattern[0] == "*"):
            return []
        rest = fold(pattern.removeprefix(f"{fixed}/"))
        keys = self._disk.walk(top) if fixed else self._files_in(top)
        return [
            key
            for key in keys
            if suffix(key) in _DATA | {".py"} and fnmatch.fnmatchcase(fold(key.removeprefix(f"{top}/")), rest)
        ]

    def _files_in(self, folder: str) -> list[str]:
        keys = (posixpath.join(folder, name) for name in self._disk.names_in(folder) if not is_stray(name))
        return sorted(filter(self._disk.is_file, keys))


def _key(folder: Path) -> str:
    """Gives the prefix that the keys below a folder have."""
    return "".join(f"{part}/" for part in folder.parts)


def _upwards(folder: str) -> list[str]:
    """Yields the folder and each one above it, the last of which is the empty name."""
    return ["/".join(place.parts) for place in (PurePosixPath(folder), *PurePosixPath(folder).parents)]
