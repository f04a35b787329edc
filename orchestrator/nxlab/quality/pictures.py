"""Draws samples as PNG files: small ones in base64, and whole frames."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps

from nxlab.quality import scores
from nxlab.quality.scores import Levels
from nxlab.workloads.arrays import Values

_LONGEST_SIDE = 320


def picture(values: Values, levels: Levels) -> str:
    """Draws values of [height, width, channels]."""
    return _encoded(_image(values, levels))


def whole(values: Values, levels: Levels) -> bytes:
    _image(values, levels).save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue()


def _image(values: Values, levels: Levels) -> Image.Image:
    return Image.fromarray(np.rint(255 * scores.rgb(levels.unit(values))).astype("u1"))


def error_map(values: Values, reference: Values) -> tuple[str, float]:
    """Draws each pixel's largest error, from black for none to yellow for the largest, which it returns too."""
    channels = min(values.shape[2], reference.shape[2])
    errors = np.abs(values[..., :channels].astype("f4") - reference[..., :channels].astype("f4")).max(axis=2)
    largest = float(errors.max())
    grey = Image.fromarray(np.rint(255 * (errors / (largest or 1))).astype("u1"))
    return _encoded(ImageOps.colorize(grey, "black", "#fcf58a", mid="#c23a75")), largest


def _encoded(image: Image.Image) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()
