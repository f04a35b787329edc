"""Runs an untrusted command in a container: no network, no root, no capabilities, and limits.

The root file system is read-only. The command finds its files in /work/in, its working folder, leaves results
in /work/out, and may use /tmp, which is also its home. Files travel as archives, so the engine may be remote.
"""

import contextlib
import io
import logging
import os
import re
import tarfile
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from queue import Empty, Full, Queue
from types import MappingProxyType
from typing import IO, Any

import docker
from docker.types import LogConfig, Mount, Ulimit

from nxlab.containers import engine
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab_agent import archives

IN = "/work/in"
OUT = "/work/out"
USER_ID = 65534
LABEL = "nxlab.sandbox"
_EXPIRES_LABEL = "nxlab.expires"
_GRACE_S = 60
_ABANDONED_AFTER_S = 24 * 3600
_POLL_S = 0.1
_MAX_LINE_BYTES = 8192
_MAX_PRINTED_BYTES = 32 * 1024**2
_TAIL_LINES = 60
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOTHING: Mapping[str, Any] = MappingProxyType({})

Inputs = Mapping[str, Path | bytes]  # by name under /work/in; a Path is a file or a folder
WAIT_S = 900  # the command must end by itself if no work has come by then
_USABLE_S = WAIT_S - 60
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 4 * 1024**3
    pids: int = 1024
    timeout_s: float = 1800
    output_bytes: int = 8 * 1024**3  # of /work/out, and of any one file written


@dataclass(frozen=True)
class Exit:
    exit_code: int | None  # None where it was stopped for time
    out_of_memory: bool
    timed_out: bool
    tail: str  # the last lines printed

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def run(
    client: docker.DockerClient,
    image: str,
    command: Sequence[str],
    *,
    inputs: Inputs | IO[bytes] = _NOTHING,
    out: Path | None = None,
    limits: Limits = Limits(),
    environment: Mapping[str, str] = _NOTHING,
    progress: Callable[[str], None] = lambda line: None,
    cancel: threading.Event | None = None,
    labels: Mapping[str, str] = _NOTHING,
    network: str = "none",
    mounts: Sequence[Mount] = (),
    spare: str | None = None,
) -> Exit:
    """Fills `out` from /work/out whether or not the command passed. `inputs` may be a tar made by `packed`.
    A `spare` is a container that is already running, and waiting for the inputs: it is used in place of a new one.

    Raises CancelledError, or LabError: `docker-failed`, or `bad-archive` if /work/out holds links or too much.
    """
    cancel = cancel or threading.Event()
    with engine.engine_errors(f"running {image}"), contextlib.ExitStack() as stack:
        container = spare or create(
            client,
            image,
            bounded(command, limits),
            limits,
            environment,
            labels=labels,
            network=network,
            mounts=mounts,
        )
        stack.callback(remove, client, container)
        archive = stack.enter_context(packed(inputs)) if isinstance(inputs, Mapping) else inputs
        chunks = client.api.attach(container, stream=True)
        client.api.put_archive(container, "/work", archive)
        if cancel.is_set():
            raise CancelledError
        if not spare:
            client.api.start(container)
        tail: deque[str] = deque(maxlen=_TAIL_LINES)
        timed_out = False
        try:
            for line in _lines(chunks, time.monotonic() + limits.timeout_s, cancel):
                tail.append(line)
                progress(line)
        except TimeoutError:
            timed_out = True
            with contextlib.suppress(docker.errors.APIError):  # it may just have ended
                client.api.kill(container)
        code = client.api.wait(container, timeout=engine.CALL_TIMEOUT_S)["StatusCode"]
        starved = client.api.inspect_container(container)["State"]["OOMKilled"]
        if out is not None:
            with tempfile.TemporaryFile() as returned:
                _download(client, container, returned, limits.output_bytes)
                origin = f"the container of {image}"
                archives.extract(
                    returned, out, origin=origin, fault=Fault.WORKLOAD, max_bytes=limits.output_bytes
                )
        return Exit(None if timed_out else code, starved and code != 0, timed_out, "\n".join(tail))


def bounded(command: Sequence[str], limits: Limits) -> list[str]:
    """Wraps a command so that its container stops itself even if this process is killed."""
    return ["timeout", "--foreground", "--signal=KILL", f"{limits.timeout_s + _GRACE_S:.0f}", *command]


