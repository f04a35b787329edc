"""Reads the documents and counters of a neural-statistics capture, and checks that it is whole."""

import functools
import itertools
import json
import os
import re
import stat
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from nxlab import limits
from nxlab.errors import Fault, LabError
from nxlab_agent.archives import is_confined

_SCHEMA_VERSION = 2
_ARM_VENDOR_ID = 0x13B5
_GPU = re.compile(r"Mali-(G[12])(?:$|[- ])")
_MAX_ARTIFACT_BYTES = 256 * limits.MIB  # of those that are read whole
_NO_EXTENSION = "neural statistics capture is unavailable"  # the layer's warning
_NO_MEMORY = "no usable neural-statistics session memory"  # the layer's error, which has no code
NOTHING_COUNTED = "nothing-counted"
# With these codes the capture is whole, and counts nothing.
NO_COUNTERS = ("no-statistics", "capture-empty", "capture-all-zero", NOTHING_COUNTED)
_MAY_BE_EMPTY = ("statistics_info", "dispatch_statistics")  # for a graph with no stripes
_FRAME = struct.Struct("<III")  # magic, version, payload length
Table = NDArray[np.int64]
_INFO_MAGIC = 0x2211EEFF
_BLOCKS_AT_ONCE = 16
_SLICES = 32  # of a block
_ACTIVE = ("nx", "dl", "ir", "wf", "ce", "ve", "tu", "ow")
_STALLS = (
    *("task_init", "rd_ll", "rd_hl", "dma_wr", "ir_idx", "ce_src0", "ce_src1"),
    *(f"ve_src0_{unit}" for unit in ("ir", "ce", "ve", "tu")),
    *(f"{port}_{unit}" for port in ("ve_src1", "tu_src0", "ow_src0") for unit in ("ir", "ve", "tu")),
    "ow_idx",
)
# Counter names, by word index in a task record. Word 0 is the core.
_G1_COUNTERS = dict(enumerate([*(f"{n}_active" for n in _ACTIVE), *(f"{n}_stall" for n in _STALLS)], 1))
_G2_COUNTERS = {**_G1_COUNTERS, 31: "me_src0_stall", 32: "me_src1_stall"}
_SECTIONS = {word: f"section_{word}" for word in range(16)}


class CaptureError(LabError):
    """A capture gives no cycles. The latency and outputs of its run still stand."""


def fault(code: str, message: str) -> LabError:
    return CaptureError(Fault.DEVICE, code, message)


def nothing_counted(cause: str) -> LabError:
    """Blames the workload, since the driver chose where the graph runs and would choose the same again."""
    message = (
        f"No NX cycles: {cause}, so it may not have run on NX. `nxlab inspect` shows its operators."
        " To time it all the same, use --no-capture."
    )
    return CaptureError(Fault.WORKLOAD, NOTHING_COUNTED, message)


def damaged(cause: str) -> LabError:
    return fault("capture-damaged", f"The capture is damaged: {cause}. Capture again.")


def truncated(cause: str) -> LabError:
    return fault("capture-truncated", f"The capture is truncated: {cause}. Copy it again, or capture again.")


def unavailable(cause: str) -> LabError:
    cure = "A newer nxlab may read this capture. Until then, submit with --no-capture."
    return CaptureError(Fault.LAB, "cycles-unavailable", f"Cycles are unavailable: {cause}. {cure}")


@dataclass(frozen=True)
class Session:
    """A session is one graph segment as the scenario dispatches it."""

    debug_database: Path
    statistics_info: Path
    spirv: Path | None
    statistics: dict[int, Path]  # by executed index


@dataclass(frozen=True)
class Capture:
    mode: int
    gpu: str
    generation: str  # G1 or G2
    sessions: list[Session]  # in the order of their creation
    uncounted: list[Path | None]  # the SPIR-V of each pipeline for which the driver kept no statistics
    warnings: list[str]
    is_synthetic: bool


class _Document(BaseModel):
    model_config = ConfigDict(strict=True)


class _Reference(_Document):
    id: int
    path: str


class _Artifact(_Document):
    path: str
    type: str
    size: int


class _Settings(_Document):
    statistics_mode: int
    commit_identity: str = ""


class _Device(_Document):
    id: int
    name: str
    vendor_id: int


class _Root(_Document):
    capture: _Settings
    devices: list[_Device]
    warnings: list[str] = []
    pipelines: list[_Reference]


