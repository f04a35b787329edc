"""Mends faults of ExecuTorch's Arm backend."""

import functools
from fractions import Fraction
from typing import Any

import torch

from nxlab_export.locations import kind_of

_MAX_DENOMINATOR = 512  # TOSA's numerator, which is doubled, may be up to 2048


def with_clamps(module: Any) -> Any:
    """PyTorch leaves out a Hardtanh's upper limit if it is 1, and the quantiser then fails to read it."""
    for node in module.graph.nodes:
        if kind_of(node) in ("hardtanh", "hardtanh_") and node.args[2:] in ((), (1,)) and not node.kwargs:
            node.target = torch.ops.aten.clamp.default
            node.args = (node.args[0], node.args[1] if node.args[1:] else -1.0, 1.0)
    module.recompile()
    return module


def with_fixed_sizes(module: Any) -> Any:
    """The quantiser's passes give a buffer symbolic sizes, which spread, and on which a later norm fails."""
    for node in module.graph.find_nodes(op="placeholder"):
        if mode := getattr(node.meta.get("val"), "fake_mode", None):
            mode.static_shapes = True
    return module


@functools.cache
def install() -> None:
    _mend_bilinear()
    _mend_moved_permutes()
    _state_hardtanh_limits()
    _fuse_any_batch_norm()


def _fuse_any_batch_norm() -> None:
    """The backend takes a weight or a bias that is not a parameter for none at all."""
    from executorch.backends.arm._passes import arm_pass_utils, fuse_batch_norm2d_pass

    fuse_batch_norm2d_pass.get_param = fuse_batch_norm2d_pass.get_buffer = arm_pass_utils.get_param_tensor


def _state_hardtanh_limits() -> None:
    """The backend fails in the same way on a model that nxlab did not quantise."""
    from executorch.backends.arm._passes import FuseQuantizedActivationPass as Fusing
    from executorch.exir.dialects._ops import ops

    is_fuseable = Fusing._is_fuseable_quantized_activation

    def with_limits(node: Any) -> bool:
        """At every precision, this is the first to read them."""
        if node.target == ops.edge.aten.hardtanh.default and not node.kwargs:
            node.args += (-1.0, 1.0)[len(node.args) - 1 :]
        return bool(is_fuseable(node))

    Fusing._is_fuseable_quantized_activation = staticmethod(with_limits)


def _mend_moved_permutes() -> None:
    """Keeps a permute where it is in the two cases in which the backend loses it while moving it up the graph."""
    from executorch.backends.arm._passes import PropagateViewCopyPermuteUpPass as Moving

    may_cross, split = Moving._can_move_through_elementwise, Moving._maybe_split_upwards_cat_fanout

    def may_cross_first(self: Any, permute: Any, frontier: Any, node: Any) -> bool:
        """It goes onto the first operand, which in `1 - x` is not the tensor."""
        first, *others = node.all_input_nodes or [None]
        is_tensor = not others or first.meta["val"].numel() == node.meta["val"].numel()
        return bool(is_tensor and may_cross(self, permute, frontier, node))

    def split_distinct(self: Any, permute: Any, node: Any) -> bool:
        """An operand that is joined twice would be joined once."""
        repeats = (
            node.args
            and isinstance(node.args[0], list | tuple)
            and len(set(node.args[0])) < len(node.args[0])
        )
        return not repeats and bool(split(self, permute, node))

    Moving._can_move_through_elementwise = may_cross_first
    Moving._maybe_split_upwards_cat_fanout = split_distinct


def _mend_bilinear() -> None:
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
