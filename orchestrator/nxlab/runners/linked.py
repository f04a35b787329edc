"""Gives the runners of .pte files that the lab links for itself, and chooses among those that users have built."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.documents.export import CPU_BACKENDS
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.runners import registry
from nxlab.runners.registry import EXECUTOR_RUNNER, LINKED, OWN, STAND_IN
from nxlab.store import runners
from nxlab.store.artifacts import Artifacts, files_under
from nxlab.store.database import Connection
from nxlab.store.records import RunnerPin, Side
from nxlab_agent.contract import Progress

IMAGE = "runner-executorch"

_FOLDERS = {OWN: "/opt/runner", STAND_IN: "/opt/stand-in"}
_DELEGATES = {"gpu": "VulkanBackend", "nx+cpu": "VgfBackend"}
_STAND_IN_NOTE = (
    "Virtual devices run nxlab's stand-in for executor_runner, with ExecuTorch's VGF delegate on lavapipe."
)


@dataclass(frozen=True)
class PteRunners:
    artifacts: Artifacts
    images: Images

    def chosen(self, connection: Connection, side: Side, *, is_virtual: bool) -> Side:
        """Gives a side the registered runner that its backend needs, or none if `supplied` is to link one."""
        pin, is_named = side.runner, bool({"runner", "runner_of"} & side.subject.keys())
        is_for_pte = pin is not None and pin.kind in (EXECUTOR_RUNNER, LINKED)
        if side.backend == "nx":
            if is_for_pte or side.subject.get("runner") in _FOLDERS:
                raise InputError(
                    f"That runner takes a .pte, and {side.name} is for the backend nx. Give --backend."
                )
            return side
        if pin and pin.kind == LINKED and (pin.name == OWN) == (side.backend in CPU_BACKENDS):
            return side
        if side.backend in CPU_BACKENDS:
            if side.subject.get("runner", OWN) != OWN:
                raise InputError(f"--runner has no effect on the backend {side.backend}. Leave it out.")
            return replace(side, runner=None)
        delegate = _DELEGATES[side.backend]
        if pin and is_named:
            if pin.kind != EXECUTOR_RUNNER or not self._holds(pin, delegate):
                raise InputError(
                    f"The runner {pin.name} is not an executor_runner with {delegate}. {_cure(side)}"
                )
            return side
        if side.backend == "nx+cpu" and is_virtual:
            return replace(side, runner=None)
        for record in reversed(runners.everything(connection)):
            found = registry.pin(connection, record.name) if record.kind == EXECUTOR_RUNNER else None
            if found and self._holds(found, delegate):
                return replace(side, runner=found)
        message = f"The backend {side.backend} needs ExecuTorch's executor_runner, built with {delegate}."
        raise InputError(f"{message} {_cure(side)}", "no-runner")

    def supplied(self, sides: Sequence[Side], progress: Progress, cancel: threading.Event) -> list[Side]:
        report = _cancellable(progress, cancel)
        return [self._supplied(side, report) if lacks_runner(side) else side for side in sides]

    def own(self, progress: Progress, cancel: threading.Event) -> RunnerPin:
        return self.linked(OWN, _cancellable(progress, cancel))

    def _supplied(self, side: Side, progress: Progress) -> Side:
        if side.backend in CPU_BACKENDS:
            return replace(side, runner=self.linked(OWN, progress))
        return replace(side, runner=self.linked(STAND_IN, progress), notes=[*side.notes, _STAND_IN_NOTE])

    def linked(self, name: str, progress: Progress) -> RunnerPin:
        """Its files are stored like any others, so they stay for as long as a job names them."""
        blobs, version = self.artifacts.blobs, self.images.tag(IMAGE).rpartition(":")[2]
        listing = self.artifacts.root / "runner-builds" / f"{name}-{version}.json"
        files: dict[str, str] = json.loads(listing.read_bytes()) if listing.exists() else {}
        if not files or not all(map(blobs.has, files.values())):
            image = self.images.ensure(IMAGE, progress)
            with self.artifacts.scratch() as scratch:
                (out := scratch / "out").mkdir()
                command = ["cp", "-r", f"{_FOLDERS[name]}/.", sandbox.OUT]
                if not (ended := sandbox.run(self.images.client, image.id, command, out=out)).ok:
                    raise LabError(Fault.LAB, "docker-failed", f"Cannot read {image.tag}:\n{ended.tail}")
                files = {path: blobs.put(file) for path, file in files_under(out).items()}
                (draft := scratch / "listing").write_text(json.dumps(files, sort_keys=True))
                listing.parent.mkdir(exist_ok=True)
                draft.replace(listing)
        return RunnerPin(name, blobs.put(listing), None, LINKED, files)

    def _holds(self, pin: RunnerPin, delegate: str) -> bool:
        """ExecuTorch's scripts build one delegate or the other, so a lab may have a runner for each."""
        return registry.holds(self.artifacts.blobs.kept(pin.apk, pin.name).path, delegate)


def lacks_runner(side: Side) -> bool:
    return side.backend != "nx" and side.runner is None


def _cancellable(progress: Progress, cancel: threading.Event) -> Progress:
    """An image's build can be stopped only where it reports a line."""

    def report(line: str) -> None:
        if cancel.is_set():
            raise CancelledError
        progress(line)

    return report


def _cure(side: Side) -> str:
    trial = " --virtual 1 tries a stand-in, and" if side.backend == "nx+cpu" else ""
    return f"Build it with --etdump, and register it with `nxlab runner add`.{trial} --backend cpu needs no runner."
