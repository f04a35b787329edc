"""Where a lab keeps its files. The client and the coordinator both read this."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from nxlab.errors import Fault, InputError, LabError

_MAX_SOCKET_PATH = 100


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(Path(os.environ.get("NXLAB_HOME") or "~/.nxlab").expanduser().resolve())

    @property
    def settings(self) -> Path:
        """In any letter case, or as Notepad names it, rather than silently unread."""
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
        """Held by the coordinator that owns the socket."""
        return self.root / "coordinator.lock"

    @property
    def restoring(self) -> Path:
        """There from the start of a restore to its end. It holds the backup's date."""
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

    def socket(self) -> Path:
        """The private socket, in a folder that only this user can enter."""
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
