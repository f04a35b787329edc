"""A PyTorch model, as a .pte for ExecuTorch's runtime on any backend but `nx`."""

import copy
import importlib
import shutil
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nxlab_export import (
    checks,
    delegation,
    locations,
    lowering,
    probes,
    pte_plan,
    quantisation,
    runtime_checks,
)
from nxlab_export.answer import OUT, Array, Instruction, Made, Operator, Request, precision_of, stage
from nxlab_export.failures import RefusalError, bad_model
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs

_TAKERS = {"cpu": "XNNPACK", "gpu": "the Vulkan delegate", "nx+cpu": "the VGF delegate"}
_WEIGHTED = ("conv", "linear", "matmul", "bmm", "mm", "addmm")
_MOST_NAMED = 12
_OF_A_LAYOUT = ("validation-failed", "lowering-differs")  # the refusals that another layout may cure


def export(source: Source, request: Request, made: Made, vgf_spec: Callable[[Source], Any]) -> Made:
    """Many of ExecuTorch's kernels refuse a channels-last tensor, so such a model gets a second try without."""
    if request.backend != "nx+cpu" and not all(map(_is_row_major, source.program.state_dict.values())):
        source = _with_plain_weights(source, source.example)
    leaves = source.example.leaves
    try:
        return _exported(source, request, copy.deepcopy(made), vgf_spec)
    except Exception as error:
        is_settled = isinstance(error, RefusalError) and error.code not in _OF_A_LAYOUT
        if is_settled or all(map(_is_row_major, leaves)):
            raise
        traceback.print_exc()
    said = (
        f"ExecuTorch cannot run {request.entry} channels-last on {request.backend}, so its tensors are NCHW."
    )
    made.warn("layout-changed", said)
    plain = source.example.with_leaves([one if _is_row_major(one) else _row_major(one) for one in leaves])
    return _exported(_with_plain_weights(source, plain), request, made, vgf_spec)


def _is_row_major(value: Any) -> bool:
    """A tensor with an axis of 1 may be contiguous and yet have the strides of another layout."""
    return not isinstance(value, torch.Tensor) or list(value.stride()) == sorted(value.stride(), reverse=True)


def _row_major(tensor: Any) -> Any:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _with_plain_weights(source: Source, example: Inputs) -> Source:
    """XNNPACK packs weights in its own way, and its lowering fails on channels-last ones."""
    module = source.program.module(check_guards=False)
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = _row_major(tensor)
    names = source.input_names, source.output_names
    return replace(source, program=example.trace(module), example=example, names=names)


def _exported(source: Source, request: Request, made: Made, vgf_spec: Callable[[Source], Any]) -> Made:
    backend, entry = request.backend, request.entry
    importlib.import_module("executorch.kernels.quantized")
    if source.precision == "int16" and backend != "nx+cpu":
        cure = "Submit the float model" if source.quantised else "Give --precision int8 or fp32"
        raise bad_model(f"{entry} is int16, which --backend {backend} lacks. {cure}, or use nx or nx+cpu.")
    spec = vgf_spec(source) if backend == "nx+cpu" else None
    program, outputs = source.program, source.outputs
    untouched, quantising = copy.deepcopy(made), source.precision != "fp32" and not source.quantised
    if quantising:
        module, report_losses = quantisation.quantise(source, spec, request, made)
        outputs, program = source.example.through(module), source.example.trace(module)
        if not any(locations.kind_of(node).startswith("quantize_") for node in program.graph.nodes):
            return _exported(_as_float(source, entry, untouched), request, untouched, vgf_spec)
        if spec is None:
            _say_what_stays_float(program, made)

    taken, given = _tensors(source.example.leaves), _tensors(outputs)
    executorch = _lowered(_of_tensors(program, source.example, taken, given), backend, spec)
    plan = executorch.executorch_program.execution_plan[0]
    made.instructions = _with_sources(pte_plan.instructions(plan), executorch.exported_program())
    pte_plan.require_kernels(made.instructions, entry)
    _say_what_is_left(made, backend, entry)
    runtime_checks.PTE.write_bytes(executorch.buffer)
    executorch.get_etrecord().save(str(OUT / "model.etrecord"))

    takes, gives = pte_plan.ports(plan, "input", taken, entry), pte_plan.ports(plan, "output", given, entry)
    made.inputs, made.outputs = [port.tensor for port in takes], [port.tensor for port in gives]
    _name_tensors(source, made)
    inputs, expected = probes.stored(takes, source.example.leaves), probes.stored(gives, outputs)
    is_halved = source.precision == "fp32" and precision_of([*inputs, *expected]) == "fp16"
    made.precision = "fp16" if is_halved else source.precision
    if quantising:
        report_losses()
        exact, rounded = ([np.asarray(one) for one in side] for side in (source.outputs, outputs))
        checks.compare_with_float(made, exact, rounded, "int16" if spec else "fp32")

    def run(leaves: list[Any]) -> list[Array]:
        return pte_plan.run("forward", [leaves[at] for at in taken], gives, range(len(gives)))

    tried = probes.of(source, program, (takes, gives), expected, None if backend == "gpu" else run)
    expected = lowering.check_program(made, entry, "PyTorch" if quantising else source.framework, tried)
    if request.validate:
        by_index = [replace(port, tensor=replace(port.tensor, position=at)) for at, port in enumerate(gives)]
        runtime_checks.validate(made, [source.example.leaves[at] for at in taken], by_index, expected)
    return made


