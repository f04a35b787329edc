"""Says where a lab keeps its files, and where the folders that ship with nxlab are."""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nxlab.errors import Fault, InputError, LabError

_MAX_SOCKET_PATH = 100
_CONTENTS = (
    *("lab.toml", "lab.db*", "coordinator.*", "access.log*", "restoring"),
    *("artifacts", "host-device", "image-logs", "toolchains", "virtual"),
)


def keep_private(paths: Iterable[Path]) -> None:
    """Closes files and folders to other users. Links, and what another user owns, are not ours to change."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            if status.st_mode & 0o077 and status.st_uid == os.getuid() and not stat.S_ISLNK(status.st_mode):
                path.chmod(stat.S_IMODE(status.st_mode) & ~0o077)


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(Path(os.environ.get("NXLAB_HOME") or "~/.nxlab").expanduser().resolve())

    @property
    def settings(self) -> Path:
        """Finds lab.toml in any letter case, or as Notepad names it, so that it is never silently ignored."""
        exact = self.root / "lab.toml"
        if exact.exists() or not self.root.is_dir():
            return exact
        found = sorted(
            path for path in self.root.iterdir() if path.name.lower() in ("lab.toml", "lab.toml.txt")
        )
        if len(found) > 1:
            raise InputError(
                f"{self.root} has both {found[0].name} and {found[1].name}. Keep one, as lab.toml."
            )
        return found[0] if found else exact

    @property
    def database(self) -> Path:
        return self.root / "lab.db"

    @property
    def log(self) -> Path:
        return self.root / "coordinator.log"

    @property
    def lock(self) -> Path:
        """The coordinator that owns the socket holds a lock on this file."""
        return self.root / "coordinator.lock"

    @property
    def upgrading(self) -> Path:
        """This file exists while a coordinator migrates the database, so that others keep waiting for it."""
        return self.root / "coordinator.upgrading"

    @property
    def restoring(self) -> Path:
        """This file exists from the start of a restore to its end, and holds the backup's date."""
        return self.root / "restoring"

    def require_whole(self) -> None:
        if self.restoring.exists():
            raise InputError(
                f"A restore into {self.root} has not finished. Run `nxlab restore` again.", "conflict"
            )

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the lab's folder {self.root}: {error.strerror}. Set NXLAB_HOME to a writable folder."
            ) from error

    def make_private(self) -> None:
        """Closes what the lab keeps here. The folder itself may hold other things, so it stays as it is."""
        keep_private(path for pattern in _CONTENTS for path in self.root.glob(pattern))

    def socket(self) -> Path:
        """Returns the private socket's path, in a folder that only this user can enter."""
        path = self.root / "run" / "lab.sock"
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
            name = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]
            # Not TMPDIR, which differs between shells that must find the same lab.
            temporary = "/tmp" if os.path.isdir("/tmp") else tempfile.gettempdir()
            path = Path(temporary, f"nxlab-{os.getuid()}", f"{name}.sock")
        self.create()
        path.parent.mkdir(mode=0o700, exist_ok=True)
        status = path.parent.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise LabError(
                Fault.LAB,
                "unsafe-socket",
                f"{path.parent} must be a folder that only you can open. Remove it.",
            )
        return path

    def settings_digest(self) -> str:
        return hashlib.sha256(self.settings.read_bytes() if self.settings.is_file() else b"").hexdigest()


def require_lab() -> None:
    """Refuses to start a part of the lab where only nxlab-client is installed."""
    if not (Path(__file__).parent / "server").is_dir():
        raise InputError(
            "This is nxlab-client, which has no lab of its own. Set NXLAB_URL and NXLAB_TOKEN to use a team's,"
            " or install nxlab in its place.",
            "client-only",
        )


def bundled(name: Literal["images", "dashboards", "examples"]) -> Path:
    """Finds a folder inside the installed wheel or, failing that, at the top of the checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent.parent / name
