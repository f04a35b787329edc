"""Keeps the lab's registered runners, and tells what kind each is. A name always means the same bytes."""

import contextlib
import mmap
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
from nxlab_agent.contract import Argument, Folder, RunnerKind, Support

# These kinds of runner take a .pte. A user builds the first, and the lab links the second under two fixed names.
EXECUTOR_RUNNER, LINKED = "executor_runner", "linked"
OWN, STAND_IN = "nxlab-executorch", "nxlab-stand-in"

# A virtual device has Arm's emulation layer, and the shell's cache of shaders, in these places.
_EMULATION = "/opt/runner/emulation_layer/deploy"
_EMULATED = (
    ("VK_INSTANCE_LAYERS", "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation"),
    ("VK_LAYER_PATH", f"{_EMULATION}/share/vulkan/explicit_layer.d"),
    ("MESA_SHADER_CACHE_DIR", "/data/misc/gpu-2000"),
    ("MESA_SHADER_CACHE_MAX_SIZE", "256M"),
)
_LAYER = "libVkLayerNeuralStatistics.so"
_ELF = b"\x7fELF"
_ELF_HEADER = struct.Struct("<4s2B10xH14x2Q6x4H2x")
_SEGMENT = struct.Struct("<I4xQ16xQ")
_ET_EXEC, _PT_INTERP = 2, 3
_CURE = "Give Scenario Runner's debug APK or plain executable, or ExecuTorch's executor_runner."


def kind_of(path: Path, name: str) -> str:
    """An executor_runner is known by its flags."""
    if _loader(path, name) is None:
        _check_apk(path, name)
        return RunnerKind.APK
    if not holds(path, "num_executions"):
        return RunnerKind.EXECUTABLE
    if not holds(path, "etdump_path"):
        raise InputError(
            f"{name} writes no ETDump, from which nxlab reads its times. Build it with --etdump."
        )
    return EXECUTOR_RUNNER


def holds(path: Path, text: str) -> bool:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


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
    if layer and kind != RunnerKind.APK:
        raise InputError(
            f"{file} is a plain executable, which cannot load the capture layer on an unrooted phone. "
            "Leave out --layer, or give the APK for NX cycles."
        )
    layer_sha256 = store_layer(blobs, layer) if layer else None
    name = check_name("runner name", name) if name else f"runner-{sha256[:8]}"
    if name in (OWN, STAND_IN):
        raise InputError(f"{name} is the name of one of nxlab's own runners. Choose another --name.")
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
        if first and installable and kind != EXECUTOR_RUNNER:
            set_default(connection, name)


def set_default(connection: Connection, name: str) -> None:
    if (runner := _installable(connection, name)).kind == EXECUTOR_RUNNER:
        raise InputError(
            f"{name} is an executor_runner, and the default is for the backend nx. Other backends take the latest"
            " runner that has their delegate, or the one that --runner names."
        )
    runners.set_default(connection, runner.name)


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
    if (name := name or runners.default(connection)) is None or name in (OWN, STAND_IN):
        return None
    runner = _installable(connection, name)
    return RunnerPin(runner.name, runner.sha256, runner.layer_sha256, runner.kind)


def of_kind(connection: Connection, kind: RunnerKind) -> RunnerPin | None:
    """Chooses the default runner if it is of that kind, or else the latest that is."""
    names = [one.name for one in runners.everything(connection) if one.installable and one.kind == kind]
    default = runners.default(connection)
    return pin(connection, default if default in names else names[-1]) if names else None


def files(
    blobs: Blobs, program: contract.Program, pinned: RunnerPin | None, machine: str | None = None
) -> contract.Runner:
    if pinned is None:
        return contract.Runner(program)
    if pinned.kind == LINKED:
        return _linked(blobs, program, pinned, machine)
    product = blobs.kept(pinned.apk, pinned.name)
    if pinned.kind != RunnerKind.APK:
        return contract.Runner(program, executable=product)
    return contract.Runner(program, product, blobs.kept(pinned.layer, pinned.name) if pinned.layer else None)


def _linked(
    blobs: Blobs, program: contract.Program, pinned: RunnerPin, machine: str | None
) -> contract.Runner:
    """Android has no loader for a Linux program, so the executable is Debian's, which then starts the runner."""
    own = {
        PurePosixPath(path).name: blobs.kept(sha256, pinned.name)
        for path, sha256 in pinned.files.items()
        if path.startswith(f"{machine}/")
    }
    if not own:
        machines = " and ".join(sorted({path.partition("/")[0] for path in pinned.files}))
        message = f"The runner {pinned.name} is for {machines}, and this device is {machine or 'of an unknown kind'}."
        raise InputError(f"{message} Choose another with --device.", "wrong-machine")
    is_emulated = pinned.name == STAND_IN
    libraries: Argument = (Folder.SUPPORT, f":{_EMULATION}/lib" * is_emulated)
    arguments = (("--inhibit-cache",), ("--library-path",), libraries, (Folder.SUPPORT, "/runner"))
    loader = own.pop("loader")
    return contract.Runner(
        program, executable=loader, support=Support(own, arguments, _EMULATED * is_emulated)
    )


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
    return any(one.installable and one.kind != EXECUTOR_RUNNER for one in runners.everything(connection))
