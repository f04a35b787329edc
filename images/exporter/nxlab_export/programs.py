"""The converters. The container's time limit is their deadline."""

import subprocess
from pathlib import Path

from nxlab_export.answer import VGF, stage


def run(*command: str | Path) -> str:
    """Returns what the program printed, or raises CalledProcessError with it."""
    done = subprocess.run([str(word) for word in command], capture_output=True)
    print(said := (done.stdout + done.stderr).decode(errors="replace"), end="")
    done.check_returncode()
    return said


def convert_to_vgf(tosa: Path) -> None:
    stage("Converting to VGF")
    run("model-converter", "--emit-debug-info", "--input", tosa, "--output", VGF)
