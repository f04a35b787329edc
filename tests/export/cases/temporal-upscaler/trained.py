"""The upscaler, briefly trained on narrow strips and built for a width of 1920."""

import torch
import torch.nn.functional as F
from taau import TAAU

HEIGHT, FEATURES = 4, 4


def sample(width):
    """A pattern that has moved a few pixels since the history was drawn, and a noisy half-size frame of it."""
    x = torch.arange(2 * width).float()
    pitch, phase, shift = 0.3 + torch.rand(1, 3, 1, 1), torch.rand(1, 3, 1, 1) * 6, (torch.rand(()) - 0.5) * 8

    def drawn(moved):
        return (0.5 + 0.4 * torch.sin((x + moved) * pitch + phase)).expand(1, 3, 2 * HEIGHT, -1).contiguous()

    def noisy(image, by):
        return (image + by * torch.randn_like(image)).clamp(0, 1)

    motion = torch.zeros(1, 2, HEIGHT, width)
    motion[:, 0] = -shift / width
    return (noisy(F.avg_pool2d(drawn(0), 2), 0.03), motion, noisy(drawn(shift), 0.02)), drawn(0)


def build():
    small = TAAU(HEIGHT, 32, FEATURES)
    optimiser = torch.optim.Adam(small.parameters(), 0.01)
    for _ in range(120):
        inputs, target = sample(32)
        optimiser.zero_grad()
        F.mse_loss(small(*inputs), target).backward()
        optimiser.step()
    model = TAAU(HEIGHT, 960, FEATURES)
    model.load_state_dict(small.state_dict())
    return model, sample(960)[0]


def calibration():
    for _ in range(8):
        yield sample(960)[0]


def dataset():
    for _ in range(4):
        yield sample(960)
