"""Reads and writes .npy files a piece at a time, so that their size does not matter."""

import io
import math
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start

Values = NDArray[Any]

CHUNK_ELEMENTS = 1 << 18
HEADER_BYTES = 16 * limits.KIB
# Formats that numpy has no type for, with the types that their bits may be saved as. The first is the runner's.
BFLOAT16 = "VK_FORMAT_R16_SFLOAT_FPENCODING_BFLOAT16_ARM"
FLOAT8_E4M3 = "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E4M3_ARM"
FLOAT8_E5M2 = "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E5M2_ARM"
_RAW_TYPES = {BFLOAT16: ("V2", "u2"), FLOAT8_E4M3: ("V1", "u1"), FLOAT8_E5M2: ("u1", "V1")}
_KINDS = {"SINT": "i", "SNORM": "i", "UINT": "u", "UNORM": "u", "SRGB": "u", "SFLOAT": "f", "BOOL_ARM": "b"}


@dataclass(frozen=True)
class Array:
    """This array stays in its file until it is read."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    is_fortran: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.newbyteorder("<")

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def is_plain(self) -> bool:
        """The runner reads only plain arrays: it refuses Fortran order, and takes every file for little-endian."""
        return not self.is_fortran and self.stored == self.dtype

    def chunks(self) -> Iterator[Values]:
        """Yields the elements in C order, little-endian, CHUNK_ELEMENTS at a time."""
        count = math.prod(self.shape)
        if self.is_fortran and count:
            whole = np.memmap(self.path, self.stored, "r", self.offset, self.shape, "F")
            for start in range(0, count, CHUNK_ELEMENTS):
                yield np.asarray(whole.flat[start : start + CHUNK_ELEMENTS], self.dtype)
            return
        with self.path.open("rb") as stream:
            stream.seek(self.offset)
            for start in range(0, count, CHUNK_ELEMENTS):
                piece = stream.read(min(CHUNK_ELEMENTS, count - start) * self.stored.itemsize)
                yield np.frombuffer(piece, self.stored).astype(self.dtype, copy=False)


def open_npy(path: Path, name: str) -> Array:
    start = read_start(path, HEADER_BYTES, name)
    return from_header(start, path.stat().st_size, path, name)


def from_header(start: bytes, file_size: int, path: Path, name: str) -> Array:
    """`start` is the file's first HEADER_BYTES, so that one in an archive need not be unpacked."""
    if not start.startswith(npy.MAGIC_PREFIX):
        what = (
            "empty" if not start else "a .npz or PyTorch archive" if start[:2] == b"PK" else "not a .npy file"
        )
        raise InputError(f"{name} is {what}. Save one array with numpy.save.")
    stream = io.BytesIO(start)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(stream)
    except (
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
        RecursionError,
        MemoryError,
        tokenize.TokenError,
    ):
        raise InputError(f"{name} has a damaged .npy header. Save it again with numpy.save.") from None
    if dtype.kind not in "biufV" or dtype.names or dtype.subdtype or dtype.itemsize not in (1, 2, 4, 8):
        raise InputError(f"{name} holds {dtype}, not plain numbers. Save a numeric array with numpy.save.")
    array = Array(path, stream.tell(), tuple(map(int, shape)), dtype, is_fortran)
    held = file_size - array.offset
    if len(shape) > limits.MAX_RANK or min(shape, default=1) < 1 or held != array.size_bytes:
        raise InputError(
            f"{name} is empty, cut short or damaged: its header says {describe(array.shape, dtype)},"
            f" and it holds {held} bytes of data. Save or copy it again."
        )
    return array


def write_npy(path: Path, shape: Sequence[int], dtype: np.dtype[Any], chunks: Iterable[Values]) -> None:
    """Writes the same bytes as numpy.save would."""
    with path.open("wb") as stream:
        npy.write_array_header_1_0(
            stream, {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)}
        )
        for chunk in chunks:
            stream.write(chunk.tobytes())


def describe(shape: Sequence[int | None], dtype: object = None) -> str:
    dims = f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
    return dims if dtype is None else f"{getattr(dtype, 'name', dtype)} {dims}"


def dtypes_of(vk_format: str) -> tuple[np.dtype[Any], ...]:
    """Lists the types in which one channel of a Vulkan format may be saved. An unknown format has none."""
    if vk_format in _RAW_TYPES:
        return tuple(np.dtype(code) for code in _RAW_TYPES[vk_format])
    found = re.fullmatch(r"VK_FORMAT_[RBD](8|16|32|64)(?:[RGBA]\1)*_(\w+)", vk_format)
    code = found and found[2] in _KINDS and f"<{_KINDS[found[2]]}{int(found[1]) // 8}"
    return (np.dtype(code),) if code and code not in ("<f1", "<b2", "<b4", "<b8") else ()


def seeded(count: int, vk_format: str, seed: int) -> Iterator[Values]:
    """Makes input values that are the same on every machine, in a range that is safe for any operator."""
    dtype = dtypes_of(vk_format)[0]
    generator = np.random.PCG64(seed)  # numpy promises a stable stream only for the raw bits
    for start in range(0, count, CHUNK_ELEMENTS):
        bits = generator.random_raw(min(CHUNK_ELEMENTS, count - start)) >> np.uint64(32)
        fractions = ((bits >> np.uint64(22)) + 1) / 1024
        if vk_format == BFLOAT16:  # truncated: ml_dtypes rounds, which would change stored workloads' hashes
            yield (fractions.astype("<f4").view("<u4") >> 16).astype("<u2")
        elif vk_format in _RAW_TYPES:
            yield (bits % 0x30 + 8).astype("u1")  # positive and below 1 in both 8-bit encodings
        elif dtype.kind == "f":
            yield fractions.astype(dtype)
        elif dtype.kind == "b" or dtype.itemsize > 2:
            yield (bits & 1).astype(dtype)  # wide integers are often indexes
        else:
            yield bits.astype(dtype)
