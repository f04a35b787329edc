"""Checks a user's .npz or folder, and writes it in the form that `datasets.Dataset` opens."""

import json
import lzma
import math
import posixpath
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads import arrays, photos
from nxlab.workloads.arrays import Array, Values
from nxlab.workloads.dataset_sources import FOLDER, IMAGE_SUFFIXES, SAMPLE_SUFFIXES, column_of
from nxlab.workloads.datasets import INDEX
from nxlab.workloads.folders import is_stray, suffix

NOTES = "notes.json"  # on how the files were read; each ends a sentence that names the data set

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NAMING = "Call them input_0, input_1, ... and target_0, ..., by position in the model."
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


def unpack(name: str, entry: str, files: Mapping[str, Path], out: Path) -> dict[str, Path]:
    """Writes into the empty folder `out`. `entry` is one of `files`, or FOLDER for them all."""
    unpacker = _Unpacker(name, out)
    if entry == FOLDER:
        unpacker.folder({key: path for key, path in files.items() if suffix(key) in SAMPLE_SUFFIXES})
    elif entry not in files:
        raise InputError(f"{entry} is not among the uploaded files.")
    elif suffix(entry) == ".npy":
        unpacker.stacked("input_0", files[entry], name)
    else:
        unpacker.archive(files[entry])
    return unpacker.finish()


