"""ResNet-18 at 224 × 224, with random weights."""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
RANDOM_WEIGHTS = True


def normalised(given: int, made: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(given, made, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(made)
    )


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normalised(given, made, 3, made // given), nn.ReLU(), normalised(made, made, 3, 1)
        )
        self.skip = nn.Identity() if given == made else normalised(given, made, 1, 2)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(features) + self.skip(features))


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head), (torch.randn(1, 3, 224, 224),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for _ in range(4):
        yield (torch.randn(1, 3, 224, 224),)
