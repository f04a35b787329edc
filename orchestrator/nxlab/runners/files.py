"""Tells what kind of runner a file is, and finds the capture layer in what was given for it."""

import contextlib
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nxlab.documents.requests import UploadedFile
from nxlab.errors import InputError
from nxlab.limits import GIB
from nxlab.store.blobs import Blobs
from nxlab_agent.contract import RunnerKind

_LAYER = "libVkLayerNeuralStatistics.so"
_ELF = b"\x7fELF"
_ELF_HEADER = struct.Struct("<4s2B10xH14x2Q6x4H2x")
_SEGMENT = struct.Struct("<I4xQ16xQ")
_ET_EXEC, _PT_INTERP = 2, 3
_CURE = "Give Scenario Runner's debug APK, or its plain executable."


def kind_of(path: Path, name: str) -> RunnerKind:
    if _loader(path, name) is not None:
        return RunnerKind.EXECUTABLE
    _check_apk(path, name)
    return RunnerKind.APK


def is_for_android(path: Path, name: str) -> bool:
    """A build's product may be anything, a program for Linux included."""
    with contextlib.suppress(InputError):
        return name.lower().endswith(".apk") or (_loader(path, name) or b"").startswith(b"/system/bin/linker")
    return False


def _loader(path: Path, name: str) -> bytes | None:
    """An ELF executable's dynamic loader, which is empty for a static one. None for any other file."""
    with path.open("rb") as stream:
        head, size = stream.read(_ELF_HEADER.size), path.stat().st_size
        if not head.startswith(_ELF):
            return None
        cut = InputError(f"{name} is cut short or damaged. Copy it again.")
        if len(head) < _ELF_HEADER.size:
            raise cut
        _, bits, order, kind, segments, sections, step, count, section_size, section_count = (
            _ELF_HEADER.unpack(head)
        )
        if (bits, order) != (2, 1):
            raise InputError(f"{name} is not a 64-bit little-endian program. Build it for arm64-v8a.")
        if max(segments + max(step, _SEGMENT.size) * count, sections + section_size * section_count) > size:
            raise cut
        for number in range(count):
            stream.seek(segments + step * number)
            segment, offset, length = _SEGMENT.unpack(stream.read(_SEGMENT.size))
            if segment == _PT_INTERP and offset < size:
                stream.seek(offset)
                return stream.read(min(length, 256))
    return b"" if kind == _ET_EXEC else None


def _check_apk(path: Path, name: str) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("AndroidManifest.xml")
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(
            f"{name} is not an APK (a zip with an AndroidManifest.xml), nor an ELF executable. {_CURE}"
        ) from error


def store_layer(blobs: Blobs, given: UploadedFile) -> str:
    """Takes the library itself, or Arm's release archive. Returns the library's hash."""
    path = blobs.file(given["sha256"], given["name"]).path
    with path.open("rb") as stream:
        if stream.read(len(_ELF)) == _ELF:
            return given["sha256"]
    cure = f"Give {_LAYER}, or the release archive that holds it."
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                wanted = member.isreg() and PurePosixPath(member.name).name == _LAYER and member.size < GIB
                if wanted and (content := archive.extractfile(member)):
                    with blobs.writer() as writer:
                        shutil.copyfileobj(content, writer)
                    return writer.sha256
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(
            f"{given['name']} is neither a shared library nor a whole tar archive. {cure}"
        ) from error
    raise InputError(f"{given['name']} holds no {_LAYER}. {cure}")
