"""Lets a PyTorch model take uint8, which the backend lacks. The VGF takes the same values as int16."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from nxlab_export import delegation
from nxlab_export.locations import kind_of, writes_in_place
from nxlab_export.torch_inputs import Inputs

_MOVING = {
    "permute",
    "transpose",
    "view",
    "reshape",
    "flatten",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "slice",
}
_MOVING |= {"select", "flip", "clone"}


def widened(given: Any) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda one: one.short() if one.dtype == torch.uint8 else one, given
    )


def taking_int16(program: Any, example: Inputs) -> tuple[Any, Inputs] | None:
    """Gives None unless the model takes bytes, and only moves them until it makes floats of them."""
    if not any(_dtype(node) == torch.uint8 for node in delegation.user_inputs(program)):
        return None
    module = program.module(check_guards=False)
    bytes_ = [node for node in module.graph.nodes if _dtype(node) == torch.uint8]
    ends = [user for node in bytes_ for user in node.users if user not in bytes_]
    checks = [node for node in ends if kind_of(node) == "_assert_tensor_metadata"]
    if not all(node.op == "placeholder" or kind_of(node) in _MOVING for node in bytes_) or not all(
        _dtype(node) == torch.float32 and kind_of(node) in ("to", "div", "mul", "sub", "add")
        for node in ends
        if node not in checks
    ):
        return None
    for node in dict.fromkeys(ends):
        if kind_of(node) == "to" and writes_in_place(module.graph):  # Each must stay a copy of its own.
            node.target, node.args, node.kwargs = torch.ops.aten.clone.default, node.args[:1], {}
        elif kind_of(node) == "to":
            node.replace_all_uses_with(node.args[0])
        if kind_of(node) == "to" or node in checks:
            module.graph.erase_node(node)
    first = next(node for node in module.graph.nodes if node.op not in ("placeholder", "get_attr"))
    for node in (node for node in bytes_ if node.op == "placeholder"):
        with module.graph.inserting_before(first):
            real = module.graph.call_function(torch.ops.aten.to.dtype, (node, torch.float32))
        node.replace_all_uses_with(real, lambda user, real=real: user is not real)
    module.recompile()
    example = example.with_leaves(widened(example.leaves))
    return example.trace(module), example


def _dtype(node: Any) -> Any:
    return getattr(node.meta.get("val"), "dtype", None)
