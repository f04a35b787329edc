"""Content-addressed files. A file appears whole or not at all."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nxlab.errors import InputError
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File

_SHA256 = re.compile(r"[0-9a-f]{64}")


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
    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self._scratch = scratch

    def path(self, sha256: str) -> Path:
        if not _SHA256.fullmatch(sha256):
            raise InputError(f"{sha256!r} is not a SHA-256 in lower-case hexadecimal.")
        return self.root / sha256[:2] / sha256

    def has(self, sha256: str) -> bool:
        """Also marks the file as just used, so that gc spares it until its job exists."""
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            return False
        return True

    def file(self, sha256: str, name: str) -> File:
        if not self.has(sha256):
            raise InputError(f"The lab does not have {name}. Submit it again.", "missing-upload")
        path = self.path(sha256)
        return File(path, sha256, path.stat().st_size)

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
            if expected not in (None, writer.sha256):
                raise InputError(
                    "The file changed while it was being sent. Submit it again.", "hash-mismatch"
                )
            target = self.path(writer.sha256)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.chmod(temporary, 0o644)
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def put(self, path: Path) -> str:
        if path.parent.parent == self.root:
            return path.name
        sha256 = File.of(path).sha256
        if not self.has(sha256):
            with path.open("rb") as source, self.writer(sha256) as writer:
                shutil.copyfileobj(source, writer)
        return sha256

    def __iter__(self) -> Iterator[Path]:
        return iter(self.root.glob("??/*"))
