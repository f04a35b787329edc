"""Saves one recurrent model as a .pt2 and an .onnx, with open sizes: `blend_pytorch.py FOLDER`.

It gives (relu(edges) + history / 2, edges), where edges is a convolution of the frame with kernel.npy.
"""

import os
import sys

import numpy as np
import torch

os.chdir(sys.argv[1])
np.save("kernel.npy", kernel := np.random.default_rng(0).normal(0, 0.1, (3, 3, 3, 3)).astype("f4"))


class Blend(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 3, padding=1, bias=False)
        self.conv.weight.data = torch.from_numpy(kernel)

    def forward(self, frame, history):
        edges = self.conv(frame)
        return torch.relu(edges) + history * 0.5, edges


torch.manual_seed(0)
example = tuple(torch.rand(1, 3, 8, 10).contiguous(memory_format=torch.channels_last) for _ in range(2))
opened = {2: torch.export.Dim("height", min=4, max=64), 3: torch.export.Dim("width", min=4, max=64)}
torch.export.save(torch.export.export(Blend(), example, dynamic_shapes=[opened] * 2), "blend.pt2")
names = ["frame", "history"]
torch.onnx.export(
    Blend(),
    example,
    "blend.onnx",
    dynamo=False,
    input_names=names,
    output_names=["mixed", "edges"],
    dynamic_axes={name: {2: "height", 3: "width"} for name in names},
)
