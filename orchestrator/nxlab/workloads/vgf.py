"""Reads a VGF's interface. Arm's parser is native code, so it runs as a child process under a deadline."""

import functools
import importlib.util
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nxlab import limits
from nxlab.errors import Fault, InputError, LabError
from nxlab.userfiles import read_start

_HEADER = struct.Struct("<4s4x3B5x8Q48x")  # magic, version, and four sections as (offset, size)
_DEADLINE_S = 120
_MAX_DUMP_BYTES = 4 * limits.MAX_JSON_BYTES


@dataclass(frozen=True)
class Port:
    """A port is an input or output of the whole graph."""

    name: str
    binding: int
    places: tuple[tuple[int, int], ...]  # the (set, binding) at which each segment uses it
    shape: tuple[int | None, ...]  # None where dynamic
    format: str
    kind: str  # the scenario's word: tensor, buffer or image


@dataclass(frozen=True)
class Vgf:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    graph_modules: tuple[int | None, ...]  # per segment: its module's index, or None for a shader
    missing_shaders: tuple[str, ...]  # modules whose code a scenario has to supply


class _Slot(BaseModel):
    name: str = ""
    binding: int
    mrt_index: int


class _DescriptorSet(BaseModel):
    set_index: int | None = None
    bindings: list[_Slot] = []


class _Segment(BaseModel):
    type: str
    module_index: int
    descriptor_set_infos: list[_DescriptorSet] = []


class _Sequence(BaseModel):
    inputs: list[_Slot] = []
    outputs: list[_Slot] = []
    segments: list[_Segment] = []


class _Module(BaseModel):
    name: str
    type: str
    shader_code_available: bool = True


class _Resource(BaseModel):
    shape: list[int] = []
    vk_format: str
    vk_descriptor_type: str = ""


class _Dump(BaseModel):
    model_sequence: _Sequence
    modules: list[_Module] = []
    resources: list[_Resource] = []


def check_header(path: Path, name: str) -> str:
    """Returns the format's version."""
    start = read_start(path, _HEADER.size, name)
    if not start:
        raise InputError(f"{name} is empty. Convert or copy the model again.")
    if not start.startswith(b"VGF1"):
        advice = " It looks like a TFLite model: name it .tflite." if start[4:8] == b"TFL3" else ""
        raise InputError(f"{name} is not a VGF file: it does not start with 'VGF1'.{advice}")
    size = path.stat().st_size
    _, major, minor, patch, *sections = _HEADER.unpack(start.ljust(_HEADER.size, b"\0"))
    needed = max(_HEADER.size, *(sum(pair) for pair in zip(sections[::2], sections[1::2], strict=True)))
    if size < needed:
        raise InputError(
            f"{name} is cut short or damaged: its header needs {needed} bytes and it has {size}."
            " Convert or copy the model again."
        )
    return f"{major}.{minor}.{patch}"


def read(path: Path, name: str) -> Vgf:
    try:
        dump = _Dump.model_validate_json(_dump(path, name))
        sequence = dump.model_sequence
        vgf = Vgf(
            tuple(_port(slot, f"input_{n}", dump) for n, slot in enumerate(sequence.inputs)),
            tuple(_port(slot, f"output_{n}", dump) for n, slot in enumerate(sequence.outputs)),
            tuple(part.module_index if part.type == "GRAPH" else None for part in sequence.segments),
            tuple(one.name for one in dump.modules if one.type != "GRAPH" and not one.shader_code_available),
        )
    except (ValidationError, IndexError):
        raise InputError(f"{name} is damaged: its tables disagree. Convert the model again.") from None
    if not vgf.graph_modules:
        raise InputError(f"{name} has no segments, so there is nothing to run. Convert the model again.")
    return vgf


def spirv(path: Path, name: str, module: int) -> bytes:
    return _dump(path, name, "--dump-spirv", str(module))


def _port(slot: _Slot, fallback: str, dump: _Dump) -> Port:
    resource = dump.resources[slot.mrt_index]
    places = tuple(
        (position if group.set_index is None else group.set_index, used.binding)
        for segment in dump.model_sequence.segments
        for position, group in enumerate(segment.descriptor_set_infos)
        for used in group.bindings
        if used.mrt_index == slot.mrt_index
    )
    kind = next(
        (word for word in ("buffer", "image") if word in resource.vk_descriptor_type.lower()), "tensor"
    )
    shape = tuple(None if dim < 0 else dim for dim in resource.shape)
    return Port(slot.name or fallback, slot.binding, places, shape, resource.vk_format, kind)


@functools.cache
def _program() -> Path:
    """Finds the binary itself: killing the `vgf_dump` Python wrapper on a timeout would leave it running."""
    package = importlib.util.find_spec("vgf_lib")
    for folder in (package and package.submodule_search_locations) or ():
        program = Path(folder, "binaries", "bin", "vgf_dump.exe" if sys.platform == "win32" else "vgf_dump")
        if program.is_file():
            return program
    raise LabError(
        Fault.LAB,
        "no-vgf-dump",
        "This lab cannot read VGFs: it lacks vgf_dump. Run `pip install ai-ml-sdk-vgf-library==0.11.0`. That needs"
        " Python 3.14 or earlier, on Linux or on macOS 15 or later with Apple silicon. Elsewhere, set NXLAB_URL"
        " to a lab on such a machine, or start one with compose/up.",
    )


def _dump(path: Path, name: str, *options: str) -> bytes:
    version = check_header(path, name)
    with tempfile.TemporaryDirectory(prefix="nxlab-vgf-") as folder:
        out = Path(folder, "dump")
        command = [str(_program()), "--input", str(path.absolute()), "--output", str(out), *options]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_DEADLINE_S, check=False)
        except subprocess.TimeoutExpired:
            raise InputError(f"{name} could not be read in {_DEADLINE_S} s. It may be damaged.") from None
        except OSError as error:
            raise LabError(Fault.LAB, "no-vgf-dump", f"vgf_dump does not start: {error}.") from error
        if done.returncode or not out.exists():
            said = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
            cause = said[-1].replace(str(path), name)[:200] if said else "the reader crashed"
            raise InputError(
                f"{name} (VGF format {version}) is damaged, or of a format that this lab does not read:"
                f" {cause.rstrip('.')}. Convert the model again."
            )
        if out.stat().st_size > _MAX_DUMP_BYTES and not options:
            raise InputError(f"{name} has tables past the limit of {limits.in_units(_MAX_DUMP_BYTES)}.")
        return out.read_bytes()
