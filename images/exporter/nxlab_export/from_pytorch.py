"""A PyTorch model, through ExecuTorch's VGF backend."""

import copy
import importlib
import traceback
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nxlab_export import (
    backend_fixes,
    checks,
    constants,
    delegation,
    faithful,
    locations,
    lowering,
    partitions,
    probes,
    pytorch_source,
    quantisation,
    runtime_checks,
    shortcuts,
    to_program,
    torch_rewrites,
    warp_shader,
    warps,
    wide_results,
)
from nxlab_export.answer import OUT, TOSA, VGF, Made, Request, precision_of, save_example, stage
from nxlab_export.failures import RefusalError, as_refusal
from nxlab_export.torch_inputs import as_row

_SPECS = {"fp32": "TOSA-1.0+FP", "int8": "TOSA-1.0+INT", "int16": "TOSA-1.0+INT+int16"}
_MIXED = "TOSA-1.0+FP+INT+int16"
_GRAPH = OUT / "graph.txt"


def export(request: Request) -> Made:
    made = Made()
    source = pytorch_source.load(request, made)
    shortcuts.install()  # only now, so that the model's own code meets PyTorch as it is
    checks.require_finite(request.entry, as_row(source.outputs))
    save_example(as_row(source.example.leaves))
    try:
        traced = source
        if request.backend.startswith("nx"):
            source = torch_rewrites.rewritten(source, made)
        faithful.require(source, request.entry, traced)
        if request.backend != "nx":
            return to_program.export(source, request, made, spec_for)
        return _whole_or_in_parts(source, request, made)
    except Exception as error:
        if isinstance(error, RefusalError) or source.precision == "fp32" or source.quantised:
            raise
        refusal = as_refusal(error, request.entry)
        cure = f"This was in {source.precision}. --precision fp32 tries the float model"
        cure += ", which NX cannot run." if request.backend.startswith("nx") else "."
        raise RefusalError(refusal.kind, refusal.code, f"{refusal}\n{cure}") from error


def _whole_or_in_parts(source: pytorch_source.Source, request: Request, made: Made) -> Made:
    try:
        return _exported_or_folded(source, request, made)
    except partitions.PartialError as partial:
        if request.validate:  # which is for a .pte
            raise
        _remove_partitions()
        return partitions.export(partial, request.entry)


def _exported_or_folded(source: pytorch_source.Source, request: Request, made: Made) -> Made:
    try:
        return _exported(source, request, copy.deepcopy(made))
    except RefusalError as error:
        # Only as a second try, so that a model that lowers as it is keeps its graph.
        try:
            program = constants.folded(source.program, source.example) if error.operators else None
        except Exception:
            traceback.print_exc()
            program = None
        if program is None:
            raise
    _remove_partitions()
    faithful.require(folded := replace(source, program=program), request.entry, source)
    return _exported(folded, request, made)


def _exported(source: pytorch_source.Source, request: Request, made: Made) -> Made:
    spec = spec_for(source)
    program, outputs = source.program, source.outputs
    quantising = source.precision != "fp32" and not source.quantised
    if quantising:
        module, report_losses = quantisation.quantise(source, spec, request, made)
        outputs = source.example.through(module)
        program = source.example.trace(module)
    warps.warn(program, made)

    def against_float() -> None:
        if quantising:
            report_losses()
            exact, rounded = ([np.asarray(one) for one in side] for side in (source.outputs, outputs))
            checks.compare_with_float(made, exact, rounded)

    try:
        edge, takes, gives = _delegated(program, spec, request.entry)
    except RefusalError as error:
        if isinstance(error, partitions.PartialError):
            error.model = source, made, against_float
        if source.precision == "fp32" or not error.operators:
            raise
        edge, takes, gives = _with_floats(program, error, request.entry, made)

    made.inputs, made.outputs = [port.tensor for port in takes], [port.tensor for port in gives]
    for tensors, names in zip((made.inputs, made.outputs), source.names or (), strict=False):
        for tensor in tensors:
            tensor.name = names[tensor.position]
    for tensor in made.outputs:
        node = delegation.user_outputs(source.program)[tensor.position]
        tensor.made_by, tensor.joined_at = locations.origin_of(node)
    inputs, expected = probes.stored(takes, source.example.leaves), probes.stored(gives, outputs)
    made.precision = source.precision
    if source.precision == "fp32" and precision_of([*inputs, *expected]) == "fp16":
        made.precision = "fp16"
    made.unused_inputs = _warn_of_absentees(made, "input", takes, source.example.leaves)
    _warn_of_absentees(made, "output", gives, outputs)

    def meanwhile() -> None:
        torch.set_num_threads(max(torch.get_num_threads() - 1, 1))  # a core is the reference model's
        _write_program(edge)
        against_float()

    tried = probes.of(
        source, program, (takes, gives), expected, lambda inputs: runtime_checks.emulate(inputs, gives)
    )
    framework = "PyTorch" if quantising else source.framework
    expected = lowering.check(made, request.entry, framework, tried, meanwhile)
    if request.validate:
        runtime_checks.validate(made, source.example.leaves, gives, expected)
    return made