class _Pipeline(_Document):
    device_id: int
    statistics_enabled: bool = True
    artifacts: list[_Artifact]
    sessions: list[_Reference]


class _Session(_Document):
    id: int
    dispatches: list[_Reference]


class _Dispatch(_Document):
    executed_index: NonNegativeInt
    artifacts: list[_Artifact]


Document = TypeVar("Document", bound=_Document)


def read(root: Path) -> Capture:
    if not (root / "capture.json").is_file():
        raise fault(
            "capture-missing",
            "There is no capture: capture.json is missing. On a device this means that the neural-statistics layer"
            " was not loaded; check that it is registered (`nxlab runner add`) and the app is a debug build.",
        )
    tree = _Tree(root)
    top = _check_status(tree.load("capture.json"))
    warnings = [_printable(warning) for warning in top.warnings[:20]]
    sessions: list[tuple[int, Session]] = []
    device_ids, uncounted = set(), []
    for reference in top.pipelines:
        pipeline = tree.parse(reference.path, _Pipeline)
        # The layer never writes an empty file. It leaves out what the driver did not give.
        kinds = {artifact.type for artifact in pipeline.artifacts}
        if not (pipeline.statistics_enabled and kinds >= {"debug_database", "statistics_info"}):
            uncounted += [_spirv(tree, pipeline, reference.path)] if pipeline.sessions else []
        elif found := _sessions(tree, pipeline, reference.path):
            sessions += found
            device_ids.add(pipeline.device_id)
    if not sessions and any(_NO_EXTENSION in warning for warning in warnings):
        raise fault(
            "no-statistics",
            "The phone's driver gives no NX counters: it lacks Arm's statistics extension. Update the phone, or"
            " submit with --no-capture.",
        )
    if not sessions and uncounted:
        raise nothing_counted("the driver gave no statistics of the graph")
    if not sessions:
        raise fault(
            "capture-empty",
            " ".join(
                ["The capture is empty: the layer was loaded, but it recorded no dispatch.", *warnings[:3]]
            ),
        )
    device, generation = _device([one for one in top.devices if one.id in device_ids])
    if top.capture.statistics_mode not in (0, 1):
        raise unavailable(f"statistics mode {top.capture.statistics_mode} is unknown")
    marks = [device.name, top.capture.commit_identity, *top.warnings, *os.listdir(root)]
    return Capture(
        top.capture.statistics_mode,
        _printable(device.name),
        generation,
        [session for _, session in sorted(sessions, key=lambda pair: pair[0])],
        uncounted,
        warnings,
        any("synthetic" in mark.lower() for mark in marks),
    )


def payload(path: Path, magic: int | None = None) -> bytes:
    """Returns an artifact's payload, without its optional header."""
    if path.stat().st_size > _MAX_ARTIFACT_BYTES:
        raise unavailable(f"{path.name} is past the limit of {limits.in_units(_MAX_ARTIFACT_BYTES)}")
    content = path.read_bytes()
    if len(content) < _FRAME.size or _FRAME.unpack_from(content)[0] != magic:
        return content
    _, version, size = _FRAME.unpack_from(content)
    if version != 1:
        raise unavailable(f"{path.name} has format version {version}, and only version 1 is known")
    if size != len(content) - _FRAME.size:
        raise truncated(f"{path.name} should hold {size} bytes and holds {len(content) - _FRAME.size}")
    return content[_FRAME.size :]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:500])


def _check_status(document: dict[str, Any]) -> _Root:
    if document.get("status") == "error" or document.get("error"):
        said = _printable(str(document.get("error") or "it gave no reason")).rstrip(".")
        if _NO_MEMORY in said:
            raise nothing_counted("the driver had no statistics memory for a graph")
        raise fault("capture-error", f"The capture layer reported an error: {said}.")
    if document.get("status") != "complete":
        raise fault(
            "capture-incomplete",
            "The capture is incomplete: the runner was stopped, or crashed, before the layer had written it.",
        )
    return _validated(document, _Root, "capture.json")


def _validated(document: dict[str, Any], model: type[Document], name: str) -> Document:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(f"'{key}' is missing or wrong in {name}") from None


def _device(used: list[_Device]) -> tuple[_Device, str]:
    if len({device.name for device in used}) != 1:
        raise damaged("its pipelines do not belong to one GPU")
    return used[0], generation_of(used[0].name, used[0].vendor_id)


