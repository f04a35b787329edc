"""Lets NumPy arrays stand for files, both going to the lab and coming back."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nxlab.documents.export import ExportedTensor
from nxlab.errors import InputError

try:
    import numpy as np
    from numpy.typing import NDArray
    from PIL import Image
except ImportError as missing:
    raise InputError(f"Arrays need {missing.name}. Run `pip install numpy pillow`.", "client-only") from None

IMAGES = (".png",)


def save(value: object, folder: Path) -> Path:
    """Saves an array as an .npy file, or arrays by name as an .npz."""
    if isinstance(value, Mapping):
        arrays: dict[str, Any] = {str(name): _numbers(array) for name, array in value.items()}
        np.savez(path := folder / "arrays.npz", **arrays)
    else:
        np.save(path := folder / "array.npy", _numbers(value))
    return path


def _numbers(value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"A {type(value).__name__} is neither a path nor an array: {error}") from error
    if array.dtype.kind in "OUS":
        raise InputError(
            f"A {type(value).__name__} of {array.dtype} is neither a path nor an array of numbers."
        )
    return array


def load(name: str, content: bytes) -> NDArray[Any]:
    if name.lower().endswith(IMAGES):
        return np.asarray(Image.open(io.BytesIO(content)))
    return np.asarray(np.load(io.BytesIO(content)))


def real(stored: NDArray[Any], tensor: ExportedTensor) -> NDArray[Any]:
    """Returns the tensor's real values, in the layout that the VGF gives."""
    if tensor["scale"] is None:
        return stored
    return np.asarray((stored.astype(np.float32) - (tensor["zero_point"] or 0)) * np.float32(tensor["scale"]))
