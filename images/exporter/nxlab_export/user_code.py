"""Imports a user's file as their own project would. The client's `python_sources` looks in the same folders."""

import ast
import contextlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from nxlab_export.answer import MODEL
from nxlab_export.failures import bad_model

_SOURCE_FOLDERS = ("src", "lib", "python")
_FALSE_WORDS = ("false", "no", "off", "none", "n", "0")


def load(path: Path, top: Path = MODEL) -> ModuleType:
    """`top` is the folder that holds the whole upload."""
    above = [folder for folder in path.parents if folder.is_relative_to(top)]
    _link_data(above)
    folders = [folder / below for folder in above for below in ("", *_SOURCE_FOLDERS)]
    base = _package_base(path, above)
    if base:  # a package's own modules must not stand in for top-level ones
        folders.sort(key=lambda folder: folder != base)
    sys.path[:0] = [str(folder) for folder in folders if folder.is_dir()]
    sys.argv = [path.name]
    if base:
        return importlib.import_module(".".join(path.relative_to(base).with_suffix("").parts))
    # Under its own name, so that its neighbours and pickled weights can refer to it.
    name = path.stem
    if name in sys.modules or name in ("executorch", "torchao", "tosa") or not name.isidentifier():
        name = "nxlab_model"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def load_another(path: Path, top: Path) -> ModuleType:
    """From a second upload, which may hold other parts of the same packages as the model's."""
    for name, module in list(sys.modules.items()):
        places = [vars(module).get("__file__") or "", *vars(module).get("__path__", ())] if module else []
        if any(str(place).startswith(f"{MODEL}/") for place in places):
            del sys.modules[name]
    loaded = load(path, top)
    step_back()
    return loaded


def step_back() -> None:
    """From here on, a file of the user's must not stand in for a module that the toolchain imports."""
    sys.path.sort(key=lambda folder: Path(folder).is_relative_to(MODEL.parent))


def builder(file: ModuleType, name: str, params: Mapping[str, Any], entry: str) -> Callable[..., Any]:
    """The function that returns the model, once it is known to take `params`."""
    function: Callable[..., Any] | None = getattr(file, name, None)
    if not callable(function):
        own = [key for key, one in vars(file).items() if inspect.isfunction(one) and key[0] != "_"]
        others = f", or name another as in {entry}:{own[0]}" if own else ""
        raise bad_model(f"{entry} has no {name}(). Add one that returns (module, example_inputs){others}.")
    signature = inspect.signature(function)
    try:
        signature.bind(**params)
    except TypeError as error:
        message = f"{name}{signature} in {entry} cannot be called: {error}."
        raise bad_model(f"{message} Give each keyword that it needs with --param NAME=VALUE.") from None
    for key, parameter in signature.parameters.items():
        is_switch = isinstance(parameter.default, bool) or parameter.annotation in (bool, "bool")
        if is_switch and isinstance(text := params.get(key), str) and text.lower() in _FALSE_WORDS:
            raise bad_model(
                f"{key} of {name}() in {entry} is a boolean, and the text {text!r} would count as true."
                f" Write --param {key}=false."
            )
    return function


def _package_base(path: Path, above: list[Path]) -> Path | None:
    """The folder that the file's package is imported from, if it is part of one."""
    packages = [folder for folder in above[:-1] if (folder / "__init__.py").is_file()]
    if packages:
        return packages[-1].parent
    tree = ast.parse(path.read_bytes())
    if above[1:] and any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree)):
        return above[-1]
    return None


def _link_data(above: list[Path]) -> None:
    """The file runs in its own folder, but its relative paths may be written for a folder above."""
    files = [path for path in above[-1].rglob("*") if path.is_file() and path.suffix != ".py"]
    for folder in above[1:]:
        for file in (file for file in files if file.is_relative_to(folder)):
            link = above[0] / file.relative_to(folder)
            with contextlib.suppress(OSError):  # a nearer file has the name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