def spec_for(source: pytorch_source.Source) -> Any:
    has_warps = bool(warps.among(source.program.graph))
    if has_warps:
        warp_shader.require_compiler()
    has_int16 = source.precision != "fp32" and (has_warps or source.layer_precision)
    return _compile_spec(_SPECS["int16" if has_int16 else source.precision])


def _compile_spec(tosa: str) -> Any:
    from executorch.backends.arm.vgf import VgfCompileSpec

    importlib.import_module("executorch.kernels.quantized")  # for the conversions around an integer graph
    locations.install()
    backend_fixes.install()
    warp_shader.install()
    wide_results.install()
    spec = VgfCompileSpec(tosa, compiler_flags=["--emit-debug-info"])
    return spec.dump_intermediate_artifacts_to(str(OUT)).dump_debug_info(VgfCompileSpec.DebugMode.TOSA)


def _delegated(
    program: Any, spec: Any, entry: str
) -> tuple[Any, list[delegation.Port], list[delegation.Port]]:
    held = dict(program.constants)  # lowering takes them out, and a second try needs them
    try:
        edge = _lower(program, spec)
        takes, gives = delegation.ports(edge.exported_program(), program, entry)
        _keep_only_partition()
    except RefusalError as error:
        if error.code == "partial-delegation" and error.operators:
            raise partitions.PartialError(error, edge) from None
        raise
    finally:
        program.constants.update(held)
        _tidy_partitions()
    return edge, takes, gives


def _with_floats(
    program: Any, refusal: RefusalError, entry: str, made: Made
) -> tuple[Any, list[delegation.Port], list[delegation.Port]]:
    """A second try, in which what has no integer form may stay float."""
    try:
        lowered = _delegated(program, _compile_spec(_MIXED), entry)
    except Exception as error:
        traceback.print_exc()
        # Partitions are measured as integers, as they were asked for.
        is_partial = any(isinstance(one, partitions.PartialError) for one in (error, refusal))
        raise (error if isinstance(error, RefusalError) and not is_partial else refusal) from None
    _remove_partitions()
    named = "; ".join(refusal.operators)
    made.warn("stays-float", f"These have no integer form, so they stay float and cannot run on NX: {named}.")
    return lowered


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


def _write_program(edge: Any) -> None:
    stage("Writing the .pte and the ETRecord")
    executorch = edge.to_executorch()
    runtime_checks.PTE.write_bytes(executorch.buffer)
    executorch.get_etrecord().save(str(OUT / "model.etrecord"))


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


def _remove_partitions() -> None:
    for path in OUT.glob("partition_*.tosa"):
        path.unlink()


def _warn_of_absentees(made: Made, role: str, ports: list[delegation.Port], values: list[Any]) -> list[int]:
    present = {port.tensor.position for port in ports}
    absent = [at for at, value in enumerate(values) if at not in present and isinstance(value, torch.Tensor)]
    why = "is not used" if role == "input" else "repeats another"
    for position in absent:
        made.warn(f"absent-{role}", f"The model's {role} {position} {why}, so the VGF does not have it.")
    return absent
