"""Mends faults of ExecuTorch's Arm backend."""

import functools
from fractions import Fraction
from typing import Any

_MAX_DENOMINATOR = 512  # TOSA's numerator, which is doubled, may be up to 2048


@functools.cache
def install() -> None:
    _sample_by_factor()
    _give_hardtanh_its_defaults()


def _give_hardtanh_its_defaults() -> None:
    """PyTorch leaves out a limit of -1 or 1, and the backend reads both."""
    from executorch.backends.arm._passes.fuse_quantized_activation_pass import FuseQuantizedActivationPass

    theirs = FuseQuantizedActivationPass._is_fuseable_quantized_activation

    def is_fuseable(node: Any) -> Any:
        if ".hardtanh." in getattr(node.target, "__name__", ""):
            node.args = (*node.args, *(None, -1.0, 1.0)[len(node.args) :])
        return theirs(node)

    FuseQuantizedActivationPass._is_fuseable_quantized_activation = staticmethod(is_fuseable)


def _sample_by_factor() -> None:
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
