"""Finds NX's counters in an ETDump, where the VGF delegate puts what the capture layer would have written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from nxlab.cycles import capture_files, placement
from nxlab.cycles.capture_files import Capture, Session
from nxlab.runtimes.executorch.etdump import Event
from nxlab.runtimes.executorch.timing import STATISTICS
from nxlab_agent.contract import CaptureRequest

_SCHEMAS = (1, 2)


class _Blob(msgspec.Struct):
    is_text: bool = False
    data: bytes = b""


class _Segment(msgspec.Struct):
    is_data_graph_pipeline: bool
    debug_database: _Blob
    statistics_info: _Blob
    statistics_memory: _Blob

    @property
    def is_counted(self) -> bool:
        return bool(self.debug_database.data and self.statistics_info.data and self.statistics_memory.data)


class _Statistics(msgspec.Struct):
    schema_version: int
    available: bool
    segments: list[_Segment] = []
    statistics_mode: int | None = None  # from the second schema


def capture_of(
    calls: Sequence[list[Event]], request: CaptureRequest, vgfs: Mapping[int, Path], gpu: str, folder: Path
) -> Capture:
    """Writes the binaries into `folder`. `vgfs` holds each partition's, by instruction. Raises CaptureError."""
    found = {
        index: [(event.instruction, _parsed(event)) for event in call if event.name == STATISTICS]
        for index, call in enumerate(calls)
        if request.first <= index <= request.last
    }
    first = found.get(request.first, [])
    if not any(one.available for _, one in first):
        raise capture_files.fault(
            "no-statistics",
            "ExecuTorch's VGF delegate gave no NX counters: the phone's driver lacks Arm's statistics extension, or"
            " the runner was built without it. Update them, or submit with --no-capture.",
        )
    layouts = {tuple((at, len(one.segments)) for at, one in call) for call in found.values()}
    if len(layouts) > 1:
        raise capture_files.damaged("its iterations do not hold the same graph segments")
    sessions, uncounted = [], []
    for turn, (instruction, statistics) in enumerate(first):
        graphs = [at for at, one in enumerate(statistics.segments) if one.is_data_graph_pipeline]
        known = (
            [one.code for one in placement.segments_of([vgfs[instruction]]) if one]
            if instruction in vgfs
            else []
        )
        for at, code in zip(graphs, known if len(known) == len(graphs) else [b""] * len(graphs), strict=True):
            (own := folder / f"segment-{turn}-{at}").mkdir()
            spirv = _write(own / "graph", _Blob(data=code)) if code else None
            if not (segment := statistics.segments[at]).is_counted:
                uncounted.append(spirv)
                continue
            counts = {
                index: _write(own / str(index), call[turn][1].segments[at].statistics_memory)
                for index, call in found.items()
            }
            database, info = _write(own / "database", segment.debug_database), segment.statistics_info
            sessions.append(Session(database, _write(own / "info", info), spirv, counts))
    if not sessions:
        raise capture_files.nothing_counted("the driver gave no statistics of the graph")
    mode = next((one.statistics_mode for _, one in first if one.statistics_mode is not None), request.mode)
    return Capture(mode, gpu, capture_files.generation_of(gpu), sessions, uncounted, [], False)


def _parsed(event: Event) -> _Statistics:
    try:
        statistics = msgspec.json.decode(bytes(event.metadata).rstrip(b"\0"), type=_Statistics)
    except (ValueError, RecursionError):
        raise capture_files.damaged(
            "the ETDump's statistics are not as the VGF delegate writes them"
        ) from None
    if statistics.schema_version not in _SCHEMAS:
        raise capture_files.unavailable(f"the ETDump's statistics have schema {statistics.schema_version}")
    return statistics


def _write(stem: Path, blob: _Blob) -> Path:
    (path := stem.with_suffix(".txt" if blob.is_text else ".bin")).write_bytes(blob.data)
    return path
