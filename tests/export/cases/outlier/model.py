"""One channel of body.2 is so large that int8 leaves the others no steps. body.4 reads them."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        convs = [nn.Conv2d(3 if at == 0 else 4, 4, 1) for at in range(4)]
        self.body = nn.Sequential(*(one for conv in convs for one in (conv, nn.ReLU())))
        self.head = nn.Conv2d(4, 3, 1)
        with torch.no_grad():
            for conv in (*convs, self.head):
                conv.weight.mul_(0.1)
                conv.bias.zero_()
                conv.weight[:3, :3, 0, 0] += torch.eye(3)
            convs[1].bias[3] = 200
            convs[2].weight[:, 3] = 0

    def forward(self, frame):
        return self.head(self.body(frame)) * 0.5 + frame * 0.5


def build():
    return Net(), (torch.rand(1, 3, 12, 12),)


def dataset():
    for _ in range(16):
        yield {"input_0": torch.rand(1, 3, 12, 12)}
