"""Doubles the size of drawn discs."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 12, 3, padding=1)
        self.last = nn.Conv2d(12, 3 * 4, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = torch.relu(self.first(image))
        return nn.functional.pixel_shuffle(self.last(features), 2)


def samples(count: int, seed: int) -> tuple[Tensor, Tensor]:
    chance = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
    large = torch.empty(count, 3, 16, 16)
    for picture in large:
        picture.copy_(torch.rand(3, 1, 1, generator=chance))
        for down, across, size, *colour in torch.rand(4, 6, generator=chance):
            inside = ((3 + 4 * size - torch.hypot(y - 16 * down, x - 16 * across)) / 2).clamp(0, 1)
            picture.lerp_(torch.tensor(colour).reshape(3, 1, 1), inside)
    return nn.functional.avg_pool2d(large, 2), large


def loss(model: Net, seed: int) -> Tensor:
    small, large = samples(16, seed)
    return nn.functional.mse_loss(model(small), large)


def build() -> tuple[nn.Module, tuple[Tensor, ...]]:
    model = Net()
    model.load_state_dict(torch.load(Path(__file__).with_name("upscaler.pt")))
    example = samples(1, seed=1)[0]
    return model, (example,)


def calibration() -> Iterator[tuple[Tensor, ...]]:
    for image in samples(24, seed=2)[0].split(1):
        yield (image,)


def dataset() -> Iterator[tuple[Tensor, Tensor]]:
    inputs, targets = samples(16, seed=3)
    yield from zip(inputs, targets, strict=True)
