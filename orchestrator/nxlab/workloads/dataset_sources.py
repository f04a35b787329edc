"""Chooses the files to upload for --dataset. Standard library only: it runs in the client."""

import itertools
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, read_start
from nxlab.workloads import dataset_roles
from nxlab.workloads.folders import Disk, check_sizes, fold, suffix
from nxlab.workloads.secret_files import refuse_credentials
from nxlab.workloads.sources import gather

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
FRAME_SUFFIXES = (".exr", ".dds")
STACK_SUFFIXES = (".npy", ".safetensors")
SAMPLE_SUFFIXES = (*STACK_SUFFIXES, *IMAGE_SUFFIXES, *FRAME_SUFFIXES)
CLIPS = "clip.npy"  # each sample's clip, where there are several
FOLDER = "."  # the entry of a data set that is a folder
ARRAY_NAME = re.compile(r"(input|target)_(0|[1-9][0-9]{0,3})")

# What people call the parts of a data set.
SPLIT_WORDS = frozenset(
    f"{word}{ending}"
    for word in (
        "train",
        "training",
        "val",
        "valid",
        "validation",
        "test",
        "testing",
        "eval",
        "dev",
        "holdout",
    )
    for ending in ("", "set", "data")
)
INPUT_WORDS = frozenset(
    (
        "in",
        "input",
        "inputs",
        "image",
        "images",
        "img",
        "imgs",
        "lr",
        "lq",
        "low",
        "noisy",
        "blur",
        "blurred",
        "x",
    )
)
TARGET_WORDS = frozenset(
    f"{word}{ending}"
    for word in ("gt", "groundtruth", "truth", "label", "target", "mask", "annotation", "segmentation")
    for ending in ("", "s")
)

_UNREAD_SAMPLES = {".heic", ".heif", ".avif", ".jxl", ".jfif", ".jp2", ".gif", ".hdr", ".tga"}
_UNREAD_SAMPLES |= {".ppm", ".pgm", ".pfm", ".dng", ".flo"}
_UNREAD_DATA = {".npz", ".mat", ".pkl", ".pt", ".h5", ".hdf5", ".parquet", ".xlsx", ".xls", ".ods", ".jsonl"}
_LABEL_FILE_WORDS = TARGET_WORDS | SPLIT_WORDS | {"class", "classes", "classnames", "synsets", "categories"}
_MAX_LISTED = 3 * limits.MAX_FILES  # with those that are not samples
_ALIASES = {"input": "input_0", "inputs": "input_0", "target": "target_0", "targets": "target_0"}
_PAPERS = re.compile(r"(readme|licen[cs]e|notice|copying)\b.*|.*\.(md|py|ipynb)", re.IGNORECASE)


def column_of(written: str) -> str | None:
    name = _ALIASES.get(written.lower(), written.lower())
    return name if ARRAY_NAME.fullmatch(name) else None


def words_of(name: str) -> list[str]:
    """Splits TrainSet_01 into train, set and 01."""
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)))


def is_table(key: str) -> bool:
    """Says whether a file is read for labels, or for the classes' names."""
    is_named = _LABEL_FILE_WORDS.intersection(words_of(posixpath.basename(key)))
    return suffix(key) in (".csv", ".tsv") or (suffix(key) == ".txt" and bool(is_named))


