"""Work other than an export that needs a model's toolchain: its dataset(), and the float model's outputs."""

import dataclasses
import json
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from nxlab import __version__
from nxlab.containers.image_folders import content_hash
from nxlab.containers.images import Progress
from nxlab.errors import LabError
from nxlab.export import container
from nxlab.export.exporter import Exporter
from nxlab.export.request import ExportError, ExportRequest
from nxlab.workloads.folders import suffix
from nxlab_agent.contract import File

_FOLDER = ".nxlab-task"  # beside the model's files, which are never hidden ones


def version() -> str:
    """For the key of a cached result."""
    return f"{__version__} {content_hash(container.code_folder())}"


def run(
    exporter: Exporter,
    request: ExportRequest,
    task: Mapping[str, object],
    files: Mapping[str, Path],
    out: Path,
    progress: Progress,
    cancel: threading.Event,
) -> None:
    """`task` and `files` are for nxlab_export.tasks, which leaves .npy files in `out`. They are untrusted."""
    with tempfile.NamedTemporaryFile("w") as described:
        json.dump(task, described)
        described.flush()
        more = {
            f"{_FOLDER}/{name}": File.of(path)
            for name, path in {**files, "task.json": Path(described.name)}.items()
        }
        if suffix(request.entry) != ".onnx":  # whose example is its first sample
            request = dataclasses.replace(request, calibration=None, dataset=None)
        try:
            exporter.run(dataclasses.replace(request, files={**request.files, **more}), out, progress, cancel)
        except ExportError as error:
            # The rest is the command that repeats an export, which would not repeat this.
            raise LabError(error.kind, error.code, error.message.partition("\nToolchain: ")[0]) from error
