"""Saves a result in place of the last one in a folder, and touches nothing else there.

A list in the folder holds the hash of each file that was saved. Only a file that still has that hash is nxlab's.
"""

import contextlib
import glob
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nxlab.client.own_files import in_the_way
from nxlab.errors import InputError
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import CAPTURE, DEVICE_LOG, EVIDENCE, OUTPUTS, File

if TYPE_CHECKING:
    from nxlab.spec.options import Subject

RESULT = "result.json"
OF_A_SWEEP = (RESULT, "sweep.csv", "report.html")
_OF_ANY_EXPORT = ("export.log", "model.tosa", "model.vgf")
_OF_A_FAILED_EXPORT = ("failure.json", "graph.txt", "model.mlir", "partition_*.tosa")
_OF_A_PASSED_EXPORT = (
    *("export.json", "scenario.json", "workload.toml", "model.pte", "model.etrecord", "model.etdp"),
    *("input_[0-9]*.npy", "expected/output_[0-9]*.npy", "float/output_[0-9]*.npy", "float/input_[0-9]*.npy"),
)
_OF_AN_EXPORT = (
    *_OF_ANY_EXPORT,
    *_OF_A_FAILED_EXPORT,
    *_OF_A_PASSED_EXPORT,
    "program.json",
    "partition_*.vgf",
)
_OF_A_DEVICE = (
    *(DEVICE_LOG, "mlia-output.json"),
    *(f"{folder}/**/*" for folder in (OUTPUTS, CAPTURE, EVIDENCE, "launches", "quality")),
)
LIST = ".nxlab-files.json"
_GRAPH = "model.vgf"
_RUNNABLE = (_GRAPH, "model.pte", "partition_0.vgf")
_NOT_OURS = (OSError, ValueError, LookupError, TypeError, AttributeError)

Hashes = dict[str, str]  # by name in the folder


def _side_folders(count: int) -> list[str]:
    return ["a/", "b/"] if count == 2 else [""]


def foreseen(subjects: Sequence["Subject"], devices: Iterable[str], *, exporting: bool) -> Iterator[str]:
    """Yields patterns for what a job may save. A subject that the lab already has is taken for a model."""
    from nxlab.client.jobs import needs_export

    yield RESULT
    if exporting:
        yield from _OF_AN_EXPORT
        return
    for side, subject in zip(_side_folders(len(subjects)), subjects, strict=True):
        if "upload" not in subject or needs_export(subject):
            yield from (f"{side}export/{name}" for name in _OF_AN_EXPORT)
            yield f"{side}model.vgf"
        else:
            graphs = (name for name in subject["upload"]["files"] if name.lower().endswith(".vgf"))
            yield from (side + glob.escape(name) for name in graphs)
    yield from _of_devices(devices)


def of_result(job: Any) -> Iterator[str]:
    """Yields patterns for what the job in a result.json saved, apart from the graphs of a workload that came ready."""
    for side, subject in zip(_side_folders(len(job["subjects"])), job["subjects"], strict=True):
        place = "" if job["kind"] == "export" else f"{side}export/"
        names = _OF_A_PASSED_EXPORT if subject["export"] else _OF_A_FAILED_EXPORT
        yield from (place + name for name in (*_OF_ANY_EXPORT, *names))
    attempts = [attempt for run in job["runs"] for attempt in run["attempts"]]
    yield from _of_devices(attempt["device"] for attempt in attempts)
    yield from (f"earlier-attempts/{glob.escape(attempt['id'])}/**/*" for attempt in attempts)


def _of_devices(devices: Iterable[str]) -> Iterator[str]:
    for device in devices:
        for side in ("", *_side_folders(2)):
            yield from (f"{glob.escape(device)}/{side}{name}" for name in _OF_A_DEVICE)


