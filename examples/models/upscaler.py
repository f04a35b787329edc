"""Doubles a frame's size: a bilinear enlargement plus learned detail. The weights are random."""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
RANDOM_WEIGHTS = True
HEIGHT, WIDTH = 36, 64
CHANNELS = 16


class Upscaler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, CHANNELS, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, CHANNELS, kernel_size=3, padding=1),
            nn.ReLU(),
        )
        self.detail = nn.Sequential(nn.Conv2d(CHANNELS, 3 * 4, kernel_size=3, padding=1), nn.PixelShuffle(2))
        self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        detail = self.detail(self.features(frame))
        return self.enlarge(frame) + detail


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return Upscaler(), (torch.rand(1, 3, HEIGHT, WIDTH),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for _ in range(8):
        yield (torch.rand(1, 3, HEIGHT, WIDTH),)
