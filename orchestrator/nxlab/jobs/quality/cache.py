"""Unpacks an uploaded data set once, whatever it is used with."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from nxlab.documents.requests import Upload
from nxlab.store.artifacts import Artifacts
from nxlab.workloads import dataset_files

_FORM = 2  # raise it when what is cached changes
_MANIFEST = "files.json"


def unpacked(artifacts: Artifacts, dataset: Upload) -> dict[str, str]:
    """The blobs of an .npz or a folder, by the names that `Dataset.open` takes."""
    # Without the notes: these blobs identify its series of scores, which a new wording must not cut off.
    return {name: blob for name, blob in _unpacked(artifacts, dataset).items() if name != dataset_files.NOTES}


def _unpacked(artifacts: Artifacts, dataset: Upload) -> dict[str, str]:
    files = {name: file.path for name, file in artifacts.blobs.files(dataset["files"]).items()}
    return cached(
        artifacts,
        ["unpacked", dataset["entry"], dataset["files"]],
        lambda out: dataset_files.unpack(dataset["name"], dataset["entry"], files, out),
    )


def cached(artifacts: Artifacts, key: object, make: Callable[[Path], dict[str, Path]]) -> dict[str, str]:
    """Stores the files that `make` writes in an empty folder, unless it did so for this key before."""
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
        manifest = {name: artifacts.blobs.put(path) for name, path in make(out).items()}
        (scratch / _MANIFEST).write_text(json.dumps(manifest))
        folder.mkdir(exist_ok=True)
        (scratch / _MANIFEST).replace(folder / _MANIFEST)
    return manifest
