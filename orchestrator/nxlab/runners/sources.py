"""Copies a checkout into a build's archive, with its executable bits and the links that stay inside it."""

import lzma
import posixpath
import stat
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from nxlab.containers import sandbox
from nxlab.errors import InputError
from nxlab_agent.archives import MAX_BYTES, is_confined

_ROOT = PurePosixPath("in/source")


def add(source: Path, archive: tarfile.TarFile) -> None:
    """`source` is a tar of the checkout."""
    writer = _Writer(archive)
    try:
        with tarfile.open(source) as checkout:
            for member in checkout:
                if member.isdir():
                    writer.folder(member.name)
                elif member.issym():
                    writer.link(member.name, member.linkname)
                elif content := checkout.extractfile(member):
                    size = checkout.getmember(member.linkname).size if member.islnk() else member.size
                    writer.file(member.name, content, size, member.mode, member.mtime)
    except (tarfile.TarError, EOFError, KeyError, zlib.error, lzma.LZMAError) as error:
        raise InputError("The source is not a whole tar file.") from error
    except OSError as error:
        raise InputError(
            f"Cannot read the source {error.filename or ''}: {error.strerror or error}."
        ) from error


class _Writer:
    """Nothing is ever written through a link, since every member's parents must be real folders."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._kinds: dict[PurePosixPath, bytes] = {}
        self._bytes = 0
        self.folder(".")

    def folder(self, name: str) -> None:
        if member := self._member(name, tarfile.DIRTYPE, 0o755):
            self._archive.addfile(member)

    def link(self, name: str, target: str) -> None:
        if not is_confined(posixpath.normpath(posixpath.join(posixpath.dirname(name), target))):
            raise InputError(f"The link {name} points outside the source, to {target}. Copy that in instead.")
        if member := self._member(name, tarfile.SYMTYPE, 0o777):
            member.linkname = target
            self._archive.addfile(member)

    def file(self, name: str, content: IO[bytes], size: int, mode: int, modified: float) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise InputError(f"The source is larger than {MAX_BYTES >> 30} GiB. Leave out its build folders.")
        if member := self._member(name, tarfile.REGTYPE, 0o755 if mode & stat.S_IXUSR else 0o644):
            member.size, member.mtime = size, int(modified)
            self._archive.addfile(member, content)

    def _member(self, name: str, kind: bytes, mode: int) -> tarfile.TarInfo | None:
        """None for a folder that is already there."""
        if not is_confined(name):
            raise InputError(f"The source's file {name!r} leaves its folder.")
        path = PurePosixPath(name)
        if path in self._kinds:
            if kind == self._kinds[path] == tarfile.DIRTYPE:
                return None
            raise InputError(f"The source uses the name {name!r} twice.")
        if path.parts:
            self.folder(str(path.parent))
        self._kinds[path] = kind
        return sandbox.owned(str(_ROOT / path), kind, mode)
