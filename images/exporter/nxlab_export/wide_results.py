"""Lets an int8 convolution write int16, as widths.py has it do."""

import functools
from typing import Any

import torch


@functools.cache
def install() -> None:
    """The backend takes such a result for int8 until it has lowered its readers, which then get int8's accumulator.

    A cast gives it its type from the start. Once the convolution is lowered, the backend drops the cast as idle.
    """
    from executorch.backends.arm._passes import ArmPass, InsertRescaleInt32Pass
    from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_before
    from executorch.backends.arm._passes.arm_pass_utils import create_node
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import PassResult

    class TypeWideResults(ArmPass):  # type: ignore[misc]
        _passes_required_after = frozenset[type]()

        def call(self, module: Any) -> Any:
            layers = module.graph.find_nodes(op="call_function", target=ops.edge.aten.convolution.default)
            if not (widening := list(filter(_widens, layers))):
                return PassResult(module, False)
            for node in widening:
                readers, target = list(node.users), ops.edge.dim_order_ops._to_dim_order_copy.default
                with module.graph.inserting_after(node):
                    cast = create_node(module.graph, target, (node,), {"dtype": torch.int16}, from_node=node)
                for reader in readers:
                    reader.replace_input_with(node, cast)
            module.recompile()
            return PassResult(super().call(module).graph_module, True)

    register_pass_insertions_before(InsertRescaleInt32Pass, [TypeWideResults()])


def _widens(node: Any) -> bool:
    reads, writes = (node.meta.get(key, {}).get(0) for key in ("input_qparams", "output_qparams"))
    return bool(reads and writes) and (reads.dtype, writes.dtype) == (torch.int8, torch.int16)