def gather_dataset(
    path: Path, say: Callable[[str], None] | None = None, *, is_scored: bool = True
) -> tuple[str, dict[str, Path]]:
    """Returns a data set's entry and its files by relative POSIX path. `say` is told of files that are left out."""
    if path.is_dir():
        folder = Disk(path)
        if (path / dataset_roles.FILE).is_file():
            return FOLDER, _named_parts(path, folder)
        found = list(itertools.islice(folder.walk(""), _MAX_LISTED + 1))
        keys = [key for key in found if suffix(key) in SAMPLE_SUFFIXES]
        if len(keys) > limits.MAX_FILES or len(found) > _MAX_LISTED:
            raise InputError(
                f"{path} holds more than {limits.MAX_FILES} files, which is the limit. Save them as one .npz."
            )
        if not keys:
            raise InputError(f"{path} holds no .npy file or image. Give the folder that does, or an .npz.")
        others = [key for key in found if suffix(key) not in SAMPLE_SUFFIXES]
        others = [key for key in others if not _PAPERS.fullmatch(posixpath.basename(key))]
        # Beside target_N, a table is for something else.
        has_targets = any((column_of(re.split(r"[/.]", key)[0]) or "").startswith("target") for key in keys)
        tables = {key for key in others if is_scored and is_table(key) and not has_targets}
        unread = [key for key in others if key not in tables]
        if is_scored:
            _refuse_lost_evidence(path, folder, keys, unread, has_targets=has_targets)
            keys += sorted(tables)
        if say and unread:
            more = f" and {len(unread) - 1} more" if unread[1:] else ""
            say(f"{path} has {unread[0]}{more}, which nxlab does not read: only .npy files and images count")
        check_sizes(files := {key: folder.path(key) for key in keys}, "data set")
        refuse_credentials({key: file for key, file in files.items() if is_table(key)})
        return FOLDER, files
    if not path.is_file():
        near = os.listdir(path.parent) if os.access(f"{path.parent}/.", os.R_OK) else []
        raise InputError(f"The data set {path} does not exist.{did_you_mean(path.name, near)}")
    if suffix(path.name) == ".py":
        source = gather(path)
        return source.entry, source.files
    if suffix(path.name) not in (".npz", *STACK_SUFFIXES):
        raise InputError(
            f"{path} is not a data set. Give an .npz or .safetensors, a folder of arrays or images, or a Python file"
            " with a dataset()."
        )
    check_sizes({path.name: path})
    return path.name, {path.name: path}


def _named_parts(path: Path, folder: Disk) -> dict[str, Path]:
    """A capture holds more than any one model needs, so only what its dataset.toml names is taken."""
    shown = str(path / dataset_roles.FILE)
    roles = dataset_roles.read(path / dataset_roles.FILE, shown)
    found = [key for key in folder.walk("") if not _PAPERS.fullmatch(posixpath.basename(key))]
    named = dataset_roles.files_of(roles, found, shown)
    keys = [key for own in named.values() for key in own] or [
        key for key in found if suffix(key) == ".safetensors"
    ]
    keys += [CLIPS] if named and CLIPS in found else []
    if unread := [key for key in keys if suffix(key) not in SAMPLE_SUFFIXES]:
        raise InputError(
            f"{path} has {unread[0]}, which nxlab cannot read. Save it as .exr or .npy, or remove it."
        )
    if len(keys) > limits.MAX_FILES:
        raise InputError(
            f"{shown} names more than {limits.MAX_FILES} files, which is the limit. Use fewer clips."
        )
    check_sizes(files := {key: folder.path(key) for key in (*keys, dataset_roles.FILE)}, "data set")
    return files


def _refuse_lost_evidence(
    path: Path, folder: Disk, taken: list[str], unread: list[str], *, has_targets: bool
) -> None:
    """With some samples or all targets left out, a model would pass on less than its user gave."""
    stems = {posixpath.splitext(posixpath.basename(key))[0] for key in taken}
    for key in unread:
        column = column_of(re.split(r"[/.]", key)[0])
        if column or suffix(key) in _UNREAD_SAMPLES:
            raise InputError(
                f"{path} has {key}, which nxlab cannot read. Save {column or 'it'} as one of"
                f" {', '.join(SAMPLE_SUFFIXES)}, or remove it."
            )
        stem = posixpath.splitext(posixpath.basename(key))[0]
        words = TARGET_WORDS if has_targets else _LABEL_FILE_WORDS - SPLIT_WORDS
        if words.intersection(words_of(key)) or (
            not has_targets
            and (stem in stems or suffix(key) in _UNREAD_DATA or _lists_samples(folder.path(key)))
        ):
            raise InputError(
                f"{path} has {key}, which looks like labels or targets, and would not be read. Save classes as"
                " labels.csv, with the columns file and label, and other targets in target_0. If it is neither,"
                " move it out of the folder."
            )


def _lists_samples(path: Path) -> bool:
    if suffix(path.name) not in (".txt", ".json", ".xml", ".yaml", ".yml", ".lst"):
        return False
    start = read_start(path, 64 * limits.KIB).lower()
    return sum(start.count(ending.encode()) for ending in SAMPLE_SUFFIXES) > 1
