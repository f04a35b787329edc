"""This checkout, and the release that some rows measure beside it."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = "0.1.0"
_BASELINE_COMMIT = "a54ea92"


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


def clone_baseline(folder: Path) -> None:
    clone(folder, _BASELINE_COMMIT)


def baseline() -> Version:
    """Installed once, in an environment of its own."""
    root = ROOT / ".venv" / f"nxlab-{BASELINE}"
    if not root.exists():
        clone_baseline(root)
    command = ["make", "--quiet", f"PYTHON={sys.executable}", ".venv/installed"]
    subprocess.run(command, cwd=root, check=True, stdout=sys.stderr)
    return Version(root, root / ".venv/bin/python")
