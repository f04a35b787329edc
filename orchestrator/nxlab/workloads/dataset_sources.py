"""Chooses the files to upload for --dataset. Standard library only: it runs in the client."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean
from nxlab.workloads.folders import Disk, suffix
from nxlab.workloads.sources import gather

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
SAMPLE_SUFFIXES = (".npy", *IMAGE_SUFFIXES)
FOLDER = "."  # the entry of a data set that is a folder
ARRAY_NAME = re.compile(r"(input|target)_(0|[1-9][0-9]{0,3})")

_ALIASES = {"input": "input_0", "inputs": "input_0", "target": "target_0", "targets": "target_0"}
_PAPERS = re.compile(r"(readme|licen[cs]e|notice|copying)\b.*|.*\.(md|py|ipynb)", re.IGNORECASE)


def column_of(written: str) -> str | None:
    name = _ALIASES.get(written.lower(), written.lower())
    return name if ARRAY_NAME.fullmatch(name) else None


def gather_dataset(path: Path, say: Callable[[str], None] | None = None) -> tuple[str, dict[str, Path]]:
    """Its entry, and its files by relative POSIX path. `say` is told of files that are left out."""
    if path.is_dir():
        folder = Disk(path)
        found = list(folder.walk(""))
        keys = [key for key in found if suffix(key) in SAMPLE_SUFFIXES]
        if not keys:
            raise InputError(f"{path} holds no .npy file or image. Give the folder that does, or an .npz.")
        if len(keys) > limits.MAX_FILES:
            raise InputError(
                f"{path} holds {len(keys)} files, and the limit is {limits.MAX_FILES}. Save them as one .npz."
            )
        others = [key for key in found if suffix(key) not in SAMPLE_SUFFIXES]
        _refuse_lost_columns(path, keys, others)
        if say and (unread := [key for key in others if not _PAPERS.fullmatch(key.rpartition("/")[2])]):
            more = f" and {len(unread) - 1} more" if unread[1:] else ""
            say(f"{path} has {unread[0]}{more}, which nxlab does not read: only .npy files and images count")
        return FOLDER, {key: folder.path(key) for key in keys}
    if not path.is_file():
        near = os.listdir(path.parent) if os.access(f"{path.parent}/.", os.R_OK) else []
        raise InputError(f"The data set {path} does not exist.{did_you_mean(path.name, near)}")
    if suffix(path.name) == ".py":
        source = gather(path)
        return source.entry, source.files
    if suffix(path.name) not in (".npz", ".npy"):
        raise InputError(
            f"{path} is not a data set. Give an .npz, a folder of .npy files or images, or a Python file"
            " with a dataset()."
        )
    return path.name, {path.name: path}


def _refuse_lost_columns(path: Path, taken: list[str], others: list[str]) -> None:
    """With its targets left out, a model would be scored and gated against the float model alone."""

    def column(key: str) -> str | None:
        return column_of(re.split(r"[/.]", key)[0])

    present = {None, *map(column, taken)}
    if lost := next((key for key in others if column(key) not in present), None):
        raise InputError(
            f"{path} has {lost}, which nxlab cannot read. Save {column(lost)} as one of"
            f" {', '.join(SAMPLE_SUFFIXES)}."
        )
