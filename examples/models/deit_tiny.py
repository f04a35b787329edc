"""DeiT-tiny (12 blocks, 224 × 224) in int8. The weights are random: use it for timing, not accuracy."""

from collections.abc import Iterator

import torch
from torch import nn

PRECISION = "int8"
RANDOM_WEIGHTS = True
DEPTH, WIDTH, HEADS = 12, 192, 3
IMAGE, PATCH = 224, 16
TOKENS = (IMAGE // PATCH) ** 2 + 1


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(tokens).reshape(1, TOKENS, 3, HEADS, WIDTH // HEADS)
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind(0)
        weights = torch.softmax((query * (WIDTH // HEADS) ** -0.5) @ key.transpose(-2, -1), dim=-1)
        return self.merge((weights @ value).transpose(1, 2).reshape(1, TOKENS, WIDTH))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens + self.attention(tokens)
        return tokens + self.mlp(tokens)


class DeiT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)
        self.class_token = nn.Parameter(0.5 * torch.randn(1, 1, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(1, TOKENS, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(WIDTH)
        self.classifier = nn.Linear(WIDTH, 1000)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        patches = self.patches(image).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token, patches], dim=1) + self.positions
        return self.classifier(self.norm(self.blocks(tokens))[:, 0])


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return DeiT(), (torch.randn(1, 3, IMAGE, IMAGE),)


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    for _ in range(4):
        yield (torch.randn(1, 3, IMAGE, IMAGE),)
