"""Unpacks an uploaded data set once, whatever it is used with, and keeps nothing of one that is refused."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from nxlab.errors import LabError
from nxlab.spec.options import Upload
from nxlab.store import jobs, workloads
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab.workloads import dataset_files
from nxlab.workloads.datasets import Dataset

_FORM = 3  # raise it when what is cached changes
_MANIFEST = "files.json"

Drop = Callable[[Collection[str]], None]


@dataclass(eq=False)
class _Used:
    """The blobs that one submission, or one job's preparation, has had from the cache."""

    blobs: set[str] = field(default_factory=set)
    unpacked: set[str] = field(default_factory=set)  # those that other jobs name before they use them
    uploads: set[str] = field(default_factory=set)  # an .npy may unpack to itself


_used: ContextVar[_Used] = ContextVar("used")
_in_progress: list[_Used] = []
_lock = threading.Lock()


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
    """The blobs of an .npz or a folder, by the names that `Dataset.open` takes. `fits` may refuse its shapes."""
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
