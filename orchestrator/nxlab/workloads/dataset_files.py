"""Checks a user's .npz, .safetensors or folder, and writes it in the form that `datasets.Dataset` opens."""

import json
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads import arrays, dataset_clips, dataset_layouts, dataset_roles, images
from nxlab.workloads.arrays import Array, Values
from nxlab.workloads.dataset_clips import CLIP
from nxlab.workloads.dataset_layouts import NAMING
from nxlab.workloads.dataset_sources import CLIPS, FOLDER, FRAME_SUFFIXES, IMAGE_SUFFIXES, column_of
from nxlab.workloads.datasets import INDEX, BlankColumn, Dataset
from nxlab.workloads.folders import is_stray, suffix
from nxlab.workloads.render_frames import Frame, open_frame
from nxlab.workloads.tensor_files import Tensor, only_tensor

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)
_ROOM_CHECK_BYTES = 16 * limits.MIB

Source = Array | Tensor | Frame
Room = Callable[[int], None]  # raises unless that many more bytes may be written


def unpack(
    name: str,
    entry: str,
    files: Mapping[str, Path],
    out: Path,
    *,
    fits: Callable[[Dataset], None] = lambda _: None,
    room: Room = lambda _: None,
) -> dict[str, Path]:
    """Writes into the empty folder `out`. `entry` is one of `files`, or FOLDER for them all.

    All that the headers tell is checked first, also by `fits`, which is given a data set of blanks.
    """
    unpacker = _Unpacker(name, out)
    if entry == FOLDER:
        unpacker.folder(files)
    elif entry not in files:
        raise InputError(f"{entry} is not among the uploaded files.")
    elif suffix(entry) == ".npy":
        unpacker.stacked("input_0", arrays.open_npy(files[entry], name), name)
    elif suffix(entry) == ".safetensors":
        unpacker.clips(dataset_clips.stacked({name: files[entry]}, {}))
    else:
        unpacker.archive(files[entry])
    fits(outline := unpacker.outline())
    return unpacker.write(outline, room)


