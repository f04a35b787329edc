"""Unpacks an uploaded data set once, makes subsets of it, and tells its samples apart by their fingerprints."""

import hashlib
import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, LabError
from nxlab.spec.options import Upload
from nxlab.store import jobs, workloads
from nxlab.store.artifacts import Artifacts
from nxlab.store.blobs import Blobs
from nxlab.store.database import Database
from nxlab.store.records import Side
from nxlab.userfiles import load_json
from nxlab.workloads import dataset_files
from nxlab.workloads.arrays import Values
from nxlab.workloads.dataset_sources import CLIPS
from nxlab.workloads.datasets import INDEX, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.scenario import CALIBRATED

_FORM = 4  # raise it when what is cached changes
_MANIFEST = "files.json"

Drop = Callable[[Collection[str]], None]
_lock = threading.Lock()


@dataclass(eq=False)
class _Used:
    """These are the blobs that one submission, or one job's preparation, has had from the cache."""

    blobs: set[str] = field(default_factory=set)
    unpacked: set[str] = field(default_factory=set)  # those that other jobs name before they use them
    uploads: set[str] = field(default_factory=set)  # an .npy may unpack to itself


_used: ContextVar[_Used] = ContextVar("used")
_in_progress: list[_Used] = []


@contextmanager
def dropped_if_refused(database: Database, artifacts: Artifacts) -> Iterator[Drop]:
    """Removes what was taken from the cache, unless others need it. A few photographs unpack to gigabytes.

    A caller that catches its refusal calls what this yields, with any blobs that were unpacked for it earlier.
    """
    token = _used.set(used := _Used())

    def drop(earlier: Collection[str]) -> None:
        used.unpacked.update(earlier)
        _drop(database, artifacts, used)

    with _lock:
        _in_progress.append(used)
    try:
        yield drop
    except LabError:
        drop(())
        raise
    finally:
        _used.reset(token)
        with _lock:
            _in_progress.remove(used)


def _drop(database: Database, artifacts: Artifacts, used: _Used) -> None:
    if not (used.blobs or used.unpacked):
        return
    started = time.time()
    with database.read() as connection:
        # A job that another worker is preparing names what it has made only at the end.
        blobs = used.unpacked if jobs.unprepared(connection) else used.unpacked | used.blobs
        unneeded = {blob for blob in blobs - used.uploads if not workloads.is_file_named(connection, blob)}
    with _lock:
        for blob in unneeded.difference(*(other.blobs for other in _in_progress if other is not used)):
            artifacts.blobs.remove(artifacts.blobs.path(blob), started)


def unpacked(
    artifacts: Artifacts, dataset: Upload, fits: Callable[[Dataset], None] = lambda _: None
) -> dict[str, str]:
    """Unpacks an .npz or a folder into blobs, named as `Dataset.open` takes them. `fits` may refuse its shapes."""
    files = {name: file.path for name, file in artifacts.blobs.files(dataset["files"]).items()}

    def make(out: Path) -> dict[str, Path]:
        name, entry = dataset["name"], dataset["entry"]
        return dataset_files.unpack(name, entry, files, out, fits=fits, room=artifacts.require_room)

    used = _used.get(_Used())
    used.uploads.update(dataset["files"].values())
    manifest = cached(artifacts, ["unpacked", dataset["entry"], dataset["files"]], make)
    used.unpacked.update(manifest.values())
    return manifest


def cached(artifacts: Artifacts, key: object, make: Callable[[Path], dict[str, Path]]) -> dict[str, str]:
    """Stores the files that `make` writes in an empty folder, unless it did so for this key before."""
    manifest = _cached(artifacts, key, make)
    with _lock:
        _used.get(_Used()).blobs.update(manifest.values())
    return manifest


def _cached(artifacts: Artifacts, key: object, make: Callable[[Path], dict[str, Path]]) -> dict[str, str]:
    digest = hashlib.sha256(json.dumps([_FORM, key], sort_keys=True).encode()).hexdigest()
    folder = artifacts.exports / f"dataset-{digest}"  # gc removes it with old exports
    try:
        manifest: dict[str, str] = json.loads((folder / _MANIFEST).read_bytes())
        if all(map(artifacts.blobs.has, manifest.values())):
            os.utime(folder)
            return manifest
    except (FileNotFoundError, ValueError):
        pass
    with artifacts.scratch() as scratch:
        (out := scratch / "out").mkdir()
        made = make(out)
        artifacts.require_room(sum(path.stat().st_size for path in made.values()))
        manifest = {name: artifacts.blobs.put(path) for name, path in made.items()}
        (scratch / _MANIFEST).write_text(json.dumps(manifest))
        folder.mkdir(exist_ok=True)
        (scratch / _MANIFEST).replace(folder / _MANIFEST)
    return manifest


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
    """Returns the rows that calibrated none of the sides. Of each clip, that is the longest unbroken run."""
    ports = {port.position: port for port in data.varying}
    taken = {key for side in sides for key in calibrating(blobs, side, list(ports))}
    rows = range(data.dataset.samples)
    if not taken:
        return list(rows)
    is_free = [
        tuple(fingerprint(data.input(port, row)) for port in ports.values()) not in taken for row in rows
    ]
    if not data.feeds:
        return [row for row in rows if is_free[row]]
    runs = (
        [list(run) for free, run in itertools.groupby(clip, is_free.__getitem__) if free]
        for clip in data.clips
    )
    return [row for own in runs for row in max(own, key=len, default=[])]


def write(
    dataset: Dataset, index: Path, rows: Sequence[int], fed: Collection[int], out: Path
) -> dict[str, Path]:
    """Writes those rows as a data set. Each keeps its name, or is named by the row that it was."""
    # A state belongs to the frame that it was recorded with, so a later start has none.
    inputs = [one for at, one in dataset.inputs.items() if at not in fed or rows[0] < len(one)]
    for column in (*inputs, *dataset.targets.values()):
        column.write(rows, out)
    if len(set(clips := np.searchsorted(dataset.starts, rows, "right").tolist())) > 1:
        np.save(out / CLIPS, np.array(clips, "<i8"))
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
        starts = set(dataset.starts)
        for row in range(dataset.samples):
            values = (column[min(row, len(column) - 1)] for column in columns)
            yield is_sequence and (row, row in starts), *map(_content, values)

    return (Counter(keys(theirs)) - Counter(keys(ours))).total()


def _content(values: Values) -> str:
    """Integers may be labels, which have to match exactly."""
    if values.dtype.kind == "f":
        return fingerprint(values)
    return hashlib.sha256(values.astype("<i8").tobytes()).hexdigest()
