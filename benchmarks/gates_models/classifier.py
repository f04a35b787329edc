"""Tells the colour and the direction of noisy stripes: six classes."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.last = nn.Linear(8, 6)

    def forward(self, image: Tensor) -> Tensor:
        image = (image - 0.25) * 4
        features = torch.relu(self.first(image))
        return self.last(nn.functional.avg_pool2d(features, 8).flatten(1))


def samples(count: int, seed: int) -> tuple[Tensor, Tensor]:
    chance = torch.Generator().manual_seed(seed)
    images, labels = torch.empty(count, 3, 8, 8), torch.arange(count) % 6
    for image, label in zip(images, labels, strict=True):
        stripes = (torch.arange(8) % 2).expand(8, 8) * (0.2 + 0.3 * torch.rand(1, generator=chance))
        image.copy_(0.5 * torch.rand(3, 8, 8, generator=chance))
        image[label % 3] += stripes if label < 3 else stripes.T
    return images, labels


def loss(model: Net, seed: int) -> Tensor:
    images, labels = samples(48, seed)
    return nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)


def build() -> tuple[nn.Module, tuple[Tensor, ...]]:
    model = Net()
    model.load_state_dict(torch.load(Path(__file__).with_name("classifier.pt")))
    example = samples(1, seed=1)[0]
    return model, (example,)


def calibration() -> Iterator[tuple[Tensor, ...]]:
    for image in samples(24, seed=2)[0].split(1):
        yield (image,)


def dataset() -> Iterator[tuple[Tensor, Tensor]]:
    inputs, targets = samples(96, seed=3)
    yield from zip(inputs, targets, strict=True)
