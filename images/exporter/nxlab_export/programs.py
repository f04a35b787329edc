"""The converters. The container's time limit is their deadline."""

import subprocess
from pathlib import Path

from nxlab_export.answer import VGF, stage


def run(*command: str | Path) -> None:
    """Raises CalledProcessError, with what the program printed."""
    done = subprocess.run([str(word) for word in command], capture_output=True)
    print((done.stdout + done.stderr).decode(errors="replace"), end="")
    done.check_returncode()


def convert_to_vgf(tosa: Path) -> None:
    stage("Converting to VGF")
    run("model-converter", "--emit-debug-info", "--input", tosa, "--output", VGF)
