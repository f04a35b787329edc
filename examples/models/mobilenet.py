"""MobileNet V1 (width 1.0, 224 × 224) in int8. The weights are random: use it for timing, not accuracy."""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
RANDOM_WEIGHTS = True
BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    """Batch normalisation is left out, since inference folds it into the convolution."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups)
    # PyTorch's default weights fade the image out over 27 layers, and the output check would prove nothing.
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, nn.ReLU6())


class MobileNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(3, 32, size=3, stride=2)
        self.blocks = nn.Sequential()
        width = 32
        for outputs, stride in BLOCKS:
            depthwise = convolution(width, width, size=3, stride=stride, groups=width)
            self.blocks.append(nn.Sequential(depthwise, convolution(width, outputs, size=1)))
            width = outputs
        self.pool = nn.AvgPool2d(7)
        self.classifier = nn.Linear(width, 1000)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.blocks(self.stem(image))
        return self.classifier(self.pool(features).flatten(1))


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return MobileNet(), (torch.randn(1, 3, 224, 224),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for _ in range(4):
        yield (torch.randn(1, 3, 224, 224),)
