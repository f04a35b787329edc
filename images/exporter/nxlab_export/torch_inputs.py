"""The arguments of one call of a PyTorch model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from nxlab_export.samples import Row


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, given: Any) -> "Inputs":
        """From a tuple or list of arguments, a dictionary of keyword arguments, or one tensor."""
        if isinstance(given, Mapping):
            return cls((), dict(given)).dense()
        return cls(tuple(given) if isinstance(given, tuple | list) else (given,), {}).dense()

    def dense(self) -> "Inputs":
        """A copy in which each tensor is contiguous or channels-last, the two layouts of a VGF."""
        return Inputs(*pytree.tree_map_only(torch.Tensor, _dense, (self.args, self.kwargs)))

    @property
    def leaves(self) -> list[Any]:
        return list(pytree.tree_leaves((self.args, self.kwargs)))

    def with_leaves(self, leaves: list[Any]) -> "Inputs":
        return Inputs(*pytree.tree_unflatten(leaves, pytree.tree_structure((self.args, self.kwargs))))

    def with_row(self, row: Row) -> "Inputs":
        """Takes the row's values, in its own types and memory formats."""
        return self.with_leaves(
            [
                leaf
                if array is None
                else torch.empty_like(leaf).copy_(torch.tensor(array).reshape(leaf.shape))
                for leaf, array in zip(self.leaves, row, strict=True)
            ]
        )

    def through(self, module: Any) -> list[Any]:
        """The module's flattened outputs. It gets a copy, since it may write to its inputs."""
        copy = self.dense()
        with torch.no_grad():
            return list(pytree.tree_leaves(module(*copy.args, **copy.kwargs)))

    def trace(self, module: Any) -> Any:
        copy = self.dense()
        return torch.export.export(module, copy.args, copy.kwargs)


def as_row(leaves: list[Any]) -> Row:
    """NumPy has no bfloat16, so that is widened."""
    return [
        (one.float() if one.dtype == torch.bfloat16 else one).detach().numpy()
        if isinstance(one, torch.Tensor)
        else None
        for one in leaves
    ]


def _dense(tensor: Any) -> Any:
    channels_last = not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor.detach().clone(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    )


def outline(inputs: Inputs) -> str:
    return ", ".join(
        f"{str(leaf.dtype).removeprefix('torch.')} {list(leaf.shape)}"
        if isinstance(leaf, torch.Tensor)
        else type(leaf).__name__
        for leaf in inputs.leaves
    )
