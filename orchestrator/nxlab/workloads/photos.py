"""Reads the images that users give as samples, in whatever form they were saved."""

import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.arrays import Values

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF")
_DEPTHS = "Save every sample with 8 bits, as 16-bit grey, or as .npy."


@dataclass(frozen=True)
class Header:
    name: str
    size: tuple[int, int]  # height and width, once it is upright
    mode: str  # Pillow's
    has_alpha: bool


def header(path: Path, name: str) -> Header:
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
        return Header(name, size, image.mode, image.has_transparency_data)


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


def common_mode(headers: Sequence[Header]) -> str:
    if all(one.mode.startswith("I;16") for one in headers):
        return "I;16"
    for one in headers:
        if one.mode.startswith(("I", "F")):
            raise InputError(f"{one.name} is not an 8-bit image. {_DEPTHS}")
    if any(one.has_alpha for one in headers):
        return "RGBA"
    return "L" if all(one.mode in ("1", "L") for one in headers) else "RGB"


def read(path: Path, name: str, mode: str) -> Values:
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
    except (OSError, ValueError, SyntaxError, struct.error):
        raise InputError(f"{name} is not an image, or is damaged. Save or copy it again.") from None
