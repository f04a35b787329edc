"""Makes data sets of other samples, and tells samples apart by their fingerprints."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, LabError
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.userfiles import load_json
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import INDEX, Dataset
from nxlab.workloads.fitting import Fitted

CALIBRATED = "samples/calibrated.json"  # in an export: for each calibrating sample, each input's fingerprint


def fingerprint(values: Values) -> str:
    """Gives what nxlab_export.held_out gives, which runs where this package is not installed."""
    singles = np.ascontiguousarray(values, "<f4") + np.float32(0)
    return hashlib.sha256(((singles.view("<u4") + 0x2000) >> 14).tobytes()).hexdigest()[:16]


def calibrating(blobs: Blobs, side: Side, positions: Sequence[int]) -> set[tuple[str, ...]]:
    """Returns the fingerprints of these inputs in every sample that calibrated the side."""
    if CALIBRATED not in side.export_files:
        return set()
    listed = load_json(blobs.file(side.export_files[CALIBRATED], CALIBRATED).path, CALIBRATED)
    try:
        return {tuple(row[at] for at in positions) for row in listed if len(row) > max(positions, default=0)}
    except (TypeError, LookupError) as error:
        message = f"The export of {side.name} does not say what calibrated it: {CALIBRATED} is damaged."
        raise LabError(Fault.WORKLOAD, "export-mismatch", message) from error


def free_rows(blobs: Blobs, data: Fitted, sides: Sequence[Side]) -> list[int]:
    """Returns the rows that calibrated none of the sides. Of a sequence, that is the longest unbroken run."""
    ports = {port.position: port for port in data.varying}
    taken = {key for side in sides for key in calibrating(blobs, side, list(ports))}
    rows = range(data.dataset.samples)
    if not taken:
        return list(rows)
    is_free = [
        tuple(fingerprint(data.input(port, row)) for port in ports.values()) not in taken for row in rows
    ]
    runs = [list(run) for free, run in itertools.groupby(rows, is_free.__getitem__) if free]
    return max(runs, key=len, default=[]) if data.feeds else [row for run in runs for row in run]


def write(
    dataset: Dataset, index: Path, rows: Sequence[int], fed: Collection[int], out: Path
) -> dict[str, Path]:
    """Writes those rows as a data set. Each keeps its name, or is named by the row that it was."""
    # A state belongs to the frame that it was recorded with, so a later start has none.
    inputs = [one for at, one in dataset.inputs.items() if at not in fed or rows[0] < len(one)]
    for column in (*inputs, *dataset.targets.values()):
        own = rows if len(column) > 1 else [0]
        values = (column[row].astype(column.array.dtype) for row in own)
        arrays.write_npy(out / f"{column.name}.npy", (len(own), *column.shape), column.array.dtype, values)
    names = [dataset.sample_names[row] if dataset.sample_names else f"row {row}" for row in rows]
    (out / INDEX).write_text(
        json.dumps(json.loads(index.read_bytes()) | {"samples": len(rows), "names": names})
    )
    return {path.name: path for path in sorted(out.iterdir())}


def missing(theirs: Dataset, ours: Dataset, *, is_sequence: bool) -> int:
    """Counts their samples that ours lacks with the same inputs and targets."""
    if not (theirs.inputs.keys() <= ours.inputs.keys() and theirs.targets.keys() <= ours.targets.keys()):
        return theirs.samples

    def keys(dataset: Dataset) -> Iterator[tuple[object, ...]]:
        columns = [dataset.inputs[at] for at in theirs.inputs] + [
            dataset.targets[at] for at in theirs.targets
        ]
        for row in range(dataset.samples):
            values = (column[min(row, len(column) - 1)] for column in columns)
            yield is_sequence and row, *map(_content, values)

    return (Counter(keys(theirs)) - Counter(keys(ours))).total()


def _content(values: Values) -> str:
    """Integers may be labels, which have to match exactly."""
    if values.dtype.kind == "f":
        return fingerprint(values)
    return hashlib.sha256(values.astype("<i8").tobytes()).hexdigest()
