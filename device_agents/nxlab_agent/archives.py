"""Unpacks archives that come from users, containers and phones."""

import errno
import hashlib
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from nxlab_agent.errors import Fault, LabError

MAX_BYTES = 32 * 1024**3
MAX_FILES = 200_000
_CHUNK_BYTES = 64 * 1024


class DamagedArchiveError(LabError):
    """The stream is cut short or is not a tar archive, as opposed to holding something that is not allowed."""


def is_confined(name: str) -> bool:
    """Says whether a relative path stays inside its folder, on POSIX and on Windows."""
    path = PurePosixPath(name.replace("\\", "/"))
    return not (path.is_absolute() or ".." in path.parts or name[1:2] == ":" or "\0" in name)


def extract(
    stream: IO[bytes], destination: Path, *, origin: str, fault: Fault, max_bytes: int = MAX_BYTES
) -> None:
    """Writes a tar stream's plain files and folders. Links, devices and paths that leave are refused."""

    def refuse(why: str, error_type: type[LabError] = LabError) -> LabError:
        return error_type(fault, "bad-archive", f"The archive from {origin} was refused: {why}.")

    destination.mkdir(parents=True, exist_ok=True)
    total = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for count, member in enumerate(archive, 1):
                total += member.size
                if count > MAX_FILES or total > max_bytes:
                    raise refuse(f"it holds more than {MAX_FILES} files or {max_bytes} bytes")
                if not is_confined(member.name):
                    raise refuse(f"{member.name!r} leaves its folder")
                target = destination / member.name
                if member.isdir():
                    target.mkdir(parents=True, exist_ok=True)
                elif member.isreg() and (content := archive.extractfile(member)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as out:
                        shutil.copyfileobj(content, out)
                else:
                    raise refuse(f"{member.name!r} is not a plain file or folder")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise refuse(f"it is damaged or cut short ({error})", DamagedArchiveError) from error
    except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise refuse("it uses one name for a file and a folder") from error
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise refuse("it holds a name that is too long") from error


def digest_and_size(path: Path | str) -> tuple[str, int]:
    """A run has dozens of small files, for which `hashlib.file_digest` spends more on its buffer than on hashing."""
    digest, size = hashlib.sha256(), 0
    with open(path, "rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
            size += len(chunk)
    return digest.hexdigest(), size


def hash_files(folder: Path) -> dict[str, str]:
    """Gives the SHA-256 of every file under the folder, by relative path."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return {path[len(str(folder)) + 1 :]: digest_and_size(path)[0] for path in paths}
