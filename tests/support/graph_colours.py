"""Finds the cheapest and the costliest nodes in a screenshot of Model Explorer."""

import io
import time

import numpy as np
from PIL import Image

COLD, HOT = (0xFF, 0xED, 0xA0), (0xF0, 0x3B, 0x20)
_GRAPH_PANE = np.s_[110:, :900]


def coloured_rows(page, path):
    """The pixel rows of each colour, once both have been drawn."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        picture = Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB")
        pixels = np.asarray(picture, dtype=int)[_GRAPH_PANE]
        cold, hot = (np.flatnonzero((abs(pixels - c).max(axis=2) < 6).sum(axis=1) > 30) for c in (COLD, HOT))
        if len(cold) > 10 and len(hot) > 10:
            return cold, hot
    raise AssertionError(f"the graph in {path} is not coloured")