class _Unpacker:
    def __init__(self, name: str, out: Path) -> None:
        self._name, self._out = name, out
        self._columns: dict[str, tuple[BlankColumn, Iterable[Values]]] = {}  # each with its values, unread
        self._classes: list[str] = []
        self._names: list[str] = []
        self._clips: tuple[Iterable[Values], str] | None = None  # each frame's number, and where that stands
        self._bytes = 0

    def archive(self, path: Path) -> None:
        if read_start(path, 2, self._name) != b"PK":
            raise InputError(f"{self._name} is empty, or is not an .npz. Write it with numpy.savez.")
        with self._unzipping():
            archive = zipfile.ZipFile(path)
        with archive:
            for info in archive.infolist():
                if info.is_dir() or any(map(is_stray, info.filename.split("/"))):
                    continue
                key = CLIP if info.filename == CLIPS else column_of(info.filename.removesuffix(".npy"))
                if key is None:
                    said = info.filename.removesuffix(".npy")[:80]
                    raise InputError(
                        f"{self._name} has an array called {said!r}. {NAMING} Leave out any others."
                    )
                self._check_size(info.file_size)
                with self._unzipping(), archive.open(info) as source:
                    start = source.read(arrays.HEADER_BYTES)
                shown = f"{key} in {self._name}"
                array = arrays.from_header(start, info.file_size, self._out / "member", shown)
                self.stacked(key, array, shown, self._unzipped(path, info, array, shown))

    def _unzipped(self, path: Path, info: zipfile.ZipInfo, array: Array, shown: str) -> Iterator[Values]:
        with zipfile.ZipFile(path) as archive, archive.open(info) as source, array.path.open("wb") as target:
            while True:
                with self._unzipping():
                    if not (piece := source.read(limits.MIB)):
                        break
                target.write(piece)
        yield from _finite(arrays.open_npy(array.path, shown), shown, stacked=True)
        array.path.unlink()

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        """Put this around reads alone, so that a full disk is not blamed on the file."""
        try:
            yield
        except _ZIP_ERRORS:
            raise InputError(f"{self._name} is cut short or damaged. Save or copy it again.") from None

    def folder(self, files: Mapping[str, Path]) -> None:
        roles = dataset_clips.roles_in(self._name, files)
        files = {key: path for key, path in files.items() if key != dataset_roles.FILE}
        if CLIPS in files and (roles or any(column_of(re.split("[/.]", key)[0]) for key in files)):
            self.stacked(CLIP, arrays.open_npy(files.pop(CLIPS), shown := f"{self._name}/{CLIPS}"), shown)
        own_keys = dataset_clips.by_column(self._name, list(files), roles)
        if dataset_clips.are_stacked(list(own_keys)):
            self.clips(dataset_clips.stacked(files, roles, f"{self._name}/"))
            return
        files = {key: files[own] for key, own in own_keys.items()}
        layout = dataset_layouts.of(self._name, files)
        for column, key in layout.stacks:
            source = _opened(files[key], shown := f"{self._name}/{key}")
            self.stacked(column, source, shown)
        rows = [key for column, key in layout.stacks if len(self._columns[column][0]) > 1]
        for column, keys in layout.samples:
            self._samples(column, [own_keys[key] for key in keys], [files[key] for key in keys])
        if self._clips is None and self._names[1:] and layout.labels is None:
            self._clips = [dataset_clips.of_folders(self._names)], self._name
        if layout.labels is not None:
            self._add("target_0", (len(layout.labels),), np.dtype("<i8"), [np.array(layout.labels, "<i8")])
        self._classes = layout.classes
        pairs = zip(self._names, sorted(self._names), strict=True)
        if rows and (differing := next((pair for pair in pairs if pair[0] != pair[1]), None)):
            raise InputError(
                f"In {self._name}, {differing[0]} comes before {differing[1]} by number but after it in sorted()'s"
                f" order, and the rows of {rows[0]} could follow either. Pad the numbers, as in 002, and save the"
                " rows in that order."
            )

    def stacked(self, column: str, array: Source, shown: str, chunks: Iterable[Values] | None = None) -> None:
        if not _numeric(array, shown).shape:
            raise InputError(f"{shown} is one number. Its first axis should count the samples.")
        chunks = chunks or _finite(array, shown, stacked=True)
        if column == CLIP:
            self._clips = chunks, shown
        else:
            self._add(column, array.shape, array.dtype, chunks)

    def clips(self, found: dataset_clips.Stacked) -> None:
        self._names, self._clips = found.names, ([np.array(found.clips)], self._name)
        for column, tensors in found.columns.items():
            self._check_alike(column, [one.file for one in tensors], [one.shape[1:] for one in tensors])
            frames = sum(one.shape[0] for one in tensors)
            self._join(
                column, (frames, *tensors[0].shape[1:]), tensors, list(map(str, tensors)), stacked=True
            )

    def _samples(self, column: str, keys: Sequence[str], paths: Sequence[Path]) -> None:
        shown = [(path, f"{self._name}/{key}") for key, path in zip(keys, paths, strict=True)]
        if len(keys) > len(self._names):
            self._names = list(keys)
        kinds = {(suffix(key) in IMAGE_SUFFIXES, suffix(key) in FRAME_SUFFIXES): suffix(key) for key in keys}
        if len(kinds) > 1:
            raise InputError(
                f"{self._name} mixes {' and '.join(kinds.values())} files for {column}. Keep one kind."
            )
        if suffix(keys[0]) in IMAGE_SUFFIXES:
            self._pictures(column, keys, shown)
            return
        opened = [_numeric(_opened(path, name), name) for path, name in shown]
        self._check_alike(column, keys, [array.shape for array in opened])
        self._join(column, (len(keys), *opened[0].shape), opened, [name for _, name in shown], stacked=False)

    def _join(
        self,
        column: str,
        shape: tuple[int, ...],
        parts: Sequence[Source],
        names: Sequence[str],
        *,
        stacked: bool,
    ) -> None:
        dtype = np.result_type(*{part.dtype for part in parts})
        chunks = (
            chunk.astype(dtype, copy=False)
            for part, name in zip(parts, names, strict=True)
            for chunk in _finite(part, name, stacked=stacked)
        )
        self._add(column, shape, dtype, chunks, is_image=isinstance(parts[0], Frame))

    def _pictures(self, column: str, keys: Sequence[str], shown: Sequence[tuple[Path, str]]) -> None:
        headers = [images.photo_header(*one) for one in shown]
        self._check_alike(column, keys, [one.size for one in headers])
        mode = images.common_mode(headers)
        shape = (*headers[0].size, len(mode) if mode.startswith("RGB") else 1)

        def pixels() -> Iterator[Values]:
            for path, name in shown:
                if (
                    values := images.read_photo(path, name, mode)
                ).shape != shape:  # its EXIF follows its pixels
                    raise InputError(f"{name} is stored on its side. Save it upright.")
                yield values

        dtype = np.dtype("<u2" if mode == "I;16" else "u1")
        self._add(column, (len(shown), *shape), dtype, pixels(), is_image=True)

    def _check_alike(self, column: str, keys: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> None:
        for sample, (key, shape) in enumerate(zip(keys, shapes, strict=True)):
            if shape != shapes[0]:
                raise InputError(
                    f"In {self._name}, {column} of sample {sample} ({key}) is {arrays.describe(shape)}, but that"
                    f" of {keys[0]} is {arrays.describe(shapes[0])}. Give them all the model's shape:"
                    " nxlab does not resize."
                )

    def _add(
        self,
        column: str,
        shape: tuple[int, ...],
        dtype: np.dtype[np.generic],
        chunks: Iterable[Values],
        *,
        is_image: bool = False,
    ) -> None:
        if column in self._columns:
            raise InputError(f"{self._name} has {column} twice. Keep one.")
        if shape[0] > limits.MAX_SAMPLES:
            raise InputError(f"{self._name} has {shape[0]} samples, and the limit is {limits.MAX_SAMPLES}.")
        array = Array(self._out / f"{column}.npy", 0, shape, dtype)
        self._check_size(array.size_bytes)
        self._bytes += array.size_bytes
        self._columns[column] = BlankColumn(column, array, is_image), chunks

    def _check_size(self, size: int) -> None:
        if self._bytes + size > limits.MAX_DATASET_BYTES:
            limit = limits.in_units(limits.MAX_DATASET_BYTES)
            raise InputError(f"Unpacked, {self._name} is over the limit of {limit}. Use fewer samples.")

    def outline(self) -> Dataset:
        columns = [column for column, _ in self._columns.values()]
        if not any(column.name.startswith("input") for column in columns):
            raise InputError(f"{self._name} holds no inputs. {NAMING}")
        samples = len(longest := max(columns, key=len))
        for column in columns:
            # One row may be a sequence's first state, which only --feed can tell.
            if len(column) != samples and (len(column) > 1 or column.name.startswith("target")):
                raise InputError(
                    f"In {self._name}, {longest.name} has {samples} samples but {column.name} has {len(column)}."
                    " The first axis of every array counts the samples."
                )
        names = self._names if len(self._names) == samples else []
        return Dataset.of(self._name, samples, columns, self._classes, names)

    def _write_clips(self, samples: int) -> None:
        if self._clips is not None:
            chunks, shown = self._clips
            is_start = dataset_clips.starts(
                dataset_clips.one_each(np.concatenate(list(chunks)), samples, shown), shown
            )
            if is_start[1:].any():
                np.save(self._out / CLIPS, np.cumsum(is_start, dtype="<i8") - 1)

    def write(self, outline: Dataset, room: Room) -> dict[str, Path]:
        self._write_clips(outline.samples)
        # Twice over, as the lab then copies it into its store.
        room(left := 2 * self._bytes)

        def watched(chunks: Iterable[Values]) -> Iterator[Values]:
            """Others may be filling the disk too."""
            nonlocal left
            for chunk in chunks:
                if (left - chunk.nbytes) // _ROOM_CHECK_BYTES != left // _ROOM_CHECK_BYTES:
                    room(left - self._bytes)
                left -= chunk.nbytes
                yield chunk

        for column, chunks in self._columns.values():
            arrays.write_npy(column.array.path, column.array.shape, column.array.dtype, watched(chunks))
        index = {
            "samples": outline.samples,
            "images": [column.name for column, _ in self._columns.values() if column.is_image],
            "classes": outline.classes,
            "names": outline.sample_names,
        }
        (self._out / INDEX).write_text(json.dumps(index))
        return {path.name: path for path in sorted(self._out.iterdir())}


def _opened(path: Path, name: str) -> Source:
    if suffix(name) in FRAME_SUFFIXES:
        return open_frame(path, name)
    return only_tensor(path, name) if suffix(name) == ".safetensors" else arrays.open_npy(path, name)


def _numeric(array: Source, shown: str) -> Source:
    if array.dtype.kind == "V":
        raise InputError(f"{shown} holds raw bytes, not numbers. Save it as float32.")
    return array


def _finite(array: Source, shown: str, *, stacked: bool) -> Iterator[Values]:
    seen = 0
    for chunk in array.chunks():
        if chunk.dtype.kind == "f" and not (good := np.abs(chunk) <= np.finfo("f4").max).all():
            at = int(good.argmin())
            where = f" in sample {(seen + at) // math.prod(array.shape[1:])}" if stacked else ""
            raise InputError(f"{shown} holds {chunk[at]}{where}. Correct or remove that sample.")
        seen += chunk.size
        yield chunk
