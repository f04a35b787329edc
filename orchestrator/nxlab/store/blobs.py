"""Content-addressed files. A file appears whole or not at all, and is checked against its name when it is used."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nxlab.errors import Fault, InputError, LabError
from nxlab.limits import KIB
from nxlab.store import checksums
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File

_log = logging.getLogger(__name__)
_SHA256 = re.compile(r"[0-9a-f]{64}")
# A larger file is read again only when its metadata has changed, or its last check is this old.
_ALWAYS_READ_BYTES = 256 * KIB
_TRUST_S = 86400
_FEW_FILES = 100

_Stamp = tuple[int, int, int]


class BlobWriter:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._digest = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)
        self.size += len(data)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()


class Blobs:
    def __init__(self, root: Path, scratch: Path, aside: Path) -> None:
        self.root = root
        self.aside = aside  # damaged files wait here until they are sent again
        self._scratch = scratch
        self._checked: dict[str, tuple[_Stamp, float]] = {}
        self._removing = threading.Lock()

    def path(self, sha256: str) -> Path:
        return _path(self.root, sha256)

    def has(self, sha256: str) -> bool:
        """Says whether the file is here and sound. Marks it as just used, so that gc spares it until its job exists."""
        path = self.path(sha256)
        with self._removing, contextlib.suppress(FileNotFoundError):
            # In the access time, which leaves the modification time to say whether it was written to.
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return self.is_sound(sha256)

    def is_sound(self, sha256: str, *, reread: bool = False) -> bool:
        """Sets a damaged file aside. A failing disk changes no metadata, so only `reread` is sure to see that."""
        path = self.path(sha256)
        try:
            stamp = _stamp(path)
            trusted, at = self._checked.get(sha256, (None, 0.0))
            if stamp == trusted and time.monotonic() - at < _TRUST_S and not reread:
                return True
            if checksums.matches(path, sha256):
                self._trust(sha256, stamp)
                return True
            if _stamp(path) != stamp:  # it was sent again meanwhile
                return self.is_sound(sha256)
            self._checked.pop(sha256, None)
            self.aside.mkdir(exist_ok=True)
            path.replace(self.aside / sha256)
            _log.error("The stored file %s is damaged, and was moved to %s", sha256, self.aside)
        except FileNotFoundError:
            pass
        return False

    def set_aside(self) -> list[str]:
        """Lists the hashes of the damaged files that have not been sent again."""
        found = (path.name for path in self.aside.glob("*") if _SHA256.fullmatch(path.name))
        return sorted(sha256 for sha256 in found if not self.path(sha256).exists())

    def file(self, sha256: str, name: str, *, reread: bool = False) -> File:
        path = self.path(sha256)
        if self.has(sha256) and (not reread or self.is_sound(sha256, reread=True)):
            with contextlib.suppress(FileNotFoundError):
                return File(path, sha256, path.stat().st_size)
        if (self.aside / sha256).exists():
            raise lost(name, "was damaged on its disk")
        raise InputError(f"The lab does not have {name}. Submit it again.", "missing-upload")

    def kept(self, sha256: str, name: str, *, reread: bool = False) -> File:
        """Returns a file that the lab has undertaken to keep, so that its absence is the lab's fault."""
        try:
            return self.file(sha256, name, reread=reread)
        except InputError:
            raise lost(name, "is gone") from None

    def files(self, manifest: Mapping[str, str]) -> dict[str, File]:
        for name in manifest:
            if not is_confined(name):
                raise InputError(f"{name!r} leaves the workload's folder. Use a path inside it.")
        return {name: self.file(sha256, name) for name, sha256 in manifest.items()}

    @contextmanager
    def writer(self, expected: str | None = None) -> Iterator[BlobWriter]:
        descriptor, temporary = tempfile.mkstemp(dir=self._scratch)
        try:
            with open(descriptor, "wb") as stream:
                writer = BlobWriter(stream)
                yield writer
                stream.flush()
                os.fsync(descriptor)
            _require_hash(expected or writer.sha256, writer.sha256)
            self._admit(Path(temporary), writer.sha256)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def put_all(self, contents: Mapping[str, bytes]) -> None:
        """Stores small files by their hashes."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            drafts = {sha256: Path(folder, str(number)) for number, sha256 in enumerate(contents)}
            for sha256, draft in drafts.items():
                _require_hash(sha256, hashlib.sha256(contents[sha256]).hexdigest())
                draft.touch(0o600)
                draft.write_bytes(contents[sha256])
            _flush(list(drafts.values()))
            for sha256, draft in drafts.items():
                self._admit(draft, sha256)

    def _admit(self, draft: Path, sha256: str) -> None:
        target = self.path(sha256)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.utime(draft, ns=(time.time_ns(),) * 2)
        self._trust(sha256, _stamp(draft))
        with self._removing:
            os.replace(draft, target)
        (self.aside / sha256).unlink(missing_ok=True)

    def put(self, path: Path) -> str:
        if path.parent.parent == self.root:
            return path.name
        sha256 = File.of(path).sha256
        if not self.has(sha256):
            with path.open("rb") as source, self.writer(sha256) as writer:
                shutil.copyfileobj(source, writer)
        return sha256

    def remove(self, path: Path, unused_since: float) -> None:
        """Removes the file, unless a submission has asked for it since."""
        with self._removing:
            if last_used(path) < unused_since:
                path.unlink(missing_ok=True)
                self._checked.pop(path.name, None)

    def __iter__(self) -> Iterator[Path]:
        return (path for path in self.root.glob("??/*") if _SHA256.fullmatch(path.name))

    def _trust(self, sha256: str, stamp: _Stamp) -> None:
        if stamp[0] > _ALWAYS_READ_BYTES:
            self._checked[sha256] = stamp, time.monotonic()


def _require_hash(expected: str, found: str) -> None:
    if expected != found:
        raise InputError("The file changed while it was being sent. Submit it again.", "hash-mismatch")


def _flush(paths: list[Path]) -> None:
    """One flush of the whole disk also waits for others' writes, so it pays only for many files."""
    for path in paths:
        with path.open("rb") as stream:
            if len(paths) > _FEW_FILES and ctypes.CDLL(None).syncfs(stream.fileno()) == 0:
                return
            os.fsync(stream.fileno())


def lost(name: str, how: str) -> LabError:
    message = (
        f"The lab's copy of {name} {how}; the workload is not at fault. Sending the file again mends it: "
        "repeat the `nxlab submit`, `suite add` or `runner add` that brought it. `nxlab verify` checks the rest."
    )
    return LabError(Fault.LAB, checksums.DAMAGED, message)


def last_used(path: Path) -> float:
    """Returns infinity for a file that is gone, so that it is never found to be old."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return float("inf")
    return max(status.st_atime, status.st_mtime)


@functools.lru_cache(maxsize=4096)  # making a Path costs more than checking a small file
def _path(root: Path, sha256: str) -> Path:
    if not _SHA256.fullmatch(sha256):
        raise InputError(f"{sha256!r} is not a SHA-256 in lower-case hexadecimal.")
    return root.joinpath(sha256[:2], sha256)


def _stamp(path: Path) -> _Stamp:
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns
