"""Made-up pictures at two sizes. `python pictures.py test.npz` saves a data set of them."""

import sys

import numpy as np
from numpy.typing import NDArray

SIZE = 32


def pairs(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Overlapping discs on a plain ground, at half size and at full size, as NCHW."""
    chance = np.random.default_rng(seed)
    y, x = np.mgrid[:SIZE, :SIZE]
    full = np.ones((count, 3, SIZE, SIZE), np.float32) * chance.random((count, 3, 1, 1), np.float32)
    for picture in full:
        for down, across, radius in chance.random((8, 3)) * (SIZE, SIZE, SIZE / 3):
            inside = np.clip(radius + 2 - np.hypot(y - down, x - across), 0, 1)
            picture += inside * (chance.random((3, 1, 1)) - picture)
    return full.reshape(count, 3, SIZE // 2, 2, SIZE // 2, 2).mean(axis=(3, 5)), full


if __name__ == "__main__":
    small, large = pairs(16, seed=1)
    np.savez(sys.argv[1], input_0=small, target_0=large)
