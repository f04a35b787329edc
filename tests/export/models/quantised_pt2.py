"""Saves a program that is already quantised, with known scales: `quantised_pt2.py FOLDER`."""

import sys

import torch
import torch.ao.quantization.fx._decomposed

ops = torch.ops.quantized_decomposed


def rounded(values, scale, zero_point):
    parameters = (scale, zero_point, -128, 127, torch.int8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(values, *parameters), *parameters)


class Squash(torch.nn.Module):
    def forward(self, x):
        return rounded(torch.sigmoid(rounded(x, 1 / 16, 3)), 1 / 256, -128)


example = (torch.linspace(-6, 6, 64).reshape(2, 32),)
torch.export.save(torch.export.export(Squash(), example), f"{sys.argv[1]}/squash.pt2")
