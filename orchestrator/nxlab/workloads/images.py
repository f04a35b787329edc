"""Reads the headers of the .png and .dds files that the runner reads and writes."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.arrays import Array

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
