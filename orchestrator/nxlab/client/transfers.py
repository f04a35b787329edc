"""Sends files that the lab lacks, and fetches a job's."""

import base64
import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nxlab.client.result_folder import RESULT
from nxlab.client.transport import SEND_PATIENCE_S, Progress, Transport, route
from nxlab.errors import Fault, InputError, LabError
from nxlab.limits import KIB, MAX_FILE_BYTES, MAX_FILES, MIB, in_units
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File

if TYPE_CHECKING:
    from nxlab.documents.jobs import Job

# A request costs as much as sending a small file, so many of those share one.
_SMALL_BYTES, _TOGETHER_BYTES, _FEWEST_TOGETHER = 256 * KIB, 8 * MIB, 16


def upload(
    transport: Transport, files: Mapping[str, Path], progress: Progress | None = None
) -> dict[str, str]:
    """Sends the files that the lab lacks, and returns each name's hash."""
    if len(files) > MAX_FILES:
        raise InputError(f"That is {len(files)} files, and the limit is {MAX_FILES}. Give a smaller folder.")
    hashed = {name: _hashed(path) for name, path in files.items()}
    by_hash = {file.sha256: file for file in hashed.values()}
    ask = functools.partial(transport.call, "POST", "/blobs/missing", {"hashes": list(by_hash)})
    missing = [by_hash[sha256] for sha256 in transport.patiently(ask, SEND_PATIENCE_S)["missing"]]
    if len(small := [file for file in missing if file.size <= _SMALL_BYTES]) >= _FEWEST_TOGETHER:
        _send_together(transport, small)
        missing = [file for file in missing if file.size > _SMALL_BYTES]
    for file in missing:
        if progress and file.size > 10 * MIB:
            progress(f"uploading {file.path.name} ({in_units(file.size)})")
        transport.patiently(functools.partial(_put, transport, file), SEND_PATIENCE_S)
    return {name: file.sha256 for name, file in hashed.items()}


def _send_together(transport: Transport, files: Sequence[File]) -> None:
    ends = itertools.accumulate(file.size for file in files)
    for _, group in itertools.groupby(zip(files, ends, strict=True), lambda pair: pair[1] // _TOGETHER_BYTES):
        body = {
            "files": {file.sha256: base64.b64encode(file.path.read_bytes()).decode() for file, _ in group}
        }
        transport.patiently(functools.partial(transport.call, "POST", "/blobs", body), SEND_PATIENCE_S)


def _hashed(path: Path) -> File:
    try:
        if not path.is_file():
            raise InputError(f"{path} is {'not a file' if path.exists() else 'missing'}. Check the path.")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is {in_units(size)}, and the limit for one file is {in_units(MAX_FILE_BYTES)}."
            )
        return File.of(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _put(transport: Transport, file: File) -> None:
    with file.path.open("rb") as stream:
        chunks = iter(lambda: stream.read(MIB), b"")
        with transport.open(
            "PUT", route("blobs", file.sha256), content=chunks, headers={"Content-Length": str(file.size)}
        ):
            pass


def download(transport: Transport, job: "Job", folder: Path) -> list[LabError]:
    """Writes a job's files into a folder of their own. Returns an error for each that the lab found damaged."""
    damaged = []
    for file in transport.call("GET", route("jobs", job["id"], "files"))["files"]:
        if not is_confined(file["path"]):
            raise LabError(
                Fault.LAB, "bad-path", f"The lab offered {file['path']!r}, which leaves its folder."
            )
        try:
            get_file(
                transport, route("jobs", job["id"], "files", *file["path"].split("/")), folder / file["path"]
            )
        except LabError as error:
            if error.code != "damaged-file":
                raise
            damaged.append(error)  # the other files are still worth having
    write_result(job, folder)
    return damaged


def write_result(document: object, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / RESULT).write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def get_file(transport: Transport, path: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:200]}.part")
    try:
        with transport.open("GET", path) as response, partial.open("wb") as out:
            for chunk in response.iter_bytes():
                out.write(chunk)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
