"""Doubles the size of noisy frames, with a history that it carries from each to the next.

    nxlab submit examples/models/temporal_upscaler.py --feed 1=history --require-score 'psnr>=23' --virtual 1

It trains for some seconds on drawn clips of 6 frames, and is scored on one of 30. So it fails that bound: it passes
the output check and starts well, but error builds up in its history.
"""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
HEIGHT, WIDTH = 32, 48
HISTORY = 8  # channels
NOISE = 0.1


class TemporalUpscaler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.see = nn.Conv2d(3, HISTORY, kernel_size=3, padding=1)
        self.recall = nn.Conv2d(HISTORY, HISTORY, kernel_size=3, padding=1)
        self.draw = nn.Sequential(nn.Conv2d(HISTORY, 3 * 4, kernel_size=3, padding=1), nn.PixelShuffle(2))

    def forward(self, frame: torch.Tensor, history: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        history = torch.tanh(self.see(frame) + self.recall(history))
        return self.draw(history), history


def clip(frames: int, height: int = HEIGHT, width: int = WIDTH) -> tuple[torch.Tensor, torch.Tensor]:
    """Discs that drift over a gradient: the small noisy frames, and the large clean ones."""
    y, x = torch.meshgrid(torch.arange(2.0 * height), torch.arange(2.0 * width), indexing="ij")
    top, bottom = torch.rand(2, 1, 3, 1, 1)
    clean = (top + (bottom - top) * y / (2 * height)).repeat(frames, 1, 1, 1)
    time = torch.arange(frames).reshape(-1, 1, 1, 1)
    for _ in range(2 + height * width // 300):
        across, down, size, speed = torch.rand(4)
        distance = torch.hypot(x - 2 * width * across - (speed - 0.5) * time, y - 2 * height * down)
        clean = torch.lerp(clean, torch.rand(1, 3, 1, 1), (5 + 10 * size - distance).clamp(0, 1))
    small = nn.functional.avg_pool2d(clean, 2)
    return (small + NOISE * torch.randn_like(small)).clamp(0, 1), clean


def trained() -> TemporalUpscaler:
    torch.manual_seed(0)
    model, steps = TemporalUpscaler(), 250
    noisy, clean = (
        torch.stack(part, dim=1) for part in zip(*(clip(6, 12, 12) for _ in range(96)), strict=True)
    )
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for _ in range(steps):
        batch, history, loss = torch.randint(96, (8,)), torch.zeros(8, HISTORY, 12, 12), torch.zeros(())
        for frame, target in zip(noisy[:, batch], clean[:, batch], strict=True):
            image, history = model(frame, history)
            loss += nn.functional.mse_loss(image, target)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model


MODEL: list[TemporalUpscaler] = []  # calibration() needs the trained model for its histories


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    MODEL.append(trained())
    return MODEL[0], (clip(1)[0], torch.zeros(1, HISTORY, HEIGHT, WIDTH))


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for _ in range(8):
        history = torch.zeros(1, HISTORY, HEIGHT, WIDTH)
        for frame in clip(6)[0].split(1):
            yield frame, history
            history = MODEL[0](frame, history)[1].detach()


def dataset() -> Iterator[dict[str, torch.Tensor]]:
    """Without --feed each frame has an empty history. With it, only the first has."""
    torch.manual_seed(7)
    for frame, target in zip(*clip(30), strict=True):
        yield {"input_0": frame, "input_1": torch.zeros(HISTORY, HEIGHT, WIDTH), "target_0": target}
