"""Mends ExecuTorch's lowering of a bilinear resize by a factor that gives no whole size.

PyTorch then samples by the factor that it was given, and ExecuTorch by the ratio of the two sizes.
"""

import functools
from fractions import Fraction
from typing import Any

_MAX_DENOMINATOR = 512  # TOSA's numerator, which is doubled, may be up to 2048


@functools.cache
def install() -> None:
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