class _Unpacker:
    def __init__(self, name: str, out: Path) -> None:
        self._name, self._out = name, out
        self._counts: dict[str, int] = {}
        self._images: list[str] = []
        self._classes: list[str] = []
        self._names: list[str] = []
        self._notes: list[str] = []
        self._bytes = 0

    def archive(self, path: Path) -> None:
        if read_start(path, 2, self._name) != b"PK":
            raise InputError(f"{self._name} is empty, or is not an .npz. Write it with numpy.savez.")
        member = self._out / "member"
        with self._unzipping():
            archive = zipfile.ZipFile(path)
        with archive:
            for info in archive.infolist():
                if info.is_dir() or any(map(is_stray, info.filename.split("/"))):
                    continue
                key = column_of(info.filename.removesuffix(".npy"))
                if key is None:
                    said = info.filename.removesuffix(".npy")[:80]
                    raise InputError(
                        f"{self._name} has an array called {said!r}. {_NAMING} Leave out any others."
                    )
                self._check_room(info.file_size)
                with member.open("wb") as target:
                    with self._unzipping():
                        source = archive.open(info)
                    while True:
                        with self._unzipping():
                            if not (piece := source.read(limits.MIB)):
                                break
                        target.write(piece)
                self.stacked(key, member, f"{key} in {self._name}")
                member.unlink()

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        """Around reads alone, so that a full disk is not blamed on the file."""
        try:
            yield
        except _ZIP_ERRORS:
            raise InputError(f"{self._name} is cut short or damaged. Save or copy it again.") from None

    def folder(self, files: Mapping[str, Path]) -> None:
        groups: dict[str, list[str]] = defaultdict(list)
        for key in sorted(files, key=_in_order):
            groups[key.partition("/")[0] if "/" in key else ""].append(key)
        loose = groups.pop("", [])
        stacks = {key: column for key in loose if (column := column_of(key.removesuffix(".npy")))}
        columns = {top: column for top in groups if (column := column_of(top))}
        if stacks or columns:
            if others := [*(key for key in loose if key not in stacks), *(groups.keys() - columns)]:
                raise InputError(f"{self._name} also holds {min(others)}. Remove it, or rename it. {_NAMING}")
            for key, column in stacks.items():
                self.stacked(column, files[key], f"{self._name}/{key}")
            self._check_pairs({top: groups[top] for top in columns})
            for top, column in sorted(columns.items(), key=lambda pair: pair[1]):
                self._samples(column, groups[top], files)
            # Whatever wrote the rows may have listed the files in sorted()'s order.
            pairs = zip(self._names, sorted(self._names), strict=True)
            differing = next((pair for pair in pairs if pair[0] != pair[1]), None)
            if differing and any(self._counts[column] > 1 for column in stacks.values()):
                self._notes.append(
                    f"files are paired with the rows of its .npy by number, so {differing[0]} comes before"
                    f" {differing[1]}. If the rows are in sorted()'s order, pad the numbers and save them again."
                )
        elif loose and groups:
            raise InputError(
                f"{self._name} holds both files ({loose[0]}) and folders ({min(groups)}). Keep the samples"
                " in the folder itself, in input_0/ and target_0/, or in one folder for each class."
            )
        elif len(groups) > 1:
            self._refuse_splits(groups)
            self._labelled(groups, files)
        elif files:
            self._samples("input_0", loose or next(iter(groups.values())), files)

    def _refuse_splits(self, groups: Mapping[str, list[str]]) -> None:
        """train/ and val/ would pass for a two-class model's classes. "train" alone may be a class."""
        if _SPLITS.issuperset(top.lower() for top in groups):
            raise InputError(
                f"{self._name} holds {' and '.join(groups)}, which look like parts of a data set and not"
                f" classes. Give one of them, as in {self._name}/{max(groups)}."
            )

    def _labelled(self, groups: Mapping[str, list[str]], files: Mapping[str, Path]) -> None:
        """Folders called by numbers are those classes. Others are numbered in sorted order, as torchvision does."""
        numbered = all(re.fullmatch(r"[0-9]{1,9}", top) for top in groups)
        tops = sorted(groups, key=_in_order) if numbered else sorted(groups)
        self._classes = [] if numbered else tops
        if tops != sorted(tops):
            self._notes.append(
                "each folder's number is its class. torchvision's ImageFolder counts 10 before 2: for a model"
                " that was trained with it, call each folder by the model's own index."
            )
        self._samples("input_0", [key for top in tops for key in groups[top]], files)
        labels = [int(top) if numbered else index for index, top in enumerate(tops) for _ in groups[top]]
        self._write("target_0", (len(labels),), np.dtype("<i8"), iter([np.array(labels, "<i8")]))

    def _check_pairs(self, groups: Mapping[str, list[str]]) -> None:
        """Files are paired in the order of their names, so one that is missing would shift all the rest."""
        stems = {
            top: [posixpath.splitext(key.partition("/")[2])[0] for key in keys]
            for top, keys in groups.items()
        }
        for top, own in stems.items():
            for other, theirs in stems.items():
                if len(theirs) > 1 and own != theirs and len(own) > 1:
                    lone = min(set(own) - set(theirs), key=_in_order, default=None)
                    if lone is not None:
                        raise InputError(
                            f"{self._name} has {top}/{lone} but no {other}/{lone}. Give each sample's files"
                            " the same name."
                        )

    def stacked(self, column: str, path: Path, shown: str) -> None:
        array = _open(path, shown)
        if not array.shape:
            raise InputError(f"{shown} is one number. Its first axis should count the samples.")
        self._write(column, array.shape, array.dtype, _finite(array, shown, stacked=True))

    def _samples(self, column: str, keys: Sequence[str], files: Mapping[str, Path]) -> None:
        shown = [(files[key], f"{self._name}/{key}") for key in keys]
        if len(keys) > len(self._names):
            self._names = list(keys)
        if len({suffix(key) in IMAGE_SUFFIXES for key in keys}) > 1:
            raise InputError(f"{self._name} mixes images and .npy files for {column}. Keep one kind.")
        if suffix(keys[0]) in IMAGE_SUFFIXES:
            self._pictures(column, shown)
            return
        opened = [_open(*one) for one in shown]
        self._check_alike(column, keys, [array.shape for array in opened])
        dtype = np.result_type(*{array.dtype for array in opened})
        chunks = (
            chunk.astype(dtype)
            for array, (_, name) in zip(opened, shown, strict=True)
            for chunk in _finite(array, name, stacked=False)
        )
        self._write(column, (len(keys), *opened[0].shape), dtype, chunks)

    def _pictures(self, column: str, shown: Sequence[tuple[Path, str]]) -> None:
        headers = [photos.header(*one) for one in shown]
        keys = [name.removeprefix(f"{self._name}/") for _, name in shown]
        self._check_alike(column, keys, [one.size for one in headers])
        if turned := next((key for key, one in zip(keys, headers, strict=True) if one.is_turned), None):
            self._notes.append(f"{turned} {photos.TURNED}")
        mode = photos.common_mode(headers)
        first = photos.read(*shown[0], mode)
        self._images.append(column)
        pixels = (photos.read(path, name, mode) for path, name in shown)
        self._write(column, (len(shown), *first.shape), first.dtype, pixels)

    def _check_alike(self, column: str, keys: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> None:
        for sample, (key, shape) in enumerate(zip(keys, shapes, strict=True)):
            if shape != shapes[0]:
                raise InputError(
                    f"In {self._name}, {column} of sample {sample} ({key}) is {arrays.describe(shape)}, but that"
                    f" of {keys[0]} is {arrays.describe(shapes[0])}. Give them all the model's shape:"
                    " nxlab does not resize."
                )

    def _write(
        self, column: str, shape: Sequence[int], dtype: np.dtype[np.generic], chunks: Iterator[Values]
    ) -> None:
        if column in self._counts:
            raise InputError(f"{self._name} has {column} twice. Keep one.")
        if shape[0] > limits.MAX_SAMPLES:
            raise InputError(f"{self._name} has {shape[0]} samples, and the limit is {limits.MAX_SAMPLES}.")
        self._check_room(size := math.prod(shape) * dtype.itemsize)
        self._bytes += size
        self._counts[column] = shape[0]
        arrays.write_npy(self._out / f"{column}.npy", shape, dtype, chunks)

    def _check_room(self, size: int) -> None:
        if self._bytes + size > limits.MAX_DATASET_BYTES:
            limit = limits.in_units(limits.MAX_DATASET_BYTES)
            raise InputError(f"Unpacked, {self._name} is over the limit of {limit}. Use fewer samples.")
        if 2 * size > shutil.disk_usage(self._out).free:
            raise InputError(f"The lab's disk has no room to unpack {self._name}. Run `nxlab gc`.")

    def finish(self) -> dict[str, Path]:
        if not any(column.startswith("input") for column in self._counts):
            raise InputError(f"{self._name} holds no inputs. {_NAMING}")
        longest = max(self._counts, key=lambda column: self._counts[column])
        samples = self._counts[longest]
        for column, count in self._counts.items():
            # One row may be a sequence's first state, which only --feed can tell.
            if count != samples and (count > 1 or column.startswith("target")):
                raise InputError(
                    f"In {self._name}, {longest} has {samples} samples but {column} has {count}."
                    " The first axis of every array counts the samples."
                )
        names = self._names if len(self._names) == samples else []
        index = {"samples": samples, "images": self._images, "classes": self._classes, "names": names}
        (self._out / INDEX).write_text(json.dumps(index))
        if self._notes:
            (self._out / NOTES).write_text(json.dumps(self._notes))
        return {path.name: path for path in sorted(self._out.iterdir())}


def _in_order(key: str) -> list[tuple[str, int]]:
    """frame2 before frame10."""
    parts = re.findall(r"([^0-9]*)([0-9]{0,18})", posixpath.splitext(key)[0])
    return [*((text, int(digits or -1)) for text, digits in parts), (key, 0)]


def _open(path: Path, shown: str) -> Array:
    array = arrays.open_npy(path, shown)
    if array.dtype.kind == "V":
        raise InputError(f"{shown} holds raw bytes, not numbers. Save it as float32.")
    return array


def _finite(array: Array, shown: str, *, stacked: bool) -> Iterator[Values]:
    seen = 0
    for chunk in array.chunks():
        if chunk.dtype.kind == "f" and not (good := np.abs(chunk) <= np.finfo("f4").max).all():
            at = int(good.argmin())
            where = f" in sample {(seen + at) // math.prod(array.shape[1:])}" if stacked else ""
            raise InputError(f"{shown} holds {chunk[at]}{where}. Correct or remove that sample.")
        seen += chunk.size
        yield chunk
