"""Arm's quantiser folds the product into the convolution's weights."""

import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(1, 1, 1, bias=False)
        torch.nn.init.constant_(self.conv.weight, 3)

    def forward(self, frame):
        return self.conv(frame) * 0.5


def build():
    return Net(), (torch.rand(1, 1, 8, 8),)


def calibration():
    for _ in range(8):
        yield (torch.rand(1, 1, 8, 8),)
