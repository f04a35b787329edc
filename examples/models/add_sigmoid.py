"""The smallest useful model: two inputs, two operators, no weights."""

from collections.abc import Iterator

import torch


class AddSigmoid(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(a + b)


def build() -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    return AddSigmoid(), (torch.randn(1, 4, 16, 16), torch.randn(1, 4, 16, 16))


def calibration() -> Iterator[tuple[torch.Tensor, ...]]:
    """nxlab holds some of these out, to judge what quantising lost."""
    for _ in range(16):
        yield build()[1]
