"""Checks a runner's APK, and finds the capture layer in what was given for it."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nxlab.documents.requests import UploadedFile
from nxlab.errors import InputError
from nxlab.limits import GIB
from nxlab.store.blobs import Blobs

_LAYER = "libVkLayerNeuralStatistics.so"
_ELF = b"\x7fELF"


def check_apk(path: Path, name: str) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("AndroidManifest.xml")
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(
            f"{name} is not an APK: it is no zip with an AndroidManifest.xml. Give Scenario Runner's debug APK."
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
