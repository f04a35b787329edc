"""Doubles a picture's size: a bilinear enlargement, plus detail from two convolutions.

It needs no download: the first convolution is random, and build() fits the second by least squares.
"""

from collections.abc import Iterator

import torch
from pictures import pairs
from torch import nn

PRECISION = "int8"
SMALL, LARGE = map(torch.from_numpy, pairs(32, seed=0))


class Upscaler(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
        self.features = nn.Conv2d(3, width, kernel_size=3, padding=1)
        self.detail = nn.Conv2d(width, 3, kernel_size=3, padding=1, bias=False)

    def forward(self, picture: torch.Tensor) -> torch.Tensor:
        blurred = self.enlarge(picture)
        features = torch.relu(self.features(blurred))
        detail = self.detail(features)
        return blurred + detail

    @torch.no_grad()
    def fit(self) -> None:
        self.features.weight -= self.features.weight.mean((2, 3), keepdim=True)  # so that it sees only edges
        self.features.bias.zero_()
        blurred = self.enlarge(SMALL)
        patches = nn.functional.unfold(torch.relu(self.features(blurred)), 3, padding=1).mT.flatten(0, 1)
        missing = (LARGE - blurred).flatten(2).mT.flatten(0, 1)
        ridge = 0.1 * torch.eye(patches.shape[1])  # small weights quantise well
        weights = torch.linalg.solve(patches.T @ patches + ridge, patches.T @ missing)
        self.detail.weight.copy_(weights.T.reshape(self.detail.weight.shape))


def build(width: int = 12, channels_last: bool = False) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    torch.manual_seed(0)
    model = Upscaler(width)
    model.fit()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return model.to(memory_format=layout), (SMALL[:1].to(memory_format=layout),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for picture in SMALL:
        yield (picture[None],)