def create(
    client: docker.DockerClient,
    image: str,
    command: Sequence[str],
    limits: Limits,
    environment: Mapping[str, str] = _NOTHING,
    *,
    labels: Mapping[str, str] = _NOTHING,
    network: str = "none",
    mounts: Sequence[Mount] = (),
    serving: bool = False,
) -> str:
    """Creates a confined container but does not start it. A `serving` one has a stdin, and is removed when it ends."""
    _remove_abandoned(client)
    expires = time.time() + limits.timeout_s + _ABANDONED_AFTER_S
    host = client.api.create_host_config(
        network_mode=network,
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        mem_limit=limits.memory_bytes,
        memswap_limit=limits.memory_bytes,
        pids_limit=limits.pids,
        ulimits=[
            Ulimit(name="core", soft=0, hard=0),
            Ulimit(name="fsize", soft=limits.output_bytes, hard=limits.output_bytes),
        ],
        log_config=LogConfig(type="none"),
        mounts=list(mounts),
        auto_remove=serving,
    )
    created = client.api.create_container(
        image,
        list(command),
        entrypoint=[""],
        user=f"{USER_ID}:{USER_ID}",
        working_dir=IN,
        environment={"HOME": "/tmp", "USER": "nobody", "PYTHONUNBUFFERED": "1", **environment},
        volumes=["/work", "/tmp"],
        labels={**labels, LABEL: image, _EXPIRES_LABEL: f"{expires:.0f}"},
        stdin_open=serving,
        host_config=host,
        use_config_proxy=False,  # a proxy's address may hold a password
    )
    return str(created["Id"])


def remove(client: docker.DockerClient, container: str) -> None:
    """Removes a container without raising, so that no earlier error is hidden. A missed one is removed later."""
    with contextlib.suppress(*engine.ENGINE_ERRORS):
        client.api.remove_container(container, v=True, force=True)


@contextlib.contextmanager
def packed(inputs: Inputs, more: Callable[[tarfile.TarFile], None] | None = None) -> Iterator[IO[bytes]]:
    """Yields a tar of /work, following links to files. `more` may add members under `in/`."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            folders = {PurePosixPath("in"), PurePosixPath("out")}
            files = dict(item for name in inputs for item in _expand(name, inputs[name]))
            folders.update(parent for name in files for parent in name.parents[:-1])
            for folder in sorted(folders):
                archive.addfile(owned(str(folder), tarfile.DIRTYPE, 0o755))
            for name, source in files.items():
                _add(archive, str(name), source)
            if more:
                more(archive)
        file.seek(0)
        yield file


def owned(name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    """Makes an archive member that the container's user owns."""
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.mtime = kind, mode, int(time.time())
    member.uid = member.gid = USER_ID
    return member


def _expand(name: str, source: Path | bytes) -> Iterator[tuple[PurePosixPath, Path | bytes]]:
    if not archives.is_confined(name):
        raise InputError(f"The file name {name!r} leaves its folder.")
    if isinstance(source, bytes) or not source.is_dir():
        yield PurePosixPath("in", name), source
        return
    for root, _, names in os.walk(source):
        for path in (Path(root, leaf) for leaf in sorted(names)):
            yield PurePosixPath("in", name, path.relative_to(source).as_posix()), path


def _add(archive: tarfile.TarFile, name: str, source: Path | bytes) -> None:
    member = owned(name, tarfile.REGTYPE, 0o644)
    if isinstance(source, bytes):
        member.size = len(source)
        archive.addfile(member, io.BytesIO(source))
        return
    if not (source.is_file() and os.access(source, os.R_OK)):
        raise InputError(f"{source} is not a file that can be read.")
    with source.open("rb") as content:
        status = os.fstat(content.fileno())
        member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        archive.addfile(member, content)


def printable(line: bytes) -> str:
    """Removes the codes by which a container's output could drive the user's terminal."""
    return _CONTROL.sub("", line.decode(errors="replace"))


