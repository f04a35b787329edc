"""A user's .pte, run as it is on any backend but `nx`. ExecuTorch's own runtime says what is right."""

import shutil
import struct
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from nxlab_export import checks, from_pte, lowering, probes, pte_plan
from nxlab_export.answer import OUT, Array, Instruction, Made, Request, precision_of, save, save_example
from nxlab_export.failures import RefusalError, bad_model
from nxlab_export.from_tosa import noise
from nxlab_export.runtime_checks import PTE
from nxlab_export.torch_inputs import Inputs, as_row

_STEPS = 255
_XVALUES_FIELD, _UNION_TYPE_FIELD, _QUANTISED_VALUE = 8, 4, 2  # in XNNPACK's schema


def export(request: Request) -> Made:
    made, program, entry = Made(), from_pte.read(request), request.entry
    plan = next((one for one in program.execution_plan if one.name == "forward"), None)
    if plan is None:
        methods = ", ".join(one.name for one in program.execution_plan)
        raise bad_model(
            f"{entry} has no method `forward`, only {methods}. Export the one to run as `forward`."
        )
    from_pte.require_backend(plan, request)
    made.instructions = pte_plan.instructions(plan)
    pte_plan.require_kernels(made.instructions, entry)
    made.stateful = any(one.name == "aten::copy_" for one in plan.operators)
    shutil.copyfile(request.path, PTE)
    takes = pte_plan.ports(plan, "input", range(len(plan.inputs)), entry)
    gives = pte_plan.ports(plan, "output", range(len(plan.outputs)), entry)
    _require_tensors(plan, len(takes), len(gives), entry, made)
    made.inputs, made.outputs = [port.tensor for port in takes], [port.tensor for port in gives]
    blobs = [program.backend_delegate_data[one.processed.index].data for one in plan.delegates]
    for number, step in enumerate(one for one in made.instructions if one.delegate == "VgfBackend"):
        step.vgf = f"partition_{number}.vgf"
        (OUT / step.vgf).write_bytes(blobs[plan.chains[0].instructions[step.id].instr_args.delegate_index])

    example = from_pte.recorded_example(request, plan, made) or _noise(plan)
    record = _record()
    if record:
        _give_sources(made.instructions, record)
    inputs = probes.stored(takes, example)
    save_example(as_row(example))
    made.precision = "int8" if _is_quantised(plan, blobs) else precision_of(inputs).replace("int32", "fp32")
    original = record.exported_program if record and request.backend == "gpu" else None
    if request.backend == "gpu" and original is None:
        save(OUT, made.inputs, inputs)
        cure = "To check them, put its .etrecord beside it, or submit its .py or .pt2."
        made.warn("unchecked", f"Outputs will be unchecked, as no toolchain runs the Vulkan delegate. {cure}")
        return made

    def run(leaves: list[Any]) -> list[Array]:
        if original is None:
            return pte_plan.run("forward", leaves, gives, [port.tensor.position for port in gives])
        given = Inputs(*pytree.tree_unflatten(leaves, original.call_spec.in_spec))
        return probes.stored(gives, given.through(original.module(check_guards=False)))

    expected = run(example)
    checks.require_finite(entry, expected)
    for tensor, array in zip(made.outputs, expected, strict=True):
        tensor.shape = list(array.shape)
    steps = [_step(array) if made.precision == "int8" else None for array in expected]
    # Another CPU rounds otherwise. With no layers to reach, a trial rounds the inputs otherwise.
    probe = lowering.Probe(
        "the example input",
        inputs,
        expected,
        steps,
        lambda trial: run(_shaken(example, trial)) if any(steps) else expected,
        lambda _: [],
    )
    lowering.expect_within_rounding(
        made, "its ETRecord's model" if original else "ExecuTorch's runtime", probe, None
    )
    return made


def _record() -> Any:
    """Gives the ETRecord, if there was one that fits."""
    from executorch.devtools.etrecord import parse_etrecord

    path = OUT / "model.etrecord"
    return parse_etrecord(str(path)) if path.exists() else None


def _give_sources(listed: list[Instruction], record: Any) -> None:
    """The record maps each instruction to the handles of its operators in the edge program."""
    handles, edge = (record._debug_handle_map or {}).get("forward", {}), record.edge_dialect_program
    edge = edge.get("forward") if isinstance(edge, dict) else edge
    if edge is None or set(handles) != {str(step.id) for step in listed}:
        return
    earlier: set[int] = set()
    for step in listed:
        own = set(np.atleast_1d(handles[str(step.id)]).tolist())
        # The rounding of an operator's result has its handle too, and may lie in the next partition.
        own, earlier = own - earlier if step.delegate else own, earlier | own
        found = pte_plan.operators(node for node in edge.graph.nodes if node.meta.get("debug_handle") in own)
        if step.delegate:
            step.operators = found
        elif found:
            step.operators[0].location = found[0].location


def _require_tensors(plan: Any, takes: int, gives: int, entry: str, made: Made) -> None:
    if takes < len(plan.inputs) or gives < len(plan.outputs):
        role = "input" if takes < len(plan.inputs) else "output"
        cure = "Fix its value inside the model, or submit the .py or .pt2."
        raise RefusalError("workload", "unsupported-boundary", f"An {role} of {entry} is no tensor. {cure}")
    if any(int(plan.values[index].val.shape_dynamism) for index in plan.inputs):
        made.warn("shapes-fixed", f"{entry} has dynamic shapes, and runs at their upper bounds.")


def _noise(plan: Any) -> list[Any]:
    random = np.random.default_rng(0)
    return [one.copy_(torch.as_tensor(noise(one.numpy(), random))) for one in from_pte.blanks(plan)]


def _step(values: Array) -> float | None:
    return float(np.ptp(np.append(values, 0))) / _STEPS or None if values.dtype.kind == "f" else None


def _shaken(example: list[Any], trial: int) -> list[Any]:
    chance = torch.Generator().manual_seed(trial)
    return [
        one + torch.empty_like(one).uniform_(-0.49, 0.49, generator=chance) * (_step(one.numpy()) or 0)
        if one.is_floating_point()
        else one
        for one in example
    ]


def _is_quantised(plan: Any, blobs: list[bytes]) -> bool:
    """XNNPACK and Vulkan take the conversions at the edges too, so the method itself may show nothing."""
    if any(one.name.startswith("quantized_decomposed::") for one in plan.operators):
        return True
    return any(
        _has_quantised_values(blob) if one.id == "XnnpackBackend" else b"quantize_per_" in blob
        for one, blob in zip(plan.delegates, blobs, strict=True)
    )


def _has_quantised_values(blob: bytes) -> bool:
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader
    from flatbuffers.table import Table

    start = XNNHeader.from_bytes(blob[: XNNHeader.EXPECTED_LENGTH]).flatbuffer_offset
    graph = Table(blob, start + struct.unpack_from("<I", blob, start)[0])
    field = graph.Offset(_XVALUES_FIELD)
    values = (
        Table(blob, graph.Indirect(graph.Vector(field) + 4 * at)) for at in range(graph.VectorLen(field))
    )
    return any(blob[one.Pos + one.Offset(_UNION_TYPE_FIELD)] == _QUANTISED_VALUE for one in values)
