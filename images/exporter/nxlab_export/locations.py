"""Gives each operator in the VGF its module name and source line."""

import contextlib
import re
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any

from nxlab_export.answer import MODEL

_FRAME = re.compile(r'File "(.+?)", line (\d+), in (\S+)')
_LIBRARY = re.compile(r"(site|dist)-packages|/nxlab_export/|^<")
_JOINING = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "dstack"}
MOVING = {"view", "reshape", "flatten", "unflatten", "permute", "transpose", "t", "movedim", "squeeze"}
MOVING |= {
    "unsqueeze",
    "contiguous",
    "clone",
    "to",
    "dropout",
    "quantize_per_tensor",
    "dequantize_per_tensor",
}
WEIGHTED = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "convolution"}
_MADE_AT: dict[str, str] = {}  # by a module's path in the model


def location(node: Any) -> str | None:
    """Such as `body.0 (model.py:11)`, or as much of that as is known."""
    modules, frames = _modules(node), _frames(node)
    module = list(modules)[-1] if modules else ""
    line = f"{frames[-1][0]}:{frames[-1][1]}" if frames else ""
    return f"{module} ({line})" if module and line else module or line or None


def place(node: Any) -> str | None:
    """For a message. A module that only a library calls, as in a Sequential, has the line that made it."""
    path = module_path(node)
    return f"{path} ({_MADE_AT[path]})" if path and path in _MADE_AT and not _frames(node) else location(node)


def module_path(node: Any) -> str:
    """Returns the path of the innermost module, which is empty in the model's own forward()."""
    return next(reversed(_modules(node)), "")


def origin_of(node: Any) -> tuple[str, str | None]:
    """Names the operator that computes a value, and gives its place again if it is a concatenation."""
    while kind_of(node) in MOVING and node.all_input_nodes:
        node = node.all_input_nodes[0]
    kind, where = kind_of(node), place(node) or str(node.name)
    return f"{kind} at {where}", where if kind in _JOINING else None


def kind_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def writes_in_place(graph: Any) -> bool:
    return any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in graph.nodes)


@contextlib.contextmanager
def noting_modules() -> Iterator[Callable[[Any], None]]:
    """Notes the author's line that makes each module. What it yields is then given the model."""
    import torch

    lines: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
    plain = torch.nn.Module.__init__

    def noting(module: Any, *args: Any, **kwargs: Any) -> None:
        plain(module, *args, **kwargs)
        for frame, line in traceback.walk_stack(sys._getframe()):
            if (file := PurePosixPath(frame.f_code.co_filename)).is_relative_to(MODEL):
                with contextlib.suppress(TypeError, AttributeError):  # it cannot be hashed yet, or ever
                    lines[module] = f"{file.relative_to(MODEL)}:{line}"
                return

    torch.nn.Module.__init__ = noting
    try:
        yield lambda model: _MADE_AT.update(
            {path: lines[one] for path, one in model.named_modules() if one in lines}
        )
    finally:
        torch.nn.Module.__init__ = plain


def install() -> None:
    """Trims ExecuTorch's record of an operator, in the shape that MLIA reads.

    Its own holds object addresses, which would give every export of one model another .tosa.
    """
    from executorch.backends.arm.debug.schema import DebugHook

    def add(hook: Any, node: Any, tosa_op: Any, tosa_op_id: Any) -> SimpleNamespace:
        record = {
            "location": location(node),
            "aten_info": {"node_name": node.name, "operator_name": getattr(node.target, "__name__", node.op)},
            "torch_info": {
                "stack_trace": [
                    f'File "{file}", line {line}, in {name}' for file, line, name in _frames(node)
                ],
                "nn_module_stack": {path: [path, kind] for path, kind in _modules(node).items()},
            },
        }
        return SimpleNamespace(to_dict=lambda: record)

    DebugHook.add = add


def _modules(node: Any) -> dict[str, str]:
    return {path: str(kind) for path, kind in (node.meta.get("nn_module_stack") or {}).values() if path}


def _frames(node: Any) -> list[tuple[str, str, str]]:
    """The author's own, outermost first. The folders of the machine that saved a .pt2 are dropped."""
    frames = []
    for file, line, name in _FRAME.findall(node.meta.get("stack_trace") or ""):
        path = PurePosixPath(file.replace("\\", "/"))
        if not _LIBRARY.search(str(path)):
            frames.append(
                (str(path.relative_to(MODEL)) if path.is_relative_to(MODEL) else path.name, line, name)
            )
    return frames
