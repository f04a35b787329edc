"""Draws clips as a game would give them: small jittered frames with motion vectors, and the large true ones."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
JITTERS = ((0, 0), (1, 1), (1, 0), (0, 1))  # which of a pixel's four new ones each frame samples, as x and y
_TILE = 64  # large pixels between the discs


def _pattern(x: Array, y: Array, look: Array) -> Array:
    """Gives stripes that are too fine for one small frame, over slow waves of colour."""
    angle, period = np.pi * look[0], 3.5 + 6 * look[1]
    stripes = np.clip(0.5 + np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period), 0, 1)
    waves = 0.5 + 0.5 * np.sin(x / 23 + 6 * look[2:5]) * np.cos(y / 31 + 6 * look[5:8])
    mixed: Array = waves + (look[8:11] - waves) * stripes * (0.5 + 0.5 * np.sin((x + y) / 41))
    return mixed


def clip(seed: int, width: int, height: int, frames: int) -> Iterator[dict[str, Array]]:
    """Discs drift over a backdrop that pans. Images are [height, width, channels], from 0 to 1."""
    chance = np.random.default_rng(seed)
    back, front = chance.random((2, 11), "f4")
    pan, drift = (chance.uniform(-1, 1, (2, 2)) * [[1], [3]]).astype("f4")
    x = np.arange(2 * width, dtype="f4").reshape(1, -1, 1)
    y = np.arange(2 * height, dtype="f4").reshape(-1, 1, 1)
    for time in range(frames):
        u, v = x + time * drift[0], y + time * drift[1]
        cover = np.clip(_TILE / 4 - np.hypot(u % _TILE - _TILE / 2, v % _TILE - _TILE / 2), 0, 1)
        true = (
            _pattern(x + time * pan[0], y + time * pan[1], back) * (1 - cover) + _pattern(u, v, front) * cover
        )
        across, down = JITTERS[time % len(JITTERS)]
        yield {
            "colour": true[down::2, across::2],
            "motion": np.where(
                cover[down::2, across::2] > 0.5, drift, pan
            ),  # to where it was, in large pixels
            "jitter": np.array([across, down], "f4"),
            "true": true,
        }


def opaque(image: Array) -> Array:
    return np.concatenate([image, np.ones_like(image[..., :1])], axis=-1)


def dataset(clips: int = 2, frames: int = 12) -> Iterator[dict[str, Any]]:
    """Yields the scenario's inputs by their order in it. The history is left to --feed."""
    scenario = json.loads((Path(__file__).parent / "scenario.json").read_text())
    _, width, height, _ = scenario["resources"][0]["image"]["dims"]
    for number in range(clips):
        for frame in clip(number, width, height, frames):
            inputs = {
                "input_0": opaque(frame["colour"]),
                "input_1": frame["motion"],
                "input_2": frame["jitter"],
            }
            yield {**inputs, "target_0": frame["true"], "clip": number}
