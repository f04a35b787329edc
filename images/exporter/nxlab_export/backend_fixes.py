"""Mends faults of ExecuTorch's Arm backend."""

import functools
from fractions import Fraction
from typing import Any

import torch

from nxlab_export.locations import kind_of

_MAX_DENOMINATOR = 512  # TOSA's numerator, which is doubled, may be up to 2048


def with_clamps(module: Any) -> Any:
    """PyTorch leaves out a Hardtanh's upper limit if it is 1, and the backend then fails to read it."""
    for node in module.graph.nodes:
        if kind_of(node) in ("hardtanh", "hardtanh_") and node.args[2:] in ((), (1,)) and not node.kwargs:
            node.target = torch.ops.aten.clamp.default
            node.args = (node.args[0], node.args[1] if node.args[1:] else -1.0, 1.0)
    module.recompile()
    return module


@functools.cache
def install() -> None:
    """Where a bilinear resize gives no whole size, PyTorch samples by its factor, not by the ratio of the sizes."""
    from executorch.backends.arm._passes.rewrite_upsample import RewriteUpsamplePass

    theirs = RewriteUpsamplePass.get_resize_parameters_1d

    def parameters(size: int, wanted: int, *settings: Any, **keywords: Any) -> Any:
        match settings:
            case (False, "bilinear", float() | int() as factor) if wanted not in (size, size * factor):
                up, down = Fraction(factor).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio()
                offset = down - up  # pixels are sampled at their centres
                return 2 * up, 2 * down, offset, 2 * down * (wanted - 1) - 2 * up * (size - 1) + offset
        return theirs(size, wanted, *settings, **keywords)

    RewriteUpsamplePass.get_resize_parameters_1d = staticmethod(parameters)
