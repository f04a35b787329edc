"""Finds the folders that ship beside the code."""

from pathlib import Path
from typing import Literal


def bundled(name: Literal["images", "dashboards", "examples"]) -> Path:
    """The folder inside an installed wheel or, failing that, at the top of the checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent.parent / name
