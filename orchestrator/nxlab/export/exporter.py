"""Runs and caches exports, and makes identical requests share one.

In the cache, `<key>/` is a finished export, `<key>.failed-*/` a failure's files and `<key>.draft-*/` an
export in progress. Any of them, and any `<key>.lock`, may be removed once it is old.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock
from docker.errors import NotFound

from nxlab import __version__
from nxlab.containers.images import Image, Images, content_hash
from nxlab.containers.sandbox import Spare
from nxlab.documents.export import ExportReport, ExportToolchain, ExportWarning
from nxlab.documents.lab import BUILD_OUTPUT
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.export import container, packages, workload
from nxlab.export.request import ExportError, ExportRequest, choose_toolchain
from nxlab.export.settings import ExportLimits, ToolchainSettings
from nxlab.store import checksums
from nxlab.userfiles import read_start
from nxlab.workloads.folders import suffix
from nxlab_agent.contract import File, Progress

_EVERY_S = 30.0
_BUILD_STEP = re.compile(r"Step (\d+)/(\d+) : ")
T = TypeVar("T")
_FAILURE = "failure.json"
_POLL_S = 0.2
_RETRIES = 2
_FOLDER = ".nxlab-task"  # beside the model's files, which are never hidden ones


@contextlib.contextmanager
def with_time(progress: Progress, every_s: float = _EVERY_S) -> Iterator[Progress]:
    """Wraps `progress` so that it also says which step a long build or export is at, and for how long."""
    started, done = time.monotonic(), threading.Event()
    stage = step = "Starting"

    def say(line: str) -> None:
        nonlocal stage, step
        if not line.startswith(BUILD_OUTPUT):
            stage = step = line
        elif found := _BUILD_STEP.match(line.removeprefix(BUILD_OUTPUT)):
            step = f"{stage}, step {found[1]} of {found[2]}"
        progress(line)

    def remind() -> None:
        while not done.wait(every_s):
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            progress(f"{step} ({minutes}:{seconds:02} so far)")

    thread = threading.Thread(target=remind, daemon=True)
    thread.start()
    try:
        yield say
    finally:
        done.set()
        thread.join()


@dataclass(frozen=True)
class Exported:
    folder: Path  # a ready workload, inside the cache: copy from it, and change nothing
    key: str
    cached: bool
    report: ExportReport


class Exporter:
    """Exports models through a cache, which threads and processes may share."""

    def __init__(
        self,
        images: Images,
        toolchains: Mapping[str, ToolchainSettings],
        limits: ExportLimits,
        cache: Path,
        folders: Path,
    ) -> None:
        """`folders` keeps the image folders and locks of toolchains with more packages."""
        self._folders = folders
        self._images = images
        self._toolchains = toolchains
        self._limits = limits
        self._cache = cache
        self._spare = Spare()
        self._turns = threading.BoundedSemaphore(limits.at_once)
        self._locking: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def resolve(self, request: ExportRequest) -> str:
        """Chooses the toolchain, without Docker. It raises InputError for a request that cannot work."""
        if request.requirements and not self._limits.allow_requirements:
            raise InputError(
                "This lab does not take --requirements. Ask its admin for `allow_requirements = true` under"
                " [export] in lab.toml, or for a toolchain with these `packages`.",
                "requirements-not-allowed",
            )
        return choose_toolchain(request, self._toolchains)

    def lock_packages(self, toolchain: str, progress: Progress) -> str:
        """Returns the lock of a toolchain's `packages`, resolving them if need be, or "" if it has none."""
        own = self._toolchains.get(toolchain)
        if own is None or own.parent is None:
            return ""
        additions = packages.Additions(own.parent, own.packages)
        with self._locking[toolchain]:
            return packages.lock(additions, toolchain, self._images, self._folders, progress)

    def _locked_image(self, request: ExportRequest, toolchain: str, progress: Progress) -> tuple[str, str]:
        """Returns the name of the image that exports a request, and the locks of the packages that it adds."""
        lock = self.lock_packages(toolchain, progress)
        if not request.requirements:
            return toolchain, lock
        additions = packages.Additions(toolchain, request.requirements, wheels_only=True)
        name = f"{toolchain}-with-{additions.resolving_folder(self._folders).name[:8]}"
        with self._locking[name]:
            return name, lock + packages.lock(additions, name, self._images, self._folders, progress)

    def export(self, request: ExportRequest, progress: Progress, cancel: threading.Event) -> Exported:
        """Exports a model, or finds it in the cache. ExportError means that the toolchain ran and failed."""
        toolchain = self.resolve(request)
        with with_time(progress) as timed, self._keeping():
            return self._export(request, toolchain, timed, cancel)

    def find(self, request: ExportRequest, progress: Progress, cancel: threading.Event) -> Exported | None:
        """Returns the export only if the cache has it."""
        toolchain = self.resolve(request)
        with with_time(progress) as timed, self._keeping():
            image, _ = _aside(lambda say: self._locked_image(request, toolchain, say), timed, cancel)
            return self._cached(self._key(request, image))

    def _export(
        self, request: ExportRequest, toolchain: str, progress: Progress, cancel: threading.Event
    ) -> Exported:
        image, lock = _aside(lambda say: self._locked_image(request, toolchain, say), progress, cancel)
        key = self._key(request, image)
        self._cache.mkdir(parents=True, exist_ok=True)
        if found := self._cached(key):
            return found
        earlier_failures = self._failures(key)
        with self._turn(key, progress, cancel):
            if found := self._cached(key):
                return found
            # Only a failure that this caller waited for is shared: a later request tries again.
            if failures := self._failures(key) - earlier_failures:
                raise _recorded_failure(min(failures))
            return self._make(request, toolchain, image, lock, key, progress, cancel)

    @contextlib.contextmanager
    def _keeping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot keep the export in {self._cache}: {error}. Check its free space and owner."
            raise LabError(Fault.LAB, "export-cache", message) from error

    def run(self, request: ExportRequest, out: Path, progress: Progress, cancel: threading.Event) -> None:
        """Starts the exporter for work other than an export. Nothing is cached."""
        toolchain = self.resolve(request)
        name, _ = _aside(lambda say: self._locked_image(request, toolchain, say), progress, cancel)
        image = _aside(lambda say: self._images.ensure(name, say), progress, cancel)
        self._run(image, toolchain, request, out, progress, cancel)

    def _run(
        self,
        image: Image,
        toolchain: str,
        request: ExportRequest,
        out: Path,
        progress: Progress,
        cancel: threading.Event,
    ) -> container.Made:
        """Every container of a toolchain starts here, so `at_once` bounds them all."""
        if not self._turns.acquire(blocking=False):
            progress("Waiting for a turn to export")
            while not self._turns.acquire(timeout=_POLL_S):
                if cancel.is_set():
                    raise CancelledError
        try:
            client, limits = self._images.client, self._limits
            start = functools.partial(
                container.run,
                client,
                image,
                toolchain,
                request,
                limits,
                out,
                progress,
                cancel,
                self._spare,
                self._cache,
            )
            for _ in range(_RETRIES):
                try:
                    return start()
                except LabError as error:
                    # `docker rm --force` leaves no container to say how it ended.
                    if error.code != container.KILLED and not isinstance(error.__cause__, NotFound):
                        raise
                progress("Its container was killed from outside; trying again")
                shutil.rmtree(out)
                out.mkdir()
            return start()
        finally:
            self._turns.release()

    def close(self) -> None:
        self._spare.close()

    def _key(self, request: ExportRequest, toolchain: str) -> str:
        inputs = [
            {name: file.sha256 for name, file in request.files.items()},
            request.options,
            {role: samples.identity for role, samples in request.samples.items()},
            [self._images.tag(toolchain), content_hash(container.code_folder()), __version__],
        ]
        return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()

    def _cached(self, key: str) -> Exported | None:
        folder = self._cache / key
        with contextlib.suppress(FileNotFoundError):
            os.utime(folder)
        report = workload.read(folder)
        sound = report and not checksums.check(folder, self._cache / f"{key}.{checksums.LIST}")[1]
        return Exported(folder, key, True, report) if report and sound else None

    def _failures(self, key: str) -> set[Path]:
        return set(self._cache.glob(f"{key}.failed-*"))

    @contextlib.contextmanager
    def _turn(self, key: str, progress: Progress, cancel: threading.Event) -> Iterator[None]:
        """Waits for any equal export to end. There is no deadline, since that one's build and export have theirs."""
        lock = filelock.FileLock(self._cache / f"{key}.lock")
        told = False
        while not lock.is_locked:
            if cancel.is_set():
                raise CancelledError
            try:
                lock.acquire(timeout=_POLL_S)
            except filelock.Timeout:
                if not told:
                    progress("Waiting for an equal export")
                    told = True
        try:
            yield
        finally:
            lock.release()

    def _make(
        self,
        request: ExportRequest,
        toolchain: str,
        name: str,
        lock: str,
        key: str,
        progress: Progress,
        cancel: threading.Event,
    ) -> Exported:
        read_start(request.files[request.entry].path, 0, request.entry)
        image = _aside(lambda say: self._images.ensure(name, say), progress, cancel)
        used = ExportToolchain(name=toolchain, tag=image.tag, packages=self._images.packages(name))
        if lock:
            used["added"] = [line for line in lock.splitlines() if not line.startswith("#")]
        for remains in [self._cache / key, *self._cache.glob(f"{key}.draft-*")]:
            shutil.rmtree(remains, ignore_errors=True)
        draft = Path(tempfile.mkdtemp(prefix=f"{key}.draft-", dir=self._cache))
        try:
            progress(f"Exporting {request.entry} with {toolchain}")
            made = self._run(image, toolchain, request, draft, progress, cancel)
            made.warnings += [
                ExportWarning(code="held-back", message=why) for why in packages.held_back(lock)
            ]
            report = workload.write(draft, request, made, used)
            checksums.write(draft, self._cache / f"{key}.{checksums.LIST}")
            return Exported(draft.rename(self._cache / key), key, False, report)
        except ExportError as error:
            failure = {"kind": error.kind, "code": error.code, "message": error.message}
            (draft / _FAILURE).write_text(json.dumps(failure, indent=2))
            error.folder = draft.rename(draft.with_name(draft.name.replace(".draft-", ".failed-")))
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _aside(work: Callable[[Progress], T], progress: Progress, cancel: threading.Event) -> T:
    """Runs work in a thread, so that a cancel returns at once but leaves running a build that others may await."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work(lambda line: None if cancel.is_set() else progress(line)))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([result], _POLL_S).done:
        if cancel.is_set():
            raise CancelledError
    return result.result()


def _recorded_failure(folder: Path) -> ExportError:
    failure = json.loads((folder / _FAILURE).read_bytes())
    return ExportError(Fault(failure["kind"]), failure["code"], failure["message"], folder)


def task_version() -> str:
    """Identifies the exporter's code, for the key of a task's cached result."""
    return f"{__version__} {content_hash(container.code_folder())}"


def run_task(
    exporter: Exporter,
    request: ExportRequest,
    task: Mapping[str, object],
    files: Mapping[str, Path],
    out: Path,
    progress: Progress,
    cancel: threading.Event,
) -> None:
    """Runs a model's dataset() or its float model in its toolchain, through nxlab_export.tasks.

    The .npy files that this leaves in `out` are untrusted.
    """
    with tempfile.NamedTemporaryFile("w") as described:
        json.dump(task, described)
        described.flush()
        more = {
            f"{_FOLDER}/{name}": File.of(path)
            for name, path in {**files, "task.json": Path(described.name)}.items()
        }
        # An ONNX model's example is its first sample, and the ladder of --precision mixed is calibrated.
        if suffix(request.entry) != ".onnx" and task["name"] != "ladder":
            request = dataclasses.replace(request, calibration=None, dataset=None)
        try:
            exporter.run(dataclasses.replace(request, files={**request.files, **more}), out, progress, cancel)
        except ExportError as error:
            # The command that repeats an export would not repeat this.
            raise LabError(error.kind, error.code, error.cause) from error
