"""A .pte whose one VGF is the whole model. ExecuTorch's own runtime says what is right."""

import importlib
import shutil
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nxlab_export import checks, delegation
from nxlab_export.answer import OUT, VGF, Made, Request, Tensor, precision_of, save, stage
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise
from nxlab_export.pte_plan import DELEGATES, dtype_of
from nxlab_export.torch_inputs import Inputs, as_row

_QUANTISERS = ("quantized_decomposed::quantize_per_tensor", "quantized_decomposed::dequantize_per_tensor")
_COPIES = ("dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order", "aten::_to_copy")


@dataclass(frozen=True)
class _Conversion:
    source: int  # an index into the method's values
    scaling: tuple[Any, ...] | None  # scale, zero point and limits


def export(request: Request) -> Made:
    made, program = Made(), read(request)
    plans = {plan.name: plan for plan in program.execution_plan}
    plan = plans.get("forward") or next(
        (one for one in plans.values() if one.delegates), program.execution_plan[0]
    )
    require_backend(plan, request)
    call, conversions = _only_delegate(plan, request.entry)
    VGF.write_bytes(program.backend_delegate_data[plan.delegates[call.delegate_index].processed.index].data)
    shutil.copyfile(request.path, OUT / "model.pte")
    takes, gives = _ports(plan, call, conversions, request.entry)
    made.inputs, made.outputs = [port.tensor for port in takes], [port.tensor for port in gives]

    example = recorded_example(request, plan, made) or _noise(plan, takes)
    inputs = [port.stored(example[port.tensor.position]) for port in takes]
    made.precision = precision_of(inputs)
    save(OUT, made.inputs, inputs)
    stage("Computing expected outputs on ExecuTorch's VGF runtime")
    try:
        results = _run(request, plan.name, example)
    except RuntimeError as error:
        cure = "If ML SDK 0.11 made it, use --toolchain executorch-1.6.0."
        made.warn("unchecked", f"Outputs will be unchecked: ExecuTorch's runtime says {error}. {cure}")
        return made
    checks.require_finite(request.entry, as_row(results))
    expected = [port.stored(results[port.tensor.position]) for port in gives]
    save(OUT / "expected", made.outputs, expected)
    made.expected_by = "ExecuTorch's VGF runtime"
    for tensor, array in zip(made.outputs, expected, strict=True):
        tensor.tolerance = checks.plain_tolerance(array)
    checks.warn_of_weak_checks(made, expected)
    return made


def read(request: Request) -> Any:
    from executorch.exir._serialize._program import deserialize_pte_binary

    content = request.path.read_bytes()
    if content[4:6] != b"ET":
        raise bad_model(f"{request.entry} is not an ExecuTorch program.")
    try:
        return deserialize_pte_binary(content).program
    except Exception as error:  # flatc's, or a segment's
        raise bad_model(f"{request.entry} is damaged or cut short.") from error


def require_backend(plan: Any, request: Request) -> None:
    """A .pte is lowered already, so its delegates say which backend it is for."""
    held = sorted({one.id for one in plan.delegates})
    fitting = [name for name, delegate in DELEGATES.items() if delegate in held] or ["portable"]
    if others := [one for one in held if one not in DELEGATES.values()]:
        problem, cure = f"needs {', '.join(others)}, which nxlab does not run", "Submit its .py or .pt2."
    elif request.backend in fitting[-1:] or (request.backend == "nx" and "nx+cpu" in fitting):
        return
    else:
        lowered = f"is lowered for {' and '.join(held)}" if held else "has no delegate"
        problem = (
            f"{lowered}, so it {'holds no VGF' if request.backend == 'nx' else 'is for another backend'}"
        )
        cure = f"Give --backend {fitting[-1]}, or submit its .py or .pt2 for {request.backend}."
    raise RefusalError("workload", "no-delegation", f"{request.entry} {problem}. {cure}")


def _only_delegate(plan: Any, entry: str) -> tuple[Any, dict[int, _Conversion]]:
    """The call, and the conversions around it by the value that each writes."""
    calls, conversions, left = [], {}, Counter[str]()
    for step in (one.instr_args for chain in plan.chains for one in chain.instructions):
        kind = type(step).__name__
        if kind == "DelegateCall" and (backend := plan.delegates[step.delegate_index].id) != "VgfBackend":
            left[f"a part for {backend}"] += 1
        elif kind == "DelegateCall":
            calls.append(step)
        elif kind == "KernelCall":
            name, values = plan.operators[step.op_index].name, [plan.values[at].val for at in step.args]
            if name in _QUANTISERS and hasattr(values[1], "double_val"):
                scaling = (float(values[1].double_val), *(value.int_val for value in values[2:5]))
                conversions[step.args[-1]] = _Conversion(step.args[0], scaling)
            elif name in _COPIES and (
                len(types := {dtype_of(values[0]), dtype_of(values[-1])}) == 1
                or types == {torch.int32, torch.int64}
            ):
                conversions[step.args[-1]] = _Conversion(step.args[0], None)
            else:
                left[name] += 1
        elif kind != "FreeCall":
            left["control flow"] += 1
    if len(calls) == 1 and not left:
        return calls[0], conversions
    problem = f"is only partly delegated, in {len(calls)} VGF(s)" if calls else "holds no VGF"
    named = [f"  {name}{f', {count} times' if count > 1 else ''}" for name, count in left.most_common(20)]
    cure = "Run it whole with --backend nx+cpu, or submit its .py or .pt2: that names each operator's line."
    lines = [f"{entry} {problem}, so no VGF is the whole model. Left on the CPU:", *named, cure]
    raise RefusalError("workload", "partial-delegation" if calls else "no-delegation", "\n".join(lines))