def _tensors(leaves: list[Any]) -> list[int]:
    return [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]


def _of_tensors(program: Any, example: Inputs, taken: list[int], given: list[int]) -> Any:
    """Runners pass only tensors. Tracing has already fixed the value of every other input and output."""
    if len(taken) == len(example.leaves) and len(given) == len(delegation.user_outputs(program)):
        return program
    module = program.module(check_guards=False)
    graph = module.graph
    graph.set_codegen(torch.fx.graph.CodeGen())
    for at, node in enumerate(graph.find_nodes(op="placeholder")):
        if at not in taken:
            graph.erase_node(node)
    graph.output_node().args = (tuple(graph.output_node().args[0][at] for at in given),)
    return Inputs.of([example.leaves[at] for at in taken]).trace(torch.fx.GraphModule(module, graph))


def _lowered(program: Any, backend: str, spec: Any) -> Any:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    stage(f"Lowering for {backend}")
    edge = to_edge_transform_and_lower(
        program,
        partitioner=list(_partitioners(backend, spec)),
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
        generate_etrecord=True,
    )
    for path in OUT.glob("output_*"):  # the VGF backend's own copies
        path.unlink()
    stage("Writing the .pte and the ETRecord")
    return edge.to_executorch()


def _partitioners(backend: str, spec: Any) -> Iterator[Any]:
    if backend == "cpu":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        yield XnnpackPartitioner()
    elif backend == "gpu":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        yield VulkanPartitioner()
    elif backend == "nx+cpu":
        from executorch.backends.arm.vgf import VgfPartitioner

        yield VgfPartitioner(spec)


def _with_sources(listed: list[Instruction], lowered: Any) -> list[Instruction]:
    """Gives each instruction its operators' lines. The emitter leaves an instruction's id as its node's handle."""
    module, by_id, vgfs = lowered.graph_module, {one.id: one for one in listed}, 0
    for node in module.graph.nodes:
        is_call = locations.kind_of(node) == "executorch_call_delegate"
        step = by_id.get(node.meta.get("debug_handle"))
        if step and is_call:
            part = getattr(module, node.args[0].target)
            step.operators = pte_plan.operators(part.original_module.graph.nodes)
            if step.delegate == pte_plan.DELEGATES["nx+cpu"]:
                step.vgf, vgfs = f"partition_{vgfs}.vgf", vgfs + 1
                (OUT / step.vgf).write_bytes(part.processed_bytes)
        elif step and not step.delegate and hasattr(node.target, "_schema"):
            step.operators[0].location = locations.place(node)
    return listed


def _name_tensors(source: Source, made: Made) -> None:
    for tensors, names in ((made.inputs, source.input_names), (made.outputs, source.output_names)):
        for tensor in tensors:
            tensor.name = names[tensor.position]
    for tensor in made.outputs:
        node = delegation.user_outputs(source.program)[tensor.position]
        tensor.made_by, tensor.joined_at = locations.origin_of(node)


def _as_float(source: Source, entry: str, made: Made) -> Source:
    """int8 is the default only where something can be quantised."""
    problem = f"This backend's quantiser takes no operator of {entry}"
    if made.precision_stated:
        raise bad_model(f"{problem}, so it cannot be {source.precision}. Give --precision fp32.")
    shutil.rmtree(OUT / "samples")
    made.warn("stays-float", f"{problem}, so it stays fp32.")
    return replace(source, precision="fp32")


def _say_what_stays_float(program: Any, made: Made) -> None:
    """XNNPACK's quantiser passes over what it does not know, which must not pass for int8."""
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    floats = [
        Operator(locations.kind_of(node), locations.place(node))
        for node in calls
        if locations.kind_of(node).startswith(_WEIGHTED)
        and not all(locations.kind_of(one).startswith("dequantize_") for one in node.all_input_nodes[:2])
    ]
    if floats:
        made.warn("stays-float", f"XNNPACK's quantiser leaves these in float: {_listed(floats)}.")


def _say_what_is_left(made: Made, backend: str, entry: str) -> None:
    if backend == "portable":
        if made.calibration_samples:
            said = (
                "The reference kernels compute in float and round each result, so int8 is no faster on them."
            )
            made.warn("simulated-int8", said)
        return
    left = [one for step in made.instructions if not step.delegate for one in step.operators]
    if not any(step.delegate for step in made.instructions):
        raise RefusalError(
            "workload",
            "no-delegation",
            f"{entry} has nothing that {_TAKERS[backend]} takes: {_listed(left)}. Use --backend portable.",
        )
    if left := [one for one in left if not one.name.startswith(("quantized_decomposed.", "dim_order_ops."))]:
        said = f"These run on ExecuTorch's own CPU kernels, as {_TAKERS[backend]} does not take them"
        made.warn("not-delegated", f"{said}: {_listed(left)}.")


def _listed(operators: list[Operator]) -> str:
    named = list(dict.fromkeys(map(str, operators)))
    return "; ".join(named[:_MOST_NAMED]) + f"; and {len(named) - _MOST_NAMED} more" * (
        len(named) > _MOST_NAMED
    )
