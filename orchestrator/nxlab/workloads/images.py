"""Reads the .png and .dds files of the runner, and the photos that users give as samples, however they were saved."""

import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.arrays import Array, Values

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
DDS_MAGIC = b"DDS "
DXGI_R11G11B10_FLOAT = 26
R11G11B10 = "VK_FORMAT_B10G11R11_UFLOAT_PACK32"

_DDS_HEADER = struct.Struct("<12xII64x4s40xI16x")  # height, width, "DX10", DXGI format
# One channel's type and the number of channels, for each uncompressed DXGI format. 133 and 134 are the runner's,
# and it saves three bytes a pixel under 88 and 93.
_DXGI_GROUPS = {
    ("<f4", 4): (2,),
    ("<u4", 4): (3,),
    ("<i4", 4): (4,),
    ("<f2", 4): (10,),
    ("<u2", 4): (11, 12),
    ("<i2", 4): (13, 14),
    ("<f4", 2): (16,),
    ("<u4", 2): (17,),
    ("<i4", 2): (18,),
    ("u1", 4): (28, 29, 30, 87, 91),
    ("i1", 4): (31, 32),
    ("<f2", 2): (34,),
    ("<u2", 2): (35, 36),
    ("<i2", 2): (37, 38),
    ("<f4", 1): (40, 41),
    ("<u4", 1): (DXGI_R11G11B10_FLOAT, 42),
    ("<i4", 1): (43,),
    ("u1", 2): (49, 50),
    ("i1", 2): (51, 52),
    ("<f2", 1): (54,),
    ("<u2", 1): (56, 57),
    ("<i2", 1): (58, 59),
    ("u1", 1): (61, 62),
    ("i1", 1): (63, 64),
    ("u1", 3): (88, 93),
    ("i1", 3): (133, 134),
}
_DXGI = {number: layout for layout, numbers in _DXGI_GROUPS.items() for number in numbers}

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "DDS")
_DEPTHS = "Save every sample with 8 bits, as 16-bit grey, or as .npy."


@dataclass(frozen=True)
class Png:
    width: int
    height: int
    is_16_bit: bool


@dataclass(frozen=True)
class Dds:
    width: int
    height: int
    dxgi_format: int
    pixels: Array  # the first mip level; plain bytes for a compressed or unknown format

    @property
    def is_decoded(self) -> bool:
        return self.dxgi_format in _DXGI


def open_png(path: Path, name: str) -> Png:
    if read_start(path, len(PNG_MAGIC), name) != PNG_MAGIC:
        raise InputError(f"{name} is not a PNG file. Save it again as PNG.")
    try:
        with PngImageFile(path) as image:  # Image.open would apply Pillow's size limit before ours
            png = Png(image.width, image.height, ";16" in str(image.tile[0].args))
            image.verify()
    except (OSError, ValueError, SyntaxError, IndexError):
        raise InputError(f"{name} is cut short or damaged. Save or copy it again.") from None
    if png.width * png.height > limits.MAX_IMAGE_PIXELS:
        raise InputError(
            f"{name} is {png.width}×{png.height}; the limit is {limits.MAX_IMAGE_PIXELS} pixels."
        )
    return png


def open_dds(path: Path, name: str) -> Dds:
    start = read_start(path, _DDS_HEADER.size, name)
    if len(start) < _DDS_HEADER.size or not start.startswith(DDS_MAGIC):
        raise InputError(f"{name} is not a DDS file with a DX10 header. Save it again as one.")
    height, width, extension, dxgi_format = _DDS_HEADER.unpack(start)
    if extension != b"DX10":
        raise InputError(f"{name} has no DX10 header, which the runner requires. Save it again with one.")
    held = path.stat().st_size - _DDS_HEADER.size
    code, channels = _DXGI.get(dxgi_format, ("u1", 0))
    pixels = Array(path, _DDS_HEADER.size, (height, width, channels) if channels else (held,), np.dtype(code))
    if not 0 < pixels.size_bytes <= held:
        raise InputError(f"{name} is cut short for an image of {width}×{height}. Save or copy it again.")
    return Dds(width, height, dxgi_format, pixels)


def r11g11b10(words: Values) -> Values:
    """ml_dtypes has no 11- or 10-bit float. Each is a float16 without its sign and its last bits."""
    channels = [(words & 0x7FF) << 4, (words >> 11 & 0x7FF) << 4, words >> 22 << 5]
    return np.stack(channels, axis=1).astype("<u2").view("<f2").ravel()


@dataclass(frozen=True)
class PhotoHeader:
    name: str
    size: tuple[int, int]  # height and width, once it is upright
    mode: str  # Pillow's
    has_alpha: bool


def photo_header(path: Path, name: str) -> PhotoHeader:
    """Refuses an image of which Pillow would silently read a part."""
    with _opened(path, name) as image:
        is_deep = any(re.search(r";16[BLN]", str(tile.args)) for tile in getattr(image, "tile", ()))
        is_deep |= 16 in getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
        if is_deep and not image.mode.startswith("I"):
            raise InputError(f"{name} has 16-bit colour or alpha, which nxlab cannot read. {_DEPTHS}")
        # A phone's JPEG may hold a depth or gain map after the picture.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError(f"{name} holds several frames. Save each as a file of its own.")
        size = (image.width, image.height) if _lies_on_its_side(image) else (image.height, image.width)
        return PhotoHeader(name, size, image.mode, image.has_transparency_data)


def _lies_on_its_side(image: Image.Image) -> bool:
    """Reads only the header: for a PNG, getexif() may decode it all. Pillow turns a TIFF itself."""
    with _despite_damaged_exif():
        is_told = "exif" in image.info or image.format in ("JPEG", "MPO", "WEBP")
        return is_told and image.getexif().get(ExifTags.Base.Orientation, 1) in range(5, 9)
    return False


@contextmanager
def _despite_damaged_exif() -> Iterator[None]:
    with suppress(SyntaxError, struct.error, TypeError), warnings.catch_warnings(action="ignore"):
        yield


def common_mode(headers: Sequence[PhotoHeader]) -> str:
    if all(one.mode.startswith("I;16") for one in headers):
        return "I;16"
    for one in headers:
        if one.mode.startswith(("I", "F")):
            raise InputError(f"{one.name} is not an 8-bit image. {_DEPTHS}")
    if any(one.has_alpha for one in headers):
        return "RGBA"
    return "L" if all(one.mode in ("1", "L") for one in headers) else "RGB"


def read_photo(path: Path, name: str, mode: str) -> Values:
    """Reads unsigned [height, width, channels], turned as its EXIF says, which is how a viewer shows it."""
    with _opened(path, name) as image:
        image.load()
        with _despite_damaged_exif():
            ImageOps.exif_transpose(image, in_place=True)
        pixels = np.asarray(image, "<u2") if mode == "I;16" else np.asarray(image.convert(mode))
    return pixels.reshape(*pixels.shape[:2], -1)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Image.Image]:
    read_start(path, 0, name)
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=_FORMATS)
        with image:
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{name} is over the limit of {limits.MAX_IMAGE_PIXELS} pixels.") from None
    except (OSError, ValueError, SyntaxError, NotImplementedError, struct.error):
        raise InputError(f"{name} is not an image, or is damaged. Save or copy it again.") from None