def _ports(
    plan: Any, call: Any, conversions: dict[int, _Conversion], entry: str
) -> tuple[list[delegation.Port], list[delegation.Port]]:
    """In the VGF's order. The call's arguments are its inputs, and then its outputs."""

    def origin(value: int) -> tuple[int, Any]:
        scalings = set()
        for _ in conversions:
            if value in conversions:
                scalings.add(conversions[value].scaling)
                value = conversions[value].source
        if len(scalings := scalings - {None}) > 1:
            raise _unfit(f"{entry} quantises a tensor anew outside its VGF")
        return value, next(iter(scalings), None)

    def port(tensor: Tensor, value: int, scaling: Any) -> delegation.Port:
        held = plan.values[value].val
        if int(held.shape_dynamism):
            raise _unfit(f"{tensor.uid} of {entry} has a dynamic shape")
        order = tuple(held.dim_order)
        tensor.layout = delegation.LAYOUTS.get(order)
        tensor.scale, tensor.zero_point = scaling[:2] if scaling else (None, None)
        return delegation.Port(tensor, dtype_of(held), order, scaling[2:] if scaling else None)

    results = {}
    for position, value in reversed(list(enumerate(plan.outputs))):
        results[origin(value)[0]] = position, origin(value)[1]
    takes: list[delegation.Port] = []
    gives: list[delegation.Port] = []
    for value in call.args:
        source, scaling = origin(value)
        if source in plan.inputs:
            position, index = plan.inputs.index(source), len(takes)
            twice = any(one.tensor.position == position for one in takes)
            uid = f"input_{position}_{index}" if twice else f"input_{position}"
            takes.append(port(Tensor(position, uid, index, uid), value, scaling))
        elif value in results:
            position, scaling = results[value]
            gives.append(
                port(Tensor(position, f"output_{position}", len(gives), f"output_{position}"), value, scaling)
            )
        else:
            raise _unfit(f"The VGF in {entry} reads or writes state that is not an input or output")
    return takes, gives


def _unfit(problem: str) -> RefusalError:
    cure = "Export it with static shapes, and pass any state in and out."
    return RefusalError("workload", "unsupported-boundary", f"{problem}. {cure}")


def blanks(plan: Any) -> list[Any]:
    found = []
    for held in (plan.values[index].val for index in plan.inputs):
        if hasattr(held, "sizes"):
            found.append(torch.empty_permuted(held.sizes, held.dim_order, dtype=dtype_of(held)).zero_())
        else:
            found.append(next(iter(vars(held).values()), None))
    return found


def _noise(plan: Any, takes: list[delegation.Port]) -> list[Any]:
    """Over the whole calibrated range of a quantised input."""
    random, example = np.random.default_rng(0), blanks(plan)
    for port in takes:
        blank, tensor = example[port.tensor.position], port.tensor
        values = noise(blank.numpy(), random)
        if port.limits and tensor.scale is not None:
            values = (random.integers(*port.limits, blank.shape) - tensor.zero_point) * tensor.scale
        blank.copy_(torch.as_tensor(values))
    return example


def recorded_example(request: Request, plan: Any, made: Made) -> list[Any] | None:
    """The ETRecord gives the tensors' names and the example inputs."""
    from executorch.devtools.etrecord import parse_etrecord

    path = next((one for one in request.path.parent.iterdir() if one.suffix.lower() == ".etrecord"), None)
    if path is None:
        return None
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    try:
        with users_fault(f"{path.name} cannot be read"):
            program = parse_etrecord(str(path)).exported_program
            leaves = Inputs(*program.example_inputs).leaves if program and program.example_inputs else None
    except RefusalError as error:
        made.warn("etrecord-unused", f"{error}. The .pte runs without it.")
        return None
    empty = blanks(plan)
    if leaves and [getattr(one, "shape", None) for one in leaves] != [
        getattr(one, "shape", None) for one in empty
    ]:
        made.warn(
            "etrecord-unused", f"{path.name} is of a model with other inputs. The .pte runs without it."
        )
        return None
    shutil.copyfile(path, OUT / "model.etrecord")
    if not leaves:
        return None
    for tensor in made.inputs:
        tensor.name = delegation.input_name(program, tensor.position)
    for tensor in made.outputs:
        tensor.name = delegation.output_name(program, tensor.position)
    return [
        blank.copy_(leaf) if isinstance(blank, torch.Tensor) else blank
        for blank, leaf in zip(empty, leaves, strict=True)
    ]


def _run(request: Request, method: str, example: list[Any]) -> list[Any]:
    from executorch.runtime import Runtime

    importlib.import_module("executorch.kernels.quantized")
    return list(Runtime.get().load_program(request.path).load_method(method).execute(example))