def generation_of(gpu: str, vendor_id: int = _ARM_VENDOR_ID) -> str:
    found = _GPU.match(gpu)
    if not found or vendor_id != _ARM_VENDOR_ID:
        raise unavailable(
            f"the counters of the GPU {gpu[:80]!r} are unknown (Arm's Mali-G1 and G2 are known)"
        )
    return found[1]


def _sessions(tree: "_Tree", pipeline: _Pipeline, name: str) -> list[tuple[int, Session]]:
    recorded: list[tuple[int, dict[int, Path]]] = []
    for reference in pipeline.sessions:
        session = tree.parse(reference.path, _Session)
        statistics: dict[int, Path] = {}
        for inner in session.dispatches:
            dispatch = tree.parse(inner.path, _Dispatch)
            if dispatch.executed_index in statistics:
                raise damaged(f"{reference.path} holds dispatch {dispatch.executed_index} twice")
            statistics[dispatch.executed_index] = tree.artifact(
                dispatch.artifacts, "dispatch_statistics", inner.path
            )
        if statistics:
            recorded.append((session.id, statistics))
    if not recorded:
        return []
    database = tree.artifact(pipeline.artifacts, "debug_database", name)
    info = tree.artifact(pipeline.artifacts, "statistics_info", name)
    spirv = _spirv(tree, pipeline, name)
    return [(number, Session(database, info, spirv, statistics)) for number, statistics in recorded]


def _spirv(tree: "_Tree", pipeline: _Pipeline, name: str) -> Path | None:
    has_spirv = any(artifact.type == "shader_module" for artifact in pipeline.artifacts)
    return tree.artifact(pipeline.artifacts, "shader_module", name) if has_spirv else None


