"""This checkout, and the releases that some rows measure beside it."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIRST, LAST = "0.1.0", "0.2.0"
COMMITS = {FIRST: "a54ea92", LAST: "c020e01"}


@dataclass(frozen=True)
class Version:
    root: Path
    python: Path

    @property
    def nxlab(self) -> Path:
        return self.python.with_name("nxlab")


CURRENT = Version(ROOT, Path(sys.executable))


def clone(folder: Path, commit: str) -> None:
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", "--detach", commit], cwd=folder, check=True)


def installed(release: str) -> Version:
    """Installed once, in an environment of its own."""
    root = ROOT / ".venv" / f"nxlab-{release}"
    if not root.exists():
        clone(root, COMMITS[release])
    command = ["make", "--quiet", f"PYTHON={sys.executable}", ".venv/installed"]
    subprocess.run(command, cwd=root, check=True, stdout=sys.stderr)
    return Version(root, root / ".venv/bin/python")
