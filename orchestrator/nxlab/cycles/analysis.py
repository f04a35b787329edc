"""`nxlab analyze`: a capture that was made by hand."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from nxlab.cycles.capture import decode, with_mlia
from nxlab.cycles.mlia import Mlia
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Analysis
from nxlab.documents.requests import AnalyzeRequest
from nxlab.errors import Fault, InputError, LabError
from nxlab.store.artifacts import Artifacts
from nxlab_agent.contract import File, Progress


def analyze(artifacts: Artifacts, mlia: Mlia, request: AnalyzeRequest, progress: Progress) -> Analysis:
    vgfs = [artifacts.blobs.file(vgf["sha256"], vgf["name"]).path for vgf in request.get("vgfs", [])]
    with artifacts.scratch() as scratch:
        _lay_out(artifacts.blobs.files(request["files"]), root := scratch / "capture")
        try:
            cycles = decode(root, vgfs=vgfs)
        except LabError as error:
            if error.kind == Fault.LAB and error.code != "cycles-unavailable":
                raise
            raise InputError(error.message.replace(f"{root}/", ""), error.code) from error
        if request.get("mlia", True):
            try:
                report = mlia.analyze(root, cycles["index"], vgfs, progress)
                cycles = with_mlia(cycles, report.document)
                cycles["notes"] += report.notes
            except LabError as error:
                cycles["notes"].append(f"Not confirmed by MLIA: {error.message}")
    return {"schema_version": SCHEMA_VERSION, **cycles}


def _lay_out(files: Mapping[str, File], root: Path) -> None:
    root.mkdir()
    for name, file in files.items():
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file.path, root / name)
            except PermissionError:  # a file system with no hard links
                shutil.copyfile(file.path, root / name)
        except (FileExistsError, NotADirectoryError) as error:
            raise InputError(f"The capture uses {name} twice, or for both a file and a folder.") from error
