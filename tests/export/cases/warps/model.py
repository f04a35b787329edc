"""Warps as people write them."""

import itertools

import torch
import torch.nn.functional as F

KINDS = list(itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)))
H, W = 4, 1920


class Every(torch.nn.Module):
    def forward(self, image, grid):
        return torch.cat([F.grid_sample(image, grid, *kind) for kind in KINDS], 1)


def every():
    """Two images of five channels, far outside ±1, and a grid that goes round them more than once."""
    return Every(), (torch.rand(2, 5, 6, 7) * 30 - 10, torch.rand(2, 9, 11, 2) * 8 - 4)


class Flow(torch.nn.Module):
    """A layer gives the flow in pixels, and the grid is made from it in place."""

    def __init__(self):
        super().__init__()
        self.flow = torch.nn.Conv2d(1, 2, 1)
        self.after = torch.nn.Conv2d(1, 1, 1)
        torch.nn.init.ones_(self.after.weight)

    def forward(self, image, hint):
        ys, xs = torch.meshgrid(torch.arange(H), torch.arange(W), indexing="ij")
        grid = torch.stack([xs, ys])[None].float() + self.flow(hint)
        grid[:, 0] = 2.0 * grid[:, 0].clone() / (W - 1) - 1.0
        grid[:, 1] = 2.0 * grid[:, 1].clone() / (H - 1) - 1.0
        return self.after(F.grid_sample(image, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True))


class Shared(torch.nn.Module):
    """The motion is also a feature, beside one that is far larger."""

    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Conv2d(3, 1, 1)

    def forward(self, image, motion):
        ys, xs = torch.meshgrid(torch.arange(H) + 0.5, torch.arange(W) + 0.5, indexing="ij")
        grid = (torch.stack([xs, ys], -1) + motion.permute(0, 2, 3, 1)) / torch.tensor([W / 2, W / 2]) - 1
        warped = F.grid_sample(image, grid, padding_mode="border", align_corners=False)
        return warped, self.mix(torch.cat([motion, image * 5000], 1))


def stripes():
    return (0.5 + 0.5 * torch.sin(torch.arange(W) * torch.pi / 8)).expand(1, 1, H, W).contiguous()


def flow():
    return Flow(), (stripes(), torch.rand(1, 1, H, W) * 4)


def shared():
    return Shared(), (stripes(), torch.rand(1, 2, H, W) * 8 - 4)


def volume():
    class Volume(torch.nn.Module):
        def forward(self, table, colours):
            return F.grid_sample(table, colours, align_corners=True) * 2

    return Volume(), (torch.rand(1, 3, 4, 4, 4), torch.rand(1, 1, 4, 4, 3))
