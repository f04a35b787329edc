"""The artifact folder, which all the workers of a lab share."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nxlab.errors import Fault, InputError, LabError
from nxlab.home import keep_private
from nxlab.limits import MIB
from nxlab.store.blobs import Blobs

_EXCLUSIVE_WAIT_S = 60


class Artifacts:
    def __init__(self, root: Path, min_free_mb: int) -> None:
        self.root = root
        self.jobs = root / "jobs"
        self.exports = root / "exports"
        self.scratch_root = root / "scratch"
        self.epoch_file = root / "epoch"
        self._min_free_bytes = min_free_mb * MIB
        for folder in (self.jobs, self.exports, self.scratch_root):
            folder.mkdir(parents=True, exist_ok=True)
        self.blobs = Blobs(root / "blobs", self.scratch_root, root / "damaged")
        # The root may be a folder of the admin's own, outside the home.
        keep_private([self.jobs, self.exports, self.scratch_root, self.blobs.root, self.blobs.aside])

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary folder on the same file system, so that a rename out of it is atomic."""
        with tempfile.TemporaryDirectory(dir=self.scratch_root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keeps gc and backups apart."""
        try:
            lock = FileLock(self.root / "gc.lock").acquire(_EXCLUSIVE_WAIT_S)
        except Timeout:
            raise InputError(
                "A backup or a gc is running. Try again when it has ended.", "conflict"
            ) from None
        with lock:
            yield

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def has_room(self, size: int = 0) -> bool:
        return self.free_bytes() - size >= self._min_free_bytes

    def require_room(self, size: int = 0) -> None:
        """Refuses new work early, leaving a margin in which work in flight can finish."""
        if not self.has_room(size):
            raise disk_full(
                f"{self.free_bytes() // MIB} MB are free and {(self._min_free_bytes + size) // MIB} MB are needed"
            )


def disk_full(detail: str) -> LabError:
    return LabError(
        Fault.LAB, "lab-disk-full", f"The lab's disk is full: {detail}. Run `nxlab gc`, or free some space."
    )


def files_under(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
