"""Works out beforehand what a model computes from no input and no weight, such as an attention mask."""

import operator
from typing import Any

import torch

from nxlab_export.torch_inputs import Inputs


def folded(program: Any, example: Inputs) -> Any | None:
    """None unless some of that is int64, as torch.arange makes it, which TOSA lacks."""
    if not any(_is_wide(node.meta.get("val")) for node in _constant_nodes(program.graph)):
        return None
    # With no operator that writes in place, a constant stays one.
    module = program.run_decompositions({}).module(check_guards=False)
    fold(module, _constant_nodes(module.graph))
    return example.trace(module)


def fold(module: Any, nodes: list[Any]) -> None:
    """Makes buffers of those nodes, which read nothing but each other."""
    values: dict[Any, Any] = {}
    for node in nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        is_literal = node.op == "get_attr"
        values[node] = (
            operator.attrgetter(node.target)(module) if is_literal else node.target(*args, **kwargs)
        )
    for node, value in reversed(values.items()):
        if node.users and isinstance(value, torch.Tensor):
            module.register_buffer(name := f"nxlab_{node.name}", value.detach().contiguous())
            with module.graph.inserting_before(node):
                node.replace_all_uses_with(module.graph.get_attr(name))
        if not node.users:
            module.graph.erase_node(node)
    module.recompile()


def _constant_nodes(graph: Any) -> list[Any]:
    found: dict[Any, None] = {}
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_literal = node.op == "get_attr" and "lifted_tensor" in node.target  # a number in the model's code
        is_computed = node.op == "call_function" and not is_random
        if is_literal or (is_computed and all(one in found for one in node.all_input_nodes)):
            found[node] = None
    return list(found)


def _is_wide(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.int64
