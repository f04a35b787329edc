"""Models whose inputs, or whose .tosa files, need care."""

import torch
import torch.ao.quantization.fx._decomposed

ops = torch.ops.quantized_decomposed


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, *others):
        return self.function(x, *others)


def rounded(values, scale, zero_point):
    parameters = (scale, zero_point, -128, 127, torch.int8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(values, *parameters), *parameters)


def twice():
    """Doubles its input, which enters the VGF quantised in two ways."""
    module = Function(lambda x: rounded(rounded(x, 1 / 255, -128) + rounded(x, 1 / 100, 0), 1 / 100, -100))
    return module, (torch.rand(1, 3, 12, 16).contiguous(memory_format=torch.channels_last),)


def warp():
    """A shader, which the TOSA reference model cannot run."""
    module = Function(lambda x, grid: torch.nn.functional.grid_sample(x, grid, align_corners=False) * 0.5)
    return module, (torch.rand(1, 4, 12, 12), torch.rand(1, 12, 12, 2))


def power():
    """TOSA leaves 0 to the power of 0 undefined, so the reference model refuses such a sample."""
    return Function(torch.pow), (torch.rand(1, 8) + 1, torch.rand(1, 8))
