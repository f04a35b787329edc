"""The counters in a capture's statistics files, a row for each stripe of work."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nxlab.cycles.tree import damaged, payload, truncated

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


@dataclass(frozen=True)
class Layout:
    mode: int
    words_per_task: int
    tasks_per_block: int
    counters: dict[int, str]

    def cycles(self, table: Table) -> Table:
        """The cycle count of each row."""
        return table[:, 0] if self.mode == 1 else np.asarray(table.sum(axis=1))


LAYOUTS = {
    ("G1", 0): Layout(0, 16, 512, _SECTIONS),
    ("G2", 0): Layout(0, 16, 1024, _SECTIONS),
    ("G1", 1): Layout(1, 32, 256, _G1_COUNTERS),
    ("G2", 1): Layout(1, 64, 256, _G2_COUNTERS),
}


def read_stripes(path: Path) -> list[int]:
    """The blocks of a statistics file that are in use."""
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
    """A row for each of `stripes`, and a column for each of the layout's counters."""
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
    """The blocks that hold any count, and their counters."""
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
