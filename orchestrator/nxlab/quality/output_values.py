"""Reads the numbers in an output file (.npy, .png or .dds), a piece at a time or as real values."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from PIL import Image

from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads import arrays, graphs, images
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port


@dataclass(frozen=True)
class Numbers:
    shape: tuple[int, ...]
    type: str
    chunks: Callable[[], Iterator[Values]]  # equal shapes and types give pieces of equal length
    precision: float = 0.0  # the default tolerance, as a share of the largest expected value
    is_opaque: bool = False  # bytes of an encoding that nxlab does not know


# A few units in the last place; for float32, enough for sums taken in another order.
_PRECISIONS = {"float64": 1e-9, "float32": 1e-5, "float16": 2e-3}
# By Vulkan format: the type's name in results, its dtype and its default tolerance.
_NARROW_FLOATS = {
    arrays.BFLOAT16: ("bfloat16", np.dtype(ml_dtypes.bfloat16), 2**-7),
    arrays.FLOAT8_E4M3: ("float8_e4m3", np.dtype(ml_dtypes.float8_e4m3fn), 0.0),
    arrays.FLOAT8_E5M2: ("float8_e5m2", np.dtype(ml_dtypes.float8_e5m2), 0.0),
}


def open_numbers(path: Path, name: str, vk_format: str, like: arrays.Array | None = None) -> Numbers:
    """`like` gives the type and shape in which to read a buffer, which the runner saves as plain bytes."""
    start = read_start(path, len(images.PNG_MAGIC), name)
    if start.startswith(images.PNG_MAGIC):
        return _png(path, name)
    if start.startswith(images.DDS_MAGIC):
        return _dds(images.open_dds(path, name))
    array = arrays.open_npy(path, name)
    if like and like.size_bytes == array.size_bytes:
        array = dataclasses.replace(array, shape=like.shape, stored=like.dtype)
    if vk_format in _NARROW_FLOATS and array.dtype in arrays.dtypes_of(vk_format):
        kind, dtype, precision = _NARROW_FLOATS[vk_format]
        return Numbers(
            array.shape, kind, lambda: (raw.view(dtype).astype("<f4") for raw in array.chunks()), precision
        )
    if array.dtype.kind == "V":
        array = dataclasses.replace(array, stored=np.dtype(f"<u{array.dtype.itemsize}"))
        return Numbers(array.shape, f"raw {array.dtype.name}", array.chunks, is_opaque=True)
    return Numbers(array.shape, array.dtype.name, array.chunks, _PRECISIONS.get(array.dtype.name, 0.0))


def _png(path: Path, name: str) -> Numbers:
    header = images.open_png(path, name)
    if header.is_16_bit:
        raise InputError(f"{name} has 16 bits a channel, and the runner's PNG files have 8.")

    def chunks() -> Iterator[Values]:
        rows = max(1, arrays.CHUNK_ELEMENTS // (4 * max(1, header.width)))
        try:
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(path, formats=["PNG"])
            with image:
                for top in range(0, header.height, rows):
                    band = image.crop((0, top, header.width, min(top + rows, header.height)))
                    yield np.asarray(band.convert("RGBA")).ravel()
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"{name} is a damaged PNG file.") from error

    return Numbers((header.height, header.width, 4), "8-bit RGBA", chunks)


def _dds(dds: images.Dds) -> Numbers:
    pixels, kind = dds.pixels, f"DXGI format {dds.dxgi_format}"
    if dds.dxgi_format == images.DXGI_R11G11B10_FLOAT:
        return Numbers(
            (dds.height, dds.width, 3), kind, lambda: map(images.r11g11b10, pixels.chunks()), 2**-5
        )
    return Numbers(
        pixels.shape, kind, pixels.chunks, _PRECISIONS.get(pixels.dtype.name, 0.0), not dds.is_decoded
    )


def real_values(port: Port, path: Path) -> Values:
    """Reads a file that the runner wrote as real values, in the model's layout."""
    numbers = open_numbers(path, str(port), port.format)
    if numbers.is_opaque:
        raise InputError(f"nxlab cannot read the values of {port}, which is {numbers.type}.")
    values: Values = np.concatenate(list(numbers.chunks())).reshape(numbers.shape)
    if port.kind == "buffer":
        return values.reshape(-1).view("u1")
    if port.kind == "image":
        values = values.reshape(1, *values.shape[-3:])[..., : port.stored_shape[3]]
    if values.size == port.size == 1 and None not in port.stored_shape:
        values = values.reshape([1] * len(port.stored_shape))
    if not graphs.fits(values.shape, port.stored_shape):
        said = arrays.describe(values.shape), arrays.describe(port.stored_shape)
        raise InputError(f"{port} was saved as {said[0]}, not {said[1]}.")
    return port.real(values)
