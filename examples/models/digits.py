"""Reads scikit-learn's 8×8 handwritten digits. It trains in a few seconds, and is scored on 360 that it never saw."""

from collections.abc import Iterator

import torch
from sklearn.datasets import load_digits
from torch import nn

PRECISION = "int8"
HELD_OUT = 360

_digits = load_digits()
IMAGES = torch.tensor(_digits.images, dtype=torch.float32).unsqueeze(1) / 16
LABELS = torch.tensor(_digits.target)


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, kernel_size=3, padding=1, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(150):
        batch = torch.randint(len(IMAGES) - HELD_OUT, (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(IMAGES[batch]), LABELS[batch]).backward()
        optimiser.step()
    return model, (IMAGES[:1],)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for image in IMAGES[:100]:
        yield (image.unsqueeze(0),)


def dataset() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each sample is (input, target), and a classifier's target is its class."""
    yield from zip(IMAGES[-HELD_OUT:], LABELS[-HELD_OUT:], strict=True)
