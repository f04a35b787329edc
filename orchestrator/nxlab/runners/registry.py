"""Keeps the lab's registered runners, and tells what kind each is. A name always means the same bytes."""

import contextlib
import shutil
import struct
import tarfile
import time
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nxlab.documents.convert import iso
from nxlab.documents.lab import Runner
from nxlab.errors import InputError
from nxlab.limits import GIB
from nxlab.names import check_name
from nxlab.spec.options import UploadedFile
from nxlab.store import runners
from nxlab.store.blobs import Blobs
from nxlab.store.database import Connection, Database
from nxlab.store.records import RunnerPin, RunnerRecord
from nxlab.userfiles import did_you_mean
from nxlab_agent import contract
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
    """Reads an ELF executable's dynamic loader, which is empty for a static one. Any other file gives None."""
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


def add(
    database: Database,
    blobs: Blobs,
    name: str | None,
    product: UploadedFile,
    layer: UploadedFile | None,
    *,
    revision: str | None = None,
    image: str | None = None,
) -> None:
    """The first runner becomes the default. No later one does, until somebody says so."""
    sha256, file = product["sha256"], PurePosixPath(product["name"]).name
    path = blobs.file(sha256, product["name"]).path
    installable = image is None or is_for_android(path, file)
    kind = kind_of(path, product["name"]) if installable else RunnerKind.APK
    if layer and kind == RunnerKind.EXECUTABLE:
        raise InputError(
            f"{file} is a plain executable, which cannot load the capture layer on an unrooted phone. "
            "Leave out --layer, or give the APK for NX cycles."
        )
    layer_sha256 = store_layer(blobs, layer) if layer else None
    name = check_name("runner name", name) if name else f"runner-{sha256[:8]}"
    with database.write() as connection:
        if existing := runners.find(connection, name):
            if (existing.sha256, existing.layer_sha256) != (sha256, layer_sha256):
                message = f"The runner {name!r} exists, with other files. Choose another --name, or remove it first."
                raise InputError(message, "conflict")
            return
        first = not _any_installable(connection)
        runners.insert(
            connection,
            RunnerRecord(name, file, sha256, layer_sha256, installable, revision, image, time.time(), kind),
        )
        if first and installable:
            set_default(connection, name)


def set_default(connection: Connection, name: str) -> None:
    runners.set_default(connection, _installable(connection, name).name)


def remove(connection: Connection, name: str) -> None:
    runners.delete(connection, get(connection, name).name)
    if runners.default(connection) == name:
        if _any_installable(connection):
            raise InputError(
                f"{name} is the default runner. Choose another with `nxlab runner default`.", "conflict"
            )
        runners.set_default(connection, None)


def pin(connection: Connection, name: str | None) -> RunnerPin | None:
    """A job's runner is fixed at submission, so that a change of default never changes a waiting job."""
    if (name := name or runners.default(connection)) is None:
        return None
    runner = _installable(connection, name)
    return RunnerPin(runner.name, runner.sha256, runner.layer_sha256, runner.kind)


def of_kind(connection: Connection, kind: RunnerKind) -> RunnerPin | None:
    """Chooses the default runner if it is of that kind, or else the latest that is."""
    names = [one.name for one in runners.everything(connection) if one.installable and one.kind == kind]
    default = runners.default(connection)
    return pin(connection, default if default in names else names[-1]) if names else None


def files(blobs: Blobs, program: contract.Program, pinned: RunnerPin | None) -> contract.Runner:
    if pinned is None:
        return contract.Runner(program)
    product = blobs.kept(pinned.apk, pinned.name)
    if pinned.kind == RunnerKind.EXECUTABLE:
        return contract.Runner(program, executable=product)
    return contract.Runner(program, product, blobs.kept(pinned.layer, pinned.name) if pinned.layer else None)


def documents(connection: Connection) -> list[Runner]:
    default = runners.default(connection)
    return [
        {
            "name": runner.name,
            "default": runner.name == default,
            "file": runner.file,
            "sha256": runner.sha256,
            "layer_sha256": runner.layer_sha256,
            "installable": runner.installable,
            "kind": runner.kind if runner.installable else None,
            "revision": runner.revision,
            "image": runner.image,
            "created_at": iso(runner.created_at),
        }
        for runner in runners.everything(connection)
    ]


def get(connection: Connection, name: str) -> RunnerRecord:
    if runner := runners.find(connection, name):
        return runner
    hint = did_you_mean(name, [runner.name for runner in runners.everything(connection)])
    raise InputError(f"There is no runner {name!r}.{hint} `nxlab runner list` shows them.", "not-found")


def _installable(connection: Connection, name: str) -> RunnerRecord:
    runner = get(connection, name)
    if not runner.installable:
        raise InputError(
            f"The runner {name} is {runner.file}, which is not an APK or an Android executable, so no phone can run it."
        )
    return runner


def _any_installable(connection: Connection) -> bool:
    return any(runner.installable for runner in runners.everything(connection))
