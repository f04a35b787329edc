"""The files that a Python model needs, found by reading its code and never by running it. Standard library only."""

import ast
import fnmatch
import json
import posixpath
import warnings
from collections.abc import Iterator
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.folders import Folder, clean, fold, is_stray, suffix

_WEIGHTS = {".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".npy", ".npz"}
_DATA = _WEIGHTS | {".bin", ".pkl", ".json", ".yaml", ".yml", ".toml", ".txt", ".csv"}
_DATA |= {".png", ".jpg", ".jpeg", ".bmp", ".exr", ".dds", ".wav"}


def files_of_model(path: Path, entry: str, folder: Folder) -> set[str]:
    """The local modules that it imports, the weights beside it, and the files and folders that its code names."""
    beside = [name for name in folder.names_in("") if not is_stray(name) and folder.is_file(name)]
    keys = {entry} | {name for name in beside if suffix(name) in _WEIGHTS or name == "config.json"}
    unread = [entry]
    while unread and len(keys) <= limits.MAX_FILES:
        key = unread.pop()
        found: set[str] = set()
        modules, texts = _mentions(path if key == entry else folder.path(key), key)
        for base in {"", posixpath.dirname(key)}:
            for module in modules:
                found.update(_module_files(posixpath.join(base, module), folder))
            for text in texts:
                found.update(_named_files(posixpath.join(base, text), folder))
        unread += [name for name in found - keys if suffix(name) == ".py"]
        keys |= found
    for key in keys - {entry}:
        read_start(folder.path(key), 0, key)  # refuses a Git LFS pointer in place of weights
    return keys


def _mentions(path: Path, key: str) -> tuple[set[str], set[str]]:
    """The modules that a file imports, and its strings, with * for the variable parts of an f-string."""
    raw = read_start(path, limits.MAX_JSON_BYTES, key)
    source = raw.decode(
        json.detect_encoding(raw), errors="replace"
    )  # only scanned; the file is sent as it is
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set(), {"*.py"}  # the toolchain's Python may be newer; if not, it reports the error
    modules: set[str] = set()
    texts: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.update([node.module] if node.module else [alias.name for alias in node.names])
        elif isinstance(node, ast.Call) and _called(node) in ("import_module", "__import__") and node.args:
            modules.add(_as_pattern(node.args[0]))
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            texts.add(_as_pattern(node))
    return {module.partition(".")[0] for module in modules} - {""}, texts - {"*"}


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _as_pattern(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_as_pattern, node.values)).removeprefix("*/")
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "*"


def _module_files(module: str, folder: Folder) -> Iterator[str]:
    yield from _named_files(f"{module}.py", folder)
    base, name = posixpath.split(module)
    if name in folder.names_in(base):
        yield from (key for key in folder.walk(module) if suffix(key) in _WEIGHTS | {".py"})


def _named_files(text: str, folder: Folder) -> Iterator[str]:
    try:
        path = clean(text, "")
    except InputError:
        return  # most strings are not paths
    if any(map(is_stray, path.split("/"))):
        return
    base, name = posixpath.split(path)
    if "*" in name:
        if suffix(name) in _DATA | {".py"} and (above := folder.locate(base) if base else "") is not None:
            keys = (posixpath.join(above, one) for one in folder.names_in(above) if not is_stray(one))
            yield from (key for key in keys if fnmatch.fnmatch(fold(key), fold(path)) and folder.is_file(key))
    elif (key := folder.locate(path)) and folder.is_file(key):
        yield key
    elif key:
        below = list(folder.walk(key))
        # A named folder may be added to sys.path or read as data, so take both kinds of file.
        yield from (one for one in below if suffix(one) in _DATA | {".py"})
