"""Keeps a data set's outputs a launch at a time, so that a later attempt carries on, and then their scores."""

import bisect
import hashlib
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import Looks
from nxlab.errors import InputError
from nxlab.quality.output_values import real_values
from nxlab.runtimes.interface import output_name
from nxlab.store import checksums
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_RECORD = "chunk.json"


@dataclass(frozen=True)
class Chunk:
    folder: Path
    start: int
    count: int
    device: str
    forms: dict[str, tuple[list[int], str]]  # one sample's shape and type, by output position

    def values(self, position: int) -> Path:
        """Returns the file that holds the samples' real values, one after another, with no header."""
        return self.folder / f"output_{position}"

    def last_file(self, port: Port) -> Path:
        """Returns the last frame of an output that is fed, as the runner wrote it."""
        return self.folder / output_name(port, self.count - 1)


class Chunks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder  # laid out as an attempt's is, so `nxlab verify` checks it too
        self.kept: list[Chunk] = []

    @property
    def samples(self) -> int:
        return self.kept[-1].start + self.kept[-1].count if self.kept else 0

    def take_next(self) -> bool:
        """Takes the chunk that follows those already taken, and says whether it was there."""
        folder = self._folder / f"batch-{self.samples}"
        if not folder.is_dir():
            return False
        self.kept.append(Chunk(folder, self.samples, **json.loads((folder / _RECORD).read_bytes())))
        return True

    def add(
        self,
        outputs: Path,
        count: int,
        ports: Sequence[Port],
        fed: Sequence[Port],
        device: str,
        scratch: Path,
    ) -> None:
        """Keeps a launch's outputs as the next chunk. Raises InputError for one that cannot be read."""
        forms = dict(self.kept[0].forms) if self.kept else {}
        draft = Chunk(scratch / "chunk", self.samples, count, device, forms)
        draft.folder.mkdir()
        for port in ports:
            with draft.values(port.position).open("wb") as stream:
                for frame in range(count):
                    values = real_values(port, outputs / output_name(port, frame))
                    form = (list(values.shape), values.dtype.str)
                    if tuple(forms.setdefault(str(port.position), form)) != form:
                        raise InputError(f"{port} has another shape in sample {draft.start + frame}.")
                    stream.write(values.tobytes())
        for port in fed:
            shutil.copyfile(outputs / output_name(port, count - 1), draft.last_file(port))
        (draft.folder / _RECORD).write_text(json.dumps({"count": count, "device": device, "forms": forms}))
        checksums.write(draft.folder, draft.folder / checksums.LIST)
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            draft.folder.rename(target := self._folder / f"batch-{draft.start}")
        except OSError:
            if not target.exists():  # else a worker presumed dead has kept these samples
                raise
        self.take_next()

    def digest(self) -> str:
        """Hashes all the values, however they were split between launches."""
        digest = hashlib.sha256()
        for position in sorted(self.kept[0].forms):
            for chunk in self.kept:
                with chunk.values(int(position)).open("rb") as stream:
                    hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()

    def has(self, position: int) -> bool:
        return str(position) in self.kept[0].forms

    def read(self, position: int, sample: int) -> Values:
        chunk = self.kept[bisect.bisect_right(self.kept, sample, key=lambda one: one.start) - 1]
        shape, dtype = chunk.forms[str(position)]
        count = math.prod(shape)
        offset = (sample - chunk.start) * count * np.dtype(dtype).itemsize
        return np.fromfile(chunk.values(position), dtype, count, offset=offset).reshape(shape)

    def as_arrays(self, headers: Path) -> Iterator[tuple[str, list[Path]]]:
        """Yields each output's name as an .npy of all samples, and the parts that make that file when joined."""
        forms: Mapping[str, tuple[list[int], str]] = self.kept[0].forms
        for position, (shape, dtype) in forms.items():
            header = headers / f"output_{position}.header"
            stacked = [self.samples, *(shape[1:] if shape[:1] == [1] else shape)]
            arrays.write_npy(header, stacked, np.dtype(dtype), ())
            yield f"output_{position}.npy", [header, *(chunk.values(int(position)) for chunk in self.kept)]


FOLDER = "quality"
FILES = "files.json"  # the names that a user fetches, each with the parts that it is joined from
LOOKS = "looks.json"


def seal(attempt: Path) -> None:
    checksums.write(attempt / FOLDER, attempt / FOLDER / checksums.LIST)


def files(attempt: Path, side: str) -> dict[str, list[Path]]:
    path = attempt / FOLDER / side / FILES
    checksums.require(attempt / FOLDER, only=path)
    listed = json.loads(path.read_bytes()) if path.exists() else {}
    return {f"{FOLDER}/{name}": [attempt.parent / part for part in parts] for name, parts in listed.items()}


def chunks(attempt: Path, side: str) -> Chunks | None:
    """Opens the outputs that the attempt scored, and checks that they are sound."""
    parts = [own[-1] for name, own in files(attempt, side).items() if name.endswith(".npy")]
    if not parts:
        return None
    found = Chunks(parts[0].parents[1])
    while found.take_next():
        checksums.require(found.kept[-1].folder)
    return found


def looks(attempt: Path, side: str) -> Looks:
    path = attempt / FOLDER / side / LOOKS
    checksums.require(attempt / FOLDER, only=path)
    found: Looks = json.loads(path.read_bytes()) if path.exists() else {"worst": [], "confusions": []}
    return found
