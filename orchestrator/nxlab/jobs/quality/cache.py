"""Unpacks an uploaded data set once, whatever it is used with."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from nxlab.documents.requests import Upload
from nxlab.store.artifacts import Artifacts
from nxlab.workloads import dataset_files
from nxlab.workloads.datasets import Dataset

_FORM = 3  # raise it when what is cached changes
_MANIFEST = "files.json"


def unpacked(
    artifacts: Artifacts, dataset: Upload, fits: Callable[[Dataset], None] = lambda _: None
) -> dict[str, str]:
    """The blobs of an .npz or a folder, by the names that `Dataset.open` takes. `fits` may refuse its shapes."""
    name, files = (
        dataset["name"],
        {key: one.path for key, one in artifacts.blobs.files(dataset["files"]).items()},
    )
    return cached(
        artifacts,
        _key(dataset),
        lambda out: dataset_files.unpack(
            name, dataset["entry"], files, out, fits=fits, room=artifacts.require_room
        ),
    )


def _key(dataset: Upload) -> object:
    return ["unpacked", dataset["entry"], dataset["files"]]


def _folder(artifacts: Artifacts, key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_FORM, key], sort_keys=True).encode()).hexdigest()
    return artifacts.exports / f"dataset-{digest}"  # gc removes it with old exports


def cached(artifacts: Artifacts, key: object, make: Callable[[Path], dict[str, Path]]) -> dict[str, str]:
    """Stores the files that `make` writes in an empty folder, unless it did so for this key before."""
    folder = _folder(artifacts, key)
    try:
        manifest: dict[str, str] = json.loads((folder / _MANIFEST).read_bytes())
        if all(map(artifacts.blobs.has, manifest.values())):
            os.utime(folder)
            return manifest
    except (FileNotFoundError, ValueError):
        pass
    with artifacts.scratch() as scratch:
        (out := scratch / "out").mkdir()
        manifest = {}
        for name, path in make(out).items():
            artifacts.require_room(path.stat().st_size)
            manifest[name] = artifacts.blobs.put(path)
        (scratch / _MANIFEST).write_text(json.dumps(manifest))
        folder.mkdir(exist_ok=True)
        (scratch / _MANIFEST).replace(folder / _MANIFEST)
    return manifest
