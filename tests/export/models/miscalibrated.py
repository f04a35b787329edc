import torch

PRECISION = "int8"


def build(peak=1):
    global PEAK
    PEAK = peak
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(8, 3, 3, padding=1)
    return torch.nn.Sequential(*layers), (torch.rand(1, 3, 16, 16),)


def calibration():
    """With a peak of 255, the classic slip: 0 to 255 for a model that takes 0 to 1."""
    for _ in range(4):
        yield (torch.rand(1, 3, 16, 16) * PEAK,)
