"""Reads a renderer's .exr and .dds frames as real values of [height, width, channels]."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads import images
from nxlab.workloads.arrays import Values
from nxlab.workloads.folders import suffix

_EXR_MAGIC = b"\x76\x2f\x31\x01"
_CHANNEL_ORDERS = ("RGBA", "RGB", "RG", "XYZ", "XY", "UV")

# DXGI's numbers.
_NORMALISED = {11, 13, 28, 29, 31, 35, 37, 49, 51, 56, 58, 61, 63, 87, 91}
_BGRA = {87, 91}
_BLOCKS_OF_BYTES = {71, 77, 80, 83, 98, 99}  # BC1, BC3, BC4, BC5 and BC7, which hold no more than 8 bits
_RUNNERS_OWN = {88, 93, 133, 134}  # whose pixels the runner packs in another way than other programs do
_CUBE_OR_VOLUME = 0x200 | 0x200000  # in dwCaps2
_LEGACY_WIDE = {36, *range(110, 117)}  # D3DFMT's numbers for 16-bit channels and floats


@dataclass(frozen=True)
class Frame:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Values]

    def chunks(self) -> Iterator[Values]:
        yield self.read().ravel()


def open_frame(path: Path, name: str) -> Frame:
    """Reads only the header."""
    return _exr(path, name) if suffix(name) == ".exr" else _dds(path, name)


@contextmanager
def _reading_exr(path: Path, name: str, *, header_only: bool) -> Iterator[Any]:
    import OpenEXR

    try:
        with OpenEXR.File(str(path), separate_channels=True, header_only=header_only) as file:
            if len(file.parts) > 1:
                raise InputError(f"{name} has {len(file.parts)} parts. Save each as a file of its own.")
            if file.parts[0].type() not in (OpenEXR.scanlineimage, OpenEXR.tiledimage):
                raise InputError(f"{name} is a deep image. Flatten it.")
            yield file
    except (RuntimeError, ValueError, LookupError, TypeError):
        raise InputError(f"{name} is cut short or damaged. Save or copy it again.") from None


def _exr(path: Path, name: str) -> Frame:
    if read_start(path, len(_EXR_MAGIC), name) != _EXR_MAGIC:
        raise InputError(f"{name} is not an OpenEXR file. Save it again as one.")
    with _reading_exr(path, name, header_only=True) as file:
        header = file.header()
        window, channels = np.array(header["dataWindow"], "i8"), header["channels"]
        if not np.array_equal(window, header["displayWindow"]):
            raise InputError(
                f"{name} is cropped, or has overscan. Save it with its data window as its display's."
            )
        if any((one.xSampling, one.ySampling) != (1, 1) for one in channels):
            raise InputError(f"{name} has subsampled channels. Save it as RGB.")
        order = _in_order([one.name for one in channels], name)
    width, height = map(int, window[1] - window[0] + 1)
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise InputError(f"{name} is over the limit of {limits.MAX_IMAGE_PIXELS} pixels.")

    def read() -> Values:
        with _reading_exr(path, name, header_only=False) as file:
            return np.stack(
                [file.channels()[one].pixels for one in order], axis=2, dtype="<f4", casting="unsafe"
            )

    return Frame((height, width, len(order)), np.dtype("<f4"), read)


def _in_order(channels: list[str], name: str) -> list[str]:
    """A file lists its channels by the alphabet, so B comes first."""
    by_letter = {one.rpartition(".")[2].upper(): one for one in channels}
    is_one_layer = len(by_letter) == len(channels) and len({one.rpartition(".")[0] for one in channels}) == 1
    order = next((one for one in _CHANNEL_ORDERS if set(one) == by_letter.keys()), None)
    if len(channels) == 1:
        return channels
    if not (is_one_layer and order):
        raise InputError(
            f"{name} has the channels {', '.join(channels[:12])}. Save one layer in each file, as"
            f" {', '.join(_CHANNEL_ORDERS)} or a single channel."
        )
    return [by_letter[letter] for letter in order]


def _dds(path: Path, name: str) -> Frame:
    header = read_start(path, 144, name)
    code, masks = header[84:88], [int.from_bytes(header[at : at + 4], "little") for at in range(92, 108, 4)]
    dds = images.open_dds(path, name) if code == b"DX10" else None
    kinds, layers = (int.from_bytes(header[at : at + 4], "little") for at in (112, 140))
    if header.startswith(b"DDS ") and (kinds & _CUBE_OR_VOLUME or (dds and layers > 1)):
        raise InputError(f"{name} is an array, a cube or a volume. Save each frame in a file of its own.")
    # Pillow would round such channels to 8 bits.
    is_wide = not any(code) and max(map(int.bit_count, masks)) > 8
    if header.startswith(b"DDS ") and (is_wide or int.from_bytes(code, "little") in _LEGACY_WIDE):
        raise InputError(
            f"{name} has over 8 bits a channel but no DX10 header. Save it again with one, or as .exr."
        )
    if code in (b"BC4S", b"BC5S"):  # Pillow would shift them to unsigned
        raise InputError(
            f"{name} is signed and compressed, which nxlab cannot read. Save it uncompressed, or as .exr."
        )
    if dds is None or dds.dxgi_format in _BLOCKS_OF_BYTES:
        return _decoded_by_pillow(path, name)
    if not dds.is_decoded or dds.dxgi_format in _RUNNERS_OWN:
        raise InputError(
            f"{name} has DXGI format {dds.dxgi_format}, which nxlab cannot read. Save it uncompressed with 1, 2"
            " or 4 channels, or as .exr."
        )
    is_packed = dds.dxgi_format == images.DXGI_R11G11B10_FLOAT
    shape = (dds.height, dds.width, 3) if is_packed else dds.pixels.shape

    def read() -> Values:
        values = np.concatenate(list(dds.pixels.chunks()))
        values = (images.r11g11b10(values) if is_packed else values).reshape(shape)
        if dds.dxgi_format in _NORMALISED:
            values = np.maximum(values / np.float32(np.iinfo(values.dtype).max), -1)
        return np.asarray(values[..., [2, 1, 0, 3]] if dds.dxgi_format in _BGRA else values, "<f4")

    return Frame(shape, np.dtype("<f4"), read)


def _decoded_by_pillow(path: Path, name: str) -> Frame:
    header = images.photo_header(path, name)
    mode = images.common_mode([header])
    return Frame(
        (*header.size, len(mode)),
        np.dtype("<f4"),
        lambda: images.read_photo(path, name, mode).astype("<f4") / np.float32(255),
    )
