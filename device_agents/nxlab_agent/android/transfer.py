"""Streams files to and from the script. Nothing is held in memory, and nothing half-received is kept."""

import hashlib
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from nxlab_agent import archives
from nxlab_agent.contract import OUTPUTS, Batch, File, Launch
from nxlab_agent.errors import Fault, LabError
from nxlab_agent.transport.adb_wire import Shell

_CHUNK_BYTES = 256 * 1024
_SLOWEST_BYTES_PER_S = 100_000
_MANIFEST = "SHA256SUMS"


def send_apk(shell: Shell, apk: File) -> int:
    """Returns the seconds after which the script gives the install up."""
    allowed_s = _announce(shell, apk.size)
    _send_file(shell, apk)
    return allowed_s


def send_tar(shell: Shell, files: Mapping[str, File], executable: File | None = None) -> None:
    headers = {}
    for name, file in files.items():
        member = tarfile.TarInfo(name)
        member.size, member.mode = file.size, 0o700 if file == executable else 0o600
        headers[name] = member.tobuf(tarfile.GNU_FORMAT)
    end = bytes(2 * tarfile.BLOCKSIZE)
    sizes = (len(headers[name]) + file.size + _padding(file) for name, file in files.items())
    _announce(shell, sum(sizes) + len(end))
    for name, file in files.items():
        shell.write(headers[name])
        _send_file(shell, file)
        shell.write(bytes(_padding(file)))
    shell.write(end)


@contextmanager
def storing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Results could not be written to {destination}: {error}."
        raise LabError(Fault.LAB, "lab-storage", message) from error


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """Gives a folder whose contents move into `destination` only if the block succeeds."""
    with storing(destination):
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".incoming-", dir=destination) as folder:
            yield Path(folder)
            for each in Path(folder).iterdir():
                shutil.rmtree(destination / each.name, ignore_errors=True)
                each.rename(destination / each.name)


def receive(shell: Shell, folder: Path, batch: Batch, device: str, *, expected: bool) -> dict[str, str]:
    """Unpacks the rest of the stream, and returns the phone's hash of every file, sent or not."""
    if expected:
        try:
            archives.extract(cast(IO[bytes], shell), folder, origin=device, fault=Fault.DEVICE)
        except archives.DamagedArchiveError as error:
            raise cut(device, "the archive is damaged") from error
    if (exit_code := shell.finish()) != 0:
        raise cut(device, f"tar exited with {exit_code}")
    if not expected:
        return {}
    manifest = folder / _MANIFEST
    if not manifest.is_file():
        raise cut(device, "the checksums are missing")
    listed = re.findall(r"^([0-9a-f]{64})  \./(.+)$", manifest.read_bytes().decode(errors="replace"), re.M)
    hashes = {name: sha256 for sha256, name in listed}
    manifest.unlink()
    unsent = _unsent(hashes, batch)
    for prefix in unsent:  # the phone may have sent duplicates anyway
        shutil.rmtree(folder / prefix, ignore_errors=True)
    wanted = {name: sha256 for name, sha256 in hashes.items() if not name.startswith(unsent)}
    if wrong := wanted.items() ^ archives.hash_files(folder).items():
        raise cut(device, f"{min(wrong)[0]} does not match its checksum")
    return hashes


def output_hashes(hashes: Mapping[str, str], launch: Launch) -> dict[str, str]:
    prefix = f"{launch.name}/{OUTPUTS}/"
    return {name.removeprefix(prefix): sha256 for name, sha256 in hashes.items() if name.startswith(prefix)}


def cut(device: str, why: str) -> LabError:
    return LabError(Fault.DEVICE, "cut-transfer", f"The results from {device} did not arrive whole: {why}.")


def _unsent(hashes: Mapping[str, str], batch: Batch) -> tuple[str, ...]:
    """Lists the folders of outputs that are not wanted, or equal an earlier kept launch's."""
    kept: list[dict[str, str]] = []
    folders = []
    for launch in batch.launches:
        outputs = output_hashes(hashes, launch)
        if launch.keep_outputs and outputs not in kept:
            kept.append(outputs)
        else:
            folders.append(f"{launch.name}/{OUTPUTS}/")
    return tuple(folders)


def _announce(shell: Shell, size: int) -> int:
    """The script gives up after the time named, so that a dead host cannot keep its lock."""
    allowed_s = 120 + size // _SLOWEST_BYTES_PER_S
    shell.write(f"{size} {allowed_s}\n".encode())
    return allowed_s


def _send_file(shell: Shell, file: File) -> None:
    digest, left = hashlib.sha256(), file.size
    try:
        with file.path.open("rb") as stream:
            while left and (chunk := stream.read(min(left, _CHUNK_BYTES))):
                digest.update(chunk)
                left -= len(chunk)
                # The last chunk is held back, so that the phone never installs or keeps a damaged file.
                if left or digest.hexdigest() == file.sha256:
                    shell.write(chunk)
    except OSError as error:
        raise LabError(Fault.LAB, "lab-storage", f"{file.path} could not be read: {error}.") from error
    if left or digest.hexdigest() != file.sha256:
        raise LabError(Fault.LAB, "lab-storage", f"{file.path} no longer matches its hash. Submit it again.")


def _padding(file: File) -> int:
    return -file.size % tarfile.BLOCKSIZE