class ResultFolder:
    def __init__(self, folder: Path, sent: Collection[Path] = ()) -> None:
        """`sent` are the files that the job was made from, which its result never removes."""
        self._folder, self._sent = folder, sent

    def require_free(self, patterns: Iterable[str], *, sent_come_back: bool = False) -> None:
        """With `sent_come_back`, the result's copy of an uploaded file equals it, and so replaces nothing."""
        with self._errors(""):
            own, _ = self._own()
            for pattern in patterns:
                for name in _matching(self._folder, pattern):
                    is_back = sent_come_back and (self._folder / name).resolve() in self._sent
                    if name not in own and not is_back and not self._is_empty(name):
                        raise in_the_way(self._folder / name)

    def replace(
        self, fill: Callable[[Path], None], job: str, *, exporting: bool = False, command: str = "fetch"
    ) -> list[Path]:
        """`fill` writes the result into an empty folder. If it fails, or a file is in the way, nothing changes."""
        cure = f" The lab still has the files: `nxlab {command} {job} --out DIR`."
        with self._errors(cure):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".nxlab-", dir=self._folder) as draft:
                fill(Path(draft))
                return self._move_in(Path(draft), cure, exporting=exporting)

    def _move_in(self, draft: Path, cure: str, *, exporting: bool) -> list[Path]:
        new, (own, export) = _hashes(draft, _matching(draft, "**/*")), self._own()
        kept = {name: own[name] for name in own if (self._folder / name).resolve() in self._sent}
        # A run leaves an export alone if that is what it ran.
        is_run = any(own.get(name) in new.values() for name in _RUNNABLE)
        if export and not exporting and (kept.keys() & export or is_run):
            kept |= {name: own[name] for name in export}
        old = own.keys() - kept.keys()
        coming = {name: sha256 for name, sha256 in new.items() if self._is_wanted(name, sha256, old, cure)}
        # result.json goes first and comes last, so that it never stands beside another job's files.
        for name in sorted(old, key=lambda name: name != RESULT):
            self._remove(name)
        files = kept | coming
        exported = files.keys() - {RESULT} if exporting else export & kept.keys()
        (draft / LIST).write_text(json.dumps({"files": files, "export": sorted(exported)}, indent=1) + "\n")
        for name in (LIST, *sorted(coming, key=lambda name: name == RESULT)):
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self._folder / name)
        return [self._folder / name for name in (*sorted(new, key=lambda name: name != RESULT), LIST)]

    def _is_wanted(self, name: str, sha256: str, old: Collection[str], cure: str) -> bool:
        """An equal file that is there already stays its owner's."""
        path = self._folder / name
        for above in Path(name).parents:
            place = self._folder / above
            if os.path.lexists(place) and not place.is_dir() and above.as_posix() not in old:
                raise in_the_way(place, cure)
        if name in old or not os.path.lexists(path) or self._is_empty(name):
            return True
        if path.is_file() and File.of(path).sha256 == sha256:
            return False
        raise in_the_way(path, cure)

    def _is_empty(self, name: str) -> bool:
        path = self._folder / name
        return _is_plain(path) and not path.stat().st_size

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink()
        with contextlib.suppress(OSError):  # the first folder that still holds something
            for above in Path(name).parents[:-1]:
                (self._folder / above).rmdir()

    def _own(self) -> tuple[Hashes, set[str]]:
        """Returns the last result's files that are unchanged, and the names among them that make up an export."""
        with contextlib.suppress(*_NOT_OURS):
            if (self._folder / LIST).exists():
                record = json.loads((self._folder / LIST).read_bytes())
                found = _hashes(self._folder, record["files"])
                own = {name: sha256 for name, sha256 in found.items() if record["files"][name] == sha256}
                return own, own.keys() & record["export"]
            result = json.loads((self._folder / RESULT).read_bytes())
            own = _hashes(self._folder, _unlisted(self._folder, result))
            return own, own.keys() - {RESULT} if result.get("kind") == "export" else set()
        return {}, set()

    @contextlib.contextmanager
    def _errors(self, cure: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write {error.filename or self._folder}: {error.strerror}.{cure}"
            ) from error


def _unlisted(folder: Path, result: Any) -> set[str]:
    """Releases up to 0.2.0 kept no list, so their files are told from what result.json says."""
    if result["schema_version"] != 1:
        return set()
    if "rows" in result:
        jobs = [row["job"] for row in result["rows"] if (folder / row["job"]["id"] / RESULT).is_file()]
        inside = {f"{job['id']}/{name}" for job in jobs for name in _unlisted(folder / job["id"], job)}
        return {*OF_A_SWEEP, *inside}
    # result.json was written last, so a newer file is not of it. Nor is an export's name with no log beside it.
    written_ns = (folder / RESULT).stat().st_mtime_ns
    names = {name for pattern in of_result(result) for name in _matching(folder, pattern)}
    own = {name for name in names if (folder / name).lstat().st_mtime_ns <= written_ns} | {RESULT}
    for place in ("export/", "a/export/", "b/export/", *[""] * (result["kind"] == "export")):
        if f"{place}export.log" not in own:
            own = {name for name in own if name == RESULT or not name.startswith(place)}
    return own | _graphs(folder, result, own)


def _graphs(folder: Path, job: Any, own: set[str]) -> set[str]:
    """A graph that was not exported may be the user's original, unless the folder holds nothing else of theirs."""
    sides, made, ready = _side_folders(len(job["subjects"])), Hashes(), Hashes()
    for side, subject in zip(sides, job["subjects"], strict=True):
        if subject["export"] and f"{side}export/export.log" in own:
            made[side + _GRAPH] = subject["export"]["vgf_sha256"]
        for run in job["runs"]:
            measured = run["comparison"]["a"] if side == "a/" and run["comparison"] else run
            ready |= {side + name: sha256 for name, sha256 in measured["provenance"]["vgfs"].items()}
    is_alone = all(name in own or name in ready or name in made for name in _matching(folder, "**/*"))
    known = made | ready if is_alone else made
    return {name for name, sha256 in _hashes(folder, known).items() if known[name] == sha256}


def _matching(folder: Path, pattern: str) -> Iterator[str]:
    for path in folder.glob(pattern) if is_confined(pattern) else ():
        name = path.relative_to(folder).as_posix()
        if not (path.is_dir() or name.startswith(".nxlab-")):
            yield name


def _hashes(folder: Path, names: Iterable[str]) -> Hashes:
    """A list may have come with a checkout, so a name that leads out of the folder is passed over."""
    root = folder.resolve()
    return {
        name: File.of(root / name).sha256
        for name in names
        if is_confined(name) and _is_plain(root / name) and (root / name).resolve().is_relative_to(root)
    }


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
