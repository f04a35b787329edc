"""Arm's MLIA, in one long-lived container, as an independent check of a capture."""

import contextlib
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab.bundled import bundled
from nxlab.containers import sandbox
from nxlab.containers.images import Images, Progress
from nxlab.containers.worker import Worker, WorkerLostError
from nxlab.containers.worker_channel import Message
from nxlab.errors import CancelledError, Fault, InputError, LabError

IMAGE = "analysis"
_LIMITS = sandbox.Limits(memory_bytes=4 * 1024**3, pids=256, timeout_s=900)


@dataclass(frozen=True)
class MliaReport:
    total_cycles: float
    document: dict[str, Any]  # mlia-output.json; one entry of `results` for each call of MLIA that was needed
    notes: list[str]


class Mlia:
    """Safe to share between threads, which take turns. The container starts on first use."""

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
        """The id of the container that was started last."""
        return self._worker.container if self._worker else None

    def analyze(self, capture: Path, index: int, vgfs: Sequence[Path], progress: Progress) -> MliaReport:
        """One executed index, summed over all the capture's pipelines.

        Raises LabError: `mlia-unavailable` if MLIA cannot run here, `mlia-refused` if it rejects the capture.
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
