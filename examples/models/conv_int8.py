"""Two convolutions in int8, with random weights. Channels-last, so the VGF takes and gives NHWC."""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
RANDOM_WEIGHTS = True


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, kernel_size=3, padding=1)
        self.head = nn.Conv2d(8, 8, kernel_size=3, padding=1, stride=2)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = torch.relu(self.stem(image))
        return self.head(features)


def image() -> torch.Tensor:
    return torch.rand(1, 3, 32, 32).to(memory_format=torch.channels_last)


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return ConvNet().to(memory_format=torch.channels_last), (image(),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    """A real model yields real inputs here."""
    for _ in range(16):
        yield (image(),)
