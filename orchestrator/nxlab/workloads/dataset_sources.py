"""Chooses the files to upload for --dataset. Standard library only: it runs in the client."""

import os
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean
from nxlab.workloads.folders import Disk, suffix
from nxlab.workloads.sources import gather

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
SAMPLE_SUFFIXES = (".npy", *IMAGE_SUFFIXES)
FOLDER = "."  # the entry of a data set that is a folder


def gather_dataset(path: Path) -> tuple[str, dict[str, Path]]:
    """Its entry, and its files by relative POSIX path."""
    if path.is_dir():
        folder = Disk(path)
        keys = [key for key in folder.walk("") if suffix(key) in SAMPLE_SUFFIXES]
        if not keys:
            raise InputError(f"{path} holds no .npy file or image. Give the folder that does, or an .npz.")
        if len(keys) > limits.MAX_FILES:
            raise InputError(
                f"{path} holds {len(keys)} files, and the limit is {limits.MAX_FILES}. Save them as one .npz."
            )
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
