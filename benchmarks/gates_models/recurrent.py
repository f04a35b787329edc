"""Takes the noise out of a clip, with a history that it carries from frame to frame. It needs --feed 1=history."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 6, 1)
        self.recall = nn.Conv2d(6, 6, 1, bias=False)
        self.last = nn.Conv2d(6, 3, 1)

    def forward(self, image: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        history = torch.relu(self.first(image) + self.recall(history))
        return self.last(history), history


def samples(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Waves of colour drift across the frames."""
    chance = torch.Generator().manual_seed(seed)
    down, across, phase = torch.rand(3, 3, 1, 1, generator=chance)
    place, time = torch.arange(8.0), torch.arange(count).reshape(-1, 1, 1, 1)
    clean = 0.5 + 0.4 * torch.sin(down * place[:, None] + across * place + 6 * phase + 0.15 * time)
    return (clean + 0.1 * torch.randn(clean.shape, generator=chance)).clamp(0, 1), clean


def loss(model: Net, seed: int) -> Tensor:
    history, total = torch.zeros(1, 6, 8, 8), torch.zeros(())
    for noisy, clean in zip(*samples(10, seed), strict=True):
        image, history = model(noisy[None], history)
        total += nn.functional.mse_loss(image[0], clean)
    return total


def trained() -> Net:
    model = Net()
    model.load_state_dict(torch.load(Path(__file__).with_name("recurrent.pt")))
    return model


def build() -> tuple[nn.Module, tuple[Tensor, ...]]:
    example = samples(1, seed=1)[0]
    return trained(), (example, torch.zeros(1, 6, 8, 8))


def calibration() -> Iterator[tuple[Tensor, ...]]:
    model, history = trained(), torch.zeros(1, 6, 8, 8)
    for image in samples(24, seed=2)[0].split(1):
        yield image, history
        history = model(image, history)[1].detach()


def dataset() -> Iterator[tuple[Tensor, Tensor]]:
    inputs, targets = samples(10, seed=3)
    yield from zip(inputs, targets, strict=True)
