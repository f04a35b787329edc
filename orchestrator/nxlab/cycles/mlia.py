"""Runs Arm's MLIA in one long-lived container as an independent check, and analyses captures made by hand."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.containers.worker import Worker, WorkerLostError
from nxlab.containers.worker_channel import Message
from nxlab.cycles.capture import decode, with_mlia
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Analysis
from nxlab.documents.requests import AnalyzeRequest
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.home import bundled
from nxlab.store.artifacts import Artifacts
from nxlab_agent.contract import File, Progress

IMAGE = "analysis"
_LIMITS = sandbox.Limits(memory_bytes=4 * 1024**3, pids=256, timeout_s=900)


@dataclass(frozen=True)
class MliaReport:
    total_cycles: float
    document: dict[str, Any]  # mlia-output.json; one entry of `results` for each call of MLIA that was needed
    notes: list[str]


class Mlia:
    """Starts MLIA's container on first use. Threads may share it, and then take turns."""

    def __init__(self, images: Images, *, idle_s: float = 600, enabled: bool = True) -> None:
        if not enabled:
            images.switch_off(IMAGE, "MLIA is switched off in this lab, by `mlia = false` in lab.toml.")
        self._images = images
        self._idle_s = idle_s
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._closes = 0

    @property
    def container(self) -> str | None:
        """Returns the id of the container that was started last."""
        return self._worker.container if self._worker else None

    def analyze(self, capture: Path, index: int, vgfs: Sequence[Path], progress: Progress) -> MliaReport:
        """Analyses one executed index, summed over all the capture's pipelines.

        It raises `mlia-unavailable` if MLIA cannot run here, and `mlia-refused` if MLIA rejects the capture.
        """
        if not capture.is_dir():
            raise _refusal(capture, "it is not a folder")
        # MLIA goes by the suffix.
        names = [f"vgfs/{n}/{vgf.name.removesuffix('.vgf')}.vgf" for n, vgf in enumerate(vgfs)]
        with sandbox.packed({"capture": capture, **dict(zip(names, vgfs, strict=True))}) as archive:
            files = archive.read()
        closes = self._closes
        with self._lock:
            try:
                reply, body = self._call({"index": index, "vgfs": names}, files, progress, closes)
            except WorkerLostError as error:
                raise _refusal(capture, f"MLIA stopped while reading it: {error}") from error
        if "refused" in reply:
            raise _refusal(capture, reply["refused"])
        return MliaReport(float(reply["total_cycles"]), json.loads(body), reply["notes"])

    def build_ahead(self) -> None:
        """Starts building its image, if that is missing, beside whatever the first result is waiting for."""

        def build() -> None:
            with contextlib.suppress(LabError):  # the first analysis tries again, and reports it
                self._images.ensure(IMAGE, lambda line: None)

        threading.Thread(target=build, daemon=True).start()

    def close(self) -> None:
        """Removes the container. Analyses under way raise CancelledError; a later one starts it again."""
        self._closes += 1
        if worker := self._worker:
            worker.close()

    def _call(self, request: dict[str, Any], files: bytes, progress: Progress, closes: int) -> Message:
        # A reused container may have died since the last call, so retry once in a new one.
        worker, fresh = self._worker, False
        while True:
            if worker is None:
                worker, fresh = self._start(progress), True
                self._worker = worker
            try:
                if closes == self._closes:
                    return worker.call(request, files)
            except WorkerLostError as error:
                if closes == self._closes and (fresh or error.timed_out):
                    raise
            if closes != self._closes:
                worker.close()
                raise CancelledError
            worker = None

    def _start(self, progress: Progress) -> Worker:
        try:
            image = self._images.ensure(IMAGE, progress)
            progress("Starting MLIA")
            script = bundled("images") / IMAGE / "analyse.py"
            worker = Worker(
                self._images.client, image.tag, "/opt/env/bin/python", script, _LIMITS, self._idle_s, {}
            )
            worker.call({})
        except (LabError, WorkerLostError) as error:
            if isinstance(error, CancelledError | InputError):
                raise
            message = f"MLIA cannot run here; it needs a Docker engine that runs linux/amd64 images. {error}"
            raise LabError(Fault.LAB, "mlia-unavailable", message) from error
        return worker


def _refusal(capture: Path, reason: str) -> LabError:
    return LabError(Fault.INPUT, "mlia-refused", f"MLIA refused the capture {capture.name}: {reason}")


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