def _lines(chunks: Iterable[bytes], deadline: float, cancel: threading.Event) -> Iterator[str]:
    queue: Queue[bytes | None] = Queue(maxsize=64)
    done = threading.Event()

    def put(item: bytes | None) -> None:
        while not done.is_set():
            with contextlib.suppress(Full):
                return queue.put(item, timeout=_POLL_S)
        return None

    def pump() -> None:
        with contextlib.suppress(*engine.ENGINE_ERRORS, OSError):
            for chunk in chunks:
                put(chunk)
        put(None)

    threading.Thread(target=pump, daemon=True).start()
    pending, printed = b"", 0
    try:
        while True:
            if cancel.is_set():
                raise CancelledError
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                chunk = queue.get(timeout=_POLL_S)
            except Empty:
                continue
            if chunk is None:
                break
            if printed <= _MAX_PRINTED_BYTES:
                printed += len(chunk)
                *lines, pending = re.split(rb"\r*\n|\r(?=[^\r\n])", pending + chunk)
                pending = pending[:_MAX_LINE_BYTES]
                yield from (printable(line[:_MAX_LINE_BYTES]) for line in lines)
        if printed > _MAX_PRINTED_BYTES:
            yield f"(Output after the first {_MAX_PRINTED_BYTES >> 20} MiB was dropped.)"
        elif pending:
            yield printable(pending)
    finally:
        done.set()


def _download(client: docker.DockerClient, container: str, file: IO[bytes], max_bytes: int) -> None:
    for chunk in client.api.get_archive(container, f"{OUT}/.")[0]:
        file.write(chunk)
        if file.tell() > max_bytes:
            raise LabError(Fault.WORKLOAD, "bad-archive", f"The command's results exceed {max_bytes} bytes.")
    file.seek(0)


def _remove_abandoned(client: docker.DockerClient) -> None:
    """Removes the containers that ended long ago and were left by a coordinator that was killed."""
    for found in client.api.containers(all=True, filters={"label": LABEL, "status": ["exited", "created"]}):
        expires = found["Labels"].get(_EXPIRES_LABEL, "")
        if expires.isdigit() and int(expires) < time.time():
            remove(client, found["Id"])


@dataclass(frozen=True)
class Recipe:
    """Says how to start a spare container. It holds nothing of any user's."""

    image: str
    command: Sequence[str]
    inputs: Inputs
    limits: Limits
    environment: Mapping[str, str]


@dataclass(frozen=True)
class _Waiting:
    client: docker.DockerClient
    recipe: Recipe
    container: str
    since: float


class Spare:
    """Starts a sandbox before its work is known, so that its imports are done by then.

    Each container is used once. Only one waits at a time, as it holds half a gigabyte.
    """

    def __init__(self) -> None:
        self._waiting: _Waiting | None = None
        self._closed = False
        self._lock = threading.Lock()

    def take(self, recipe: Recipe) -> str | None:
        """Hands over the waiting container if it fits. The caller then uses and removes it."""
        with self._lock:
            waiting = self._waiting
            if waiting is None or waiting.recipe != recipe or time.monotonic() - waiting.since > _USABLE_S:
                return None
            with engine.engine_errors("looking at the spare container"):
                if not waiting.client.api.containers(quiet=True, filters={"id": waiting.container}):
                    return None
            self._waiting = None
            return waiting.container

    def start(self, client: docker.DockerClient, recipe: Recipe) -> None:
        """Starts a container in the background, in place of any that waits."""
        threading.Thread(target=self._start, args=(client, recipe), daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._discard()

    def _start(self, client: docker.DockerClient, recipe: Recipe) -> None:
        limits = replace(recipe.limits, timeout_s=recipe.limits.timeout_s + WAIT_S)
        with self._lock:
            self._discard()
            if self._closed:
                return
            try:
                with (
                    engine.engine_errors("starting a spare container"),
                    packed(recipe.inputs) as archive,
                ):
                    command = bounded(recipe.command, limits)
                    container = create(client, recipe.image, command, limits, recipe.environment)
                    self._waiting = _Waiting(client, recipe, container, time.monotonic())
                    client.api.put_archive(container, "/work", archive)
                    client.api.start(container)
            except LabError as error:
                self._discard()
                _log.warning("The next export starts its own container: %s", error.message)

    def _discard(self) -> None:
        if self._waiting is not None:
            remove(self._waiting.client, self._waiting.container)
            self._waiting = None