class _Tree:
    """Hands out each plain file under the root at most once, so that no count is taken twice."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.realpath(root)
        self._seen: set[Path] = set()
        self._is_link = functools.cache(os.path.islink)

    def load(self, name: str) -> dict[str, Any]:
        path, size = self._file(name)
        try:
            document = json.loads(path.read_bytes()) if size <= limits.MAX_JSON_BYTES else None
        except (ValueError, RecursionError):
            raise truncated(f"{name} is not whole JSON") from None
        if not isinstance(document, dict) or "schema_version" not in document:
            raise damaged(f"{name} is not one of the layer's documents")
        if document["schema_version"] != _SCHEMA_VERSION:
            version = repr(document["schema_version"])[:20]
            raise unavailable(f"{name} has schema version {version}, and only {_SCHEMA_VERSION} is known")
        return document

    def parse(self, name: str, model: type[Document]) -> Document:
        return _validated(self.load(name), model, name)

    def artifact(self, artifacts: list[_Artifact], kind: str, owner: str) -> Path:
        found = [artifact for artifact in artifacts if artifact.type == kind]
        if len(found) != 1:
            raise damaged(f"{owner} lists {len(found)} artifacts of the type {kind}, not one")
        path, size = self._file(found[0].path)
        if size != found[0].size or not (size or kind in _MAY_BE_EMPTY):
            raise truncated(f"{found[0].path} has {size} bytes, and the layer wrote {found[0].size}")
        return path

    def _file(self, name: str) -> tuple[Path, int]:
        path = Path(self._root, name)
        steps = itertools.accumulate(name.split("/"), os.path.join)
        if not (is_confined(name) and name.isprintable()) or any(
            self._is_link(f"{self._root}/{step}") for step in steps
        ):
            raise damaged(f"the path {name[:200]!r} is a link or leaves the capture")
        if path in self._seen:
            raise damaged(f"it refers to {name} twice")
        self._seen.add(path)
        try:
            status = path.stat()
        except OSError:
            raise truncated(f"{name[:200]} is missing") from None
        if not stat.S_ISREG(status.st_mode):
            raise damaged(f"{name} is not a plain file")
        return path, status.st_size


@dataclass(frozen=True)
class Layout:
    mode: int
    words_per_task: int
    tasks_per_block: int
    counters: dict[int, str]

    def cycles(self, table: Table) -> Table:
        """Returns the cycle count of each row."""
        return table[:, 0] if self.mode == 1 else np.asarray(table.sum(axis=1))


LAYOUTS = {
    ("G1", 0): Layout(0, 16, 512, _SECTIONS),
    ("G2", 0): Layout(0, 16, 1024, _SECTIONS),
    ("G1", 1): Layout(1, 32, 256, _G1_COUNTERS),
    ("G2", 1): Layout(1, 64, 256, _G2_COUNTERS),
}


def read_stripes(path: Path) -> list[int]:
    """Lists the blocks of a statistics file that are in use."""
    content = payload(path, _INFO_MAGIC)
    if path.suffix.lower() == ".txt":
        words = re.sub(rb"[,;]", b" ", content.rstrip(b"\0")).lower().split()
        if not all(re.fullmatch(rb"0x[0-9a-f]{1,16}|[0-9]{1,16}", word) for word in words):
            raise damaged(f"{path.name} is not a list of numbers")
        stripes = [int(word, 16 if word.startswith(b"0x") else 10) for word in words]
    elif len(content) % 4:
        raise truncated(f"{path.name} ends in the middle of a number")
    else:
        stripes = np.frombuffer(content, "<u4").tolist()
    if len(set(stripes)) != len(stripes):
        raise damaged(f"{path.name} lists a stripe twice")
    return stripes


def read_counters(path: Path, layout: Layout, stripes: list[int]) -> Table:
    """Reads a table with a row for each of `stripes`, and a column for each of the layout's counters."""
    name = f"{path.parent.name}/{path.name}"
    if (named := re.fullmatch(r"statistics_mode(\d)\.bin", path.name)) and int(named[1]) != layout.mode:
        raise damaged(f"it claims statistics mode {layout.mode} and holds {name}")
    tasks, rest = divmod(path.stat().st_size, 4 * layout.words_per_task)
    blocks = -(-tasks // layout.tasks_per_block)
    if rest or max(stripes, default=-1) >= blocks:
        raise truncated(f"{name} ends before the last of its stripes does")
    table = np.zeros((blocks, len(layout.counters)), np.int64)
    is_used = np.zeros(blocks, bool)
    buffer = np.empty((min(_BLOCKS_AT_ONCE * layout.tasks_per_block, tasks), layout.words_per_task), "<u4")
    with path.open("rb", buffering=0) as stream:
        for first in range(0, blocks, _BLOCKS_AT_ONCE):
            records = buffer[: stream.readinto(buffer.data) // buffer[0].nbytes]
            used, rows = (
                _add_sections(records, layout) if layout.mode == 0 else _busiest_cores(records, layout)
            )
            table[first + used] = rows
            is_used[first + used] = True
    is_used[stripes] = False
    if is_used.any():
        raise damaged(f"{name} has counts for stripe {is_used.argmax()}, which its pipeline does not list")
    return table[stripes]


def _add_sections(records: NDArray[np.uint32], layout: Layout) -> tuple[Table, Table]:
    """Returns the blocks that hold any count, and their counters."""
    if missing := -len(records) % layout.tasks_per_block:
        records = np.pad(records, ((0, missing), (0, 0)))
    # In two steps, because numpy is slow over short rows.
    tasks, words = layout.tasks_per_block // _SLICES, layout.words_per_task
    slices = records.reshape(-1, _SLICES, tasks * words).sum(axis=1, dtype=np.int64)
    sums = np.einsum("btw->bw", slices.reshape(-1, tasks, words))
    used = np.flatnonzero(sums.any(axis=1))
    return used, sums[used]


def _busiest_cores(records: NDArray[np.uint32], layout: Layout) -> tuple[Table, Table]:
    """Cores work side by side: a core's tasks add up, and a block takes each counter's largest sum."""
    filled = np.flatnonzero(np.bitwise_or.reduce(records.view("<u8"), axis=1))
    if not filled.size:
        return filled, np.zeros((0, len(layout.counters)), np.int64)
    blocks = filled // layout.tasks_per_block
    cores = blocks << 32 | records[filled, 0]
    order = np.argsort(cores, kind="stable")
    core_starts = _run_starts(cores[order])
    words = list(layout.counters)
    sums = np.add.reduceat(records[filled[order], : words[-1] + 1], core_starts, dtype=np.int64)
    blocks = blocks[order][core_starts]
    starts = _run_starts(blocks)
    return blocks[starts], np.maximum.reduceat(sums, starts)[:, words]


def _run_starts(values: Table) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(values, prepend=-1))
