"""A detector's head: for each of 36 cells, a box in pixels and the scores of four classes."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

PIXELS = 320


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(8, 4, 1)
        self.last = nn.Conv2d(8, 4, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        boxes = self.first(image).sigmoid().flatten(2) * PIXELS
        scores = self.last(image).sigmoid().flatten(2)
        return boxes, scores


def samples(count: int, seed: int) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """A backbone's features are a noisy mixture of the truth."""
    chance = torch.Generator().manual_seed(seed)
    mixing = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(0)))[0]
    truth, noise = torch.randn(count, 2, 8, 36, generator=chance).unbind(1)
    features = (mixing @ truth + 0.15 * noise).reshape(count, 8, 6, 6)
    boxes, scores = truth[:, :4].sigmoid() * PIXELS, (2 * truth[:, 4:] - 1).sigmoid()
    return features, list(zip(boxes, scores, strict=True))


def loss(model: Net, seed: int) -> Tensor:
    features, targets = samples(8, seed)
    (boxes, scores), right = model(features), [torch.stack(one) for one in zip(*targets, strict=True)]
    return ((boxes - right[0]) / PIXELS).square().mean() + (scores - right[1]).square().mean()


def build() -> tuple[nn.Module, tuple[Tensor, ...]]:
    model = Net()
    model.load_state_dict(torch.load(Path(__file__).with_name("detector.pt")))
    example = samples(1, seed=1)[0]
    return model, (example,)


def calibration() -> Iterator[tuple[Tensor, ...]]:
    for image in samples(24, seed=2)[0].split(1):
        yield (image,)


def dataset() -> Iterator[tuple[Tensor, tuple[Tensor, Tensor]]]:
    inputs, targets = samples(16, seed=3)
    yield from zip(inputs, targets, strict=True)
