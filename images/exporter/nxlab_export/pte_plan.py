"""Reads what a .pte's method takes and gives, and runs it on ExecuTorch's runtime."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from nxlab_export import delegation
from nxlab_export.answer import Array, Instruction, Operator, Tensor
from nxlab_export.delegation import Port
from nxlab_export.failures import RefusalError
from nxlab_export.locations import place
from nxlab_export.runtime_checks import PTE

DELEGATES = {"cpu": "XnnpackBackend", "gpu": "VulkanBackend", "nx+cpu": "VgfBackend"}


def dtype_of(tensor: Any) -> Any:
    from executorch.exir.tensor import get_scalar_type

    return get_scalar_type(tensor.scalar_type)


def ports(plan: Any, role: str, positions: Sequence[int], entry: str) -> list[Port]:
    """Describes the tensors among the method's inputs or outputs. `positions` are the model's own for them."""
    held = [plan.values[index].val for index in (plan.inputs if role == "input" else plan.outputs)]
    found: list[Port] = []
    for position, one in zip(positions, held, strict=True):
        if not hasattr(one, "sizes"):
            continue
        uid, order, dtype = f"{role}_{position}", tuple(one.dim_order), dtype_of(one)
        if dtype == torch.bfloat16 or dtype.is_complex:
            raise _unfit(f"{uid} of {entry} is {dtype}, which nxlab cannot store. Use float32 or float16.")
        if order != tuple(sorted(order)) and order not in delegation.LAYOUTS:
            raise _unfit(f"{uid} of {entry} is neither contiguous nor channels-last. Add .contiguous().")
        tensor = Tensor(position, uid, len(found), uid, delegation.LAYOUTS.get(order))
        tensor.shape, tensor.dtype = [one.sizes[axis] for axis in order], str(dtype).removeprefix("torch.")
        found.append(Port(tensor, dtype, order, None))
    return found


def _unfit(message: str) -> RefusalError:
    return RefusalError("workload", "unsupported-boundary", message)


def instructions(plan: Any) -> list[Instruction]:
    """Lists the calls of kernels and delegates. An ETDump numbers them so."""
    found = []
    for number, step in enumerate(one.instr_args for one in plan.chains[0].instructions):
        if type(step).__name__ == "DelegateCall":
            found.append(Instruction(number, plan.delegates[step.delegate_index].id))
        elif type(step).__name__ == "KernelCall":
            found.append(Instruction(number, None, [Operator(_kernel(plan.operators[step.op_index]))]))
    return found


def operators(nodes: Iterable[Any]) -> list[Operator]:
    """Names the model's own operators among an edge program's nodes, each with its module and line."""
    named = [Operator(node.target.__name__, place(node)) for node in nodes if hasattr(node.target, "_schema")]
    return [one for one in named if not one.name.startswith("quantized_decomposed.")]


def _kernel(operator: Any) -> str:
    return f"{operator.name}.{operator.overload}".removesuffix(".").replace("::", ".")


def _runtime() -> Any:
    from executorch.runtime import Runtime

    importlib.import_module("executorch.kernels.quantized")
    return Runtime.get()


def require_kernels(listed: Sequence[Instruction], entry: str) -> None:
    """A .pte with an operator that has no kernel is written without complaint, and then cannot be loaded."""
    known = {name.replace("::", ".") for name in _runtime().operator_registry.operator_names}
    called = (one for step in listed if step.delegate is None for one in step.operators)
    if lacking := list(dict.fromkeys(str(one) for one in called if one.name not in known)):
        lines = [f"ExecuTorch's runtime has no kernel for these operators of {entry}:"]
        lines += [*(f"  {one}" for one in lacking), "Replace them, or move them out of the model."]
        raise RefusalError("workload", "unsupported-operator", "\n".join(lines), lacking)


def run(method: str, inputs: list[Any], gives: list[Port], at: Sequence[int]) -> list[Array]:
    """Runs model.pte from its first state. `at` says where each of `gives` is among the method's outputs."""
    try:
        results = _runtime().load_program(PTE).load_method(method).execute(inputs)
    except RuntimeError as error:
        message = f"ExecuTorch's runtime could not run the .pte: {error}. Its own lines are in export.log."
        raise RefusalError("workload", "validation-failed", message) from error
    return [port.stored(results[index]).copy() for port, index in zip(gives, at, strict=True)]
