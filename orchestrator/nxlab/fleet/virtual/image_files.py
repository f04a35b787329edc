"""What the coordinator shares with the virtual device, taken from the image's own files."""

import functools
import runpy
from pathlib import Path
from typing import Any

from nxlab.bundled import bundled
from nxlab.errors import InputError

IMAGE = "virtual-device"


@functools.cache
def _module(name: str) -> dict[str, Any]:
    return runpy.run_path(str(bundled("images") / IMAGE / "virtual_device" / f"{name}.py"))


def fault_kinds() -> list[str]:
    return list(_module("faults")["KINDS"])


def check_fault(kind: str) -> None:
    try:
        _module("faults")["parse"](kind)
    except ValueError as error:
        raise InputError(str(error), "unknown-fault") from None


def write_apk(
    path: Path, *, signer: str = "debug", variant: str = "", slowdown: float = 1.0, debuggable: bool = True
) -> Path:
    """With no options, the APK that virtual devices come with. `variant` only changes the hash."""
    return _write(path, _module("stand_ins")["apk"](signer, variant, slowdown, debuggable))


def write_layer(path: Path, *, variant: str = "") -> Path:
    return _write(path, _module("stand_ins")["layer"](variant))


def _write(path: Path, content: bytes) -> Path:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
