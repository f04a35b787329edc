"""The network of a temporal upscaler. For each new pixel it says how much of this frame to blend into the history.

    nxlab submit examples/upscaler --dataset examples/upscaler/scene.py --feed upscaled=history --virtual 1

The shaders round it do the sampling and the blending. train.py made its weights.
"""

import json
from pathlib import Path

import torch
from torch import nn

HERE = Path(__file__).parent
FEATURES = (
    8  # for each of a pixel's four new ones: how near this frame's sample is, and how far off the history
)


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(FEATURES, 8, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 4, kernel_size=1),
        nn.Sigmoid(),
    )


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    _, width, height, _ = json.loads((HERE / "scenario.json").read_text())["resources"][0]["image"]["dims"]
    model = network()
    model.load_state_dict(torch.load(HERE / "weights.pt"))
    example = torch.rand(1, FEATURES, height, width).contiguous(memory_format=torch.channels_last)
    return model.to(memory_format=torch.channels_last), (example,)
