"""A PyTorch model, through ExecuTorch's VGF backend."""

import importlib
from typing import Any

import torch

from nxlab_export import checks, delegation, locations, pytorch_source
from nxlab_export.answer import OUT, TOSA, VGF, Array, Made, Request, Validation, precision_of, stage
from nxlab_export.failures import RefusalError

_SPECS = {"fp32": "TOSA-1.0+FP", "int8": "TOSA-1.0+INT", "int16": "TOSA-1.0+INT+int16"}
_POOR_COSINE = 0.95
_PTE = OUT / "model.pte"
_ETDUMP = OUT / "model.etdp"
_GRAPH = OUT / "graph.txt"


def export(request: Request) -> Made:
    _share_node_histories()
    made = Made()
    source = pytorch_source.load(request, made)
    spec = _compile_spec(source.precision)
    program, outputs = source.program, source.outputs
    quantising = source.precision != "fp32" and not source.quantised
    if quantising:
        module = pytorch_source.quantise(source, spec, request.entry, made)
        outputs = source.example.through(module)
        program = source.example.trace(module)

    try:
        edge = _lower(program, spec)
        takes, gives = delegation.ports(edge.exported_program(), program, request.entry)
        _keep_only_partition()
    finally:
        _tidy_partitions()
    stage("Writing the .pte and the ETRecord")
    executorch = edge.to_executorch()
    _PTE.write_bytes(executorch.buffer)
    executorch.get_etrecord().save(str(OUT / "model.etrecord"))

    made.inputs, made.outputs = [port.tensor for port in takes], [port.tensor for port in gives]
    inputs, expected = _stored(takes, source.example.leaves), _stored(gives, outputs)
    made.precision = source.precision
    if source.precision == "fp32" and precision_of([*inputs, *expected]) == "fp16":
        made.precision = "fp16"
    _warn_of_absentees(made, "input", takes, source.example.leaves)
    _warn_of_absentees(made, "output", gives, outputs)
    if quantising:
        _compare_with_float(made, gives, source.outputs, outputs)
    checks.expect(made, "PyTorch", inputs, expected, steps=[None] * len(expected))
    if request.validate:
        _validate(made, source.example.leaves, gives, expected)
    return made


def _share_node_histories() -> None:
    """PyTorch deep-copies every node's whole history in each of over a hundred passes, yet never edits one."""
    importlib.import_module("torch.fx.traceback").NodeSource.__deepcopy__ = lambda source, memo: source


def _compile_spec(precision: str) -> Any:
    from executorch.backends.arm.vgf import VgfCompileSpec

    importlib.import_module("executorch.kernels.quantized")  # for the conversions around an integer graph
    locations.install()
    spec = VgfCompileSpec(_SPECS[precision], compiler_flags=["--emit-debug-info"])
    return spec.dump_intermediate_artifacts_to(str(OUT)).dump_debug_info(VgfCompileSpec.DebugMode.TOSA)


def _lower(program: Any, spec: Any) -> Any:
    from executorch.backends.arm.vgf import VgfPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    stage("Lowering to TOSA and VGF")
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[VgfPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
        generate_etrecord=True,
    )
    _GRAPH.write_text(edge.exported_program().graph_module.print_readable(print_output=False))
    return edge


def _keep_only_partition() -> None:
    (vgf,), (tosa,) = OUT.glob("output_*.vgf"), OUT.glob("output_*.tosa")
    vgf.rename(VGF)
    tosa.rename(TOSA)
    _GRAPH.unlink()


def _tidy_partitions() -> None:
    """After a failure their .tosa files help. Their VGFs go, so that none is mistaken for the model."""
    for path in [*OUT.glob("output_*.vgf"), *OUT.glob("failed_model_converter_input*")]:
        path.unlink()
    for number, path in enumerate(sorted(OUT.glob("output_*.tosa"))):
        path.rename(OUT / f"partition_{number}.tosa")


def _stored(ports: list[delegation.Port], values: list[Any]) -> list[Array]:
    return [port.stored(values[port.tensor.position]) for port in ports]


def _warn_of_absentees(made: Made, role: str, ports: list[delegation.Port], values: list[Any]) -> None:
    present = {port.tensor.position for port in ports}
    why = "is not used" if role == "input" else "repeats another"
    for position, value in enumerate(values):
        if position not in present and isinstance(value, torch.Tensor):
            made.warn(f"absent-{role}", f"The model's {role} {position} {why}, so the VGF does not have it.")


def _compare_with_float(
    made: Made, gives: list[delegation.Port], exact: list[Any], rounded: list[Any]
) -> None:
    made.against_float = []
    for tensor in (port.tensor for port in gives):
        gap = checks.difference(tensor.uid, exact[tensor.position].numpy(), rounded[tensor.position].numpy())
        made.against_float.append(gap)
        if gap.cosine is not None and gap.cosine < _POOR_COSINE:
            message = f"In int8, {tensor.uid} is far from the float model's (cosine {gap.cosine:.3f})."
            made.warn("poor-quantisation", f"{message} Check that calibration() covers the example input.")


def _validate(made: Made, example: list[Any], gives: list[delegation.Port], expected: list[Array]) -> None:
    from executorch.runtime import Runtime

    stage("Validating the .pte on ExecuTorch's VGF runtime")
    runtime = Runtime.get()
    if not runtime.backend_registry.is_available("VgfBackend"):
        message = "This toolchain cannot validate: it lacks a Vulkan driver or Arm's emulation layer."
        raise RefusalError("input", "wrong-toolchain", message)
    try:
        program = runtime.load_program(_PTE, enable_etdump=True, debug_buffer_size=0)
        actual = _stored(gives, list(program.load_method("forward").execute(example)))
    except RuntimeError as error:
        message = f"ExecuTorch's runtime could not run the .pte: {error}. Its own lines are in export.log."
        raise RefusalError("workload", "validation-failed", message) from error
    program.write_etdump_result_to_file(str(_ETDUMP), "/tmp/etdump-buffer")
    pairs = list(zip(made.outputs, expected, actual, strict=True))
    made.validation = Validation(
        passed=all(checks.holds(tensor, right, got) for tensor, right, got in pairs),
        outputs=[checks.difference(tensor.uid, right, got) for tensor, right, got in pairs],
        etdump=_ETDUMP.name,
    )
