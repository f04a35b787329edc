"""Completes what the toolchain made into a workload, checking each tensor against the VGF itself."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nxlab.cycles import placement
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.export import ExportedTensor, ExportReport, ExportToolchain
from nxlab.errors import Fault, InputError
from nxlab.export import repeatable
from nxlab.export.container import Made, Tensor
from nxlab.export.request import ExportError, ExportRequest
from nxlab.userfiles import validate
from nxlab.workloads import arrays, graphs, vgf
from nxlab.workloads.info import Settings
from nxlab.workloads.program import Program, ProgramTensor
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, PROGRAM, SCENARIO, SETTINGS, Scenario
from nxlab_agent.contract import File

_VGF = "model.vgf"
_Tensors = tuple[list[ExportedTensor], list[ExportedTensor]]  # inputs and outputs


def write(folder: Path, request: ExportRequest, made: Made, toolchain: ExportToolchain) -> ExportReport:
    entry, is_program = request.entry, request.backend != "nx"
    try:
        repeatable.put_in_order(folder)
        inputs, outputs = (
            _write_program(folder, request, made) if is_program else _write_scenario(folder, made)
        )
    except InputError as error:
        message = f"What {toolchain['name']} made of {entry} cannot be used: {error.message}"
        raise ExportError(Fault.WORKLOAD, "export-mismatch", message, folder) from error
    report = ExportReport(
        schema_version=SCHEMA_VERSION,
        model=entry,
        toolchain=toolchain,
        precision=made.precision,
        vgf_sha256=File.of(folder / _what_runs(request.backend, bool(made.left_out))).sha256,
        inputs=inputs,
        outputs=outputs,
        expected_by=made.expected_by,
        calibration_samples=made.calibration_samples,
        calibrated_on=made.calibrated_on,
        calibrated_by=made.calibrated_by,
        held_out_samples=made.held_out_samples,
        example_judges=made.example_judges or made.calibration_samples is None,
        has_dataset=made.has_dataset,
        precision_stated=made.precision_stated,
        lost_in=made.lost_in,
        against_float=made.against_float,
        against_tosa=made.against_tosa,
        validation=made.validation,
        warnings=list(made.warnings),
    )
    if made.layer_precision:
        report["layer_precision"] = made.layer_precision
    if made.unused_inputs:
        report["unused_inputs"] = made.unused_inputs
    if made.left_out:
        report["left_out"] = made.left_out
    if is_program:
        report["backend"] = request.backend
    if floats := placement.float_warning(sorted(folder.glob("*.vgf"))):
        report["warnings"].append({"code": "float-operators", "message": floats})
    (folder / SETTINGS).write_text(_settings(request, made.outputs).canonical(), encoding="utf-8")
    (folder / EXPORT_RECORD).write_text(json.dumps(report, indent=2) + "\n")
    return report


def read(folder: Path) -> ExportReport | None:
    """Reads an export's report, or returns None if a file is missing: without expected/ it would pass unchecked."""
    try:
        report: ExportReport = json.loads((folder / EXPORT_RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    backend = report.get("backend", "nx")
    names = [_what_runs(backend, "left_out" in report), SCENARIO if backend == "nx" else PROGRAM]
    names += [SETTINGS, *(tensor["file"] for tensor in report["inputs"])]
    names += [f"{EXPECTED}/{tensor['file']}" for tensor in report["outputs"] if report["expected_by"]]
    return report if all((folder / name).is_file() for name in names) else None


def _what_runs(backend: str, is_partial: bool) -> str:
    return "model.pte" if backend != "nx" else "partition_0.vgf" if is_partial else _VGF


def _write_scenario(folder: Path, made: Made) -> _Tensors:
    """The VGFs of a partly delegated model run one after another, each on inputs of its own."""
    inputs: list[ExportedTensor] = []
    outputs: list[ExportedTensor] = []
    parts = [(one.vgf, one.inputs, one.outputs) for one in made.partitions]
    scenarios, expected = [], folder / EXPECTED if made.expected_by else None
    for name, takes, gives in parts or [(_VGF, len(made.inputs), len(made.outputs))]:
        graph = vgf.read(folder / name, name)
        scenarios.append(scenario := graphs.scenario_for(graph, name))
        taken = list(_describe(made.inputs[len(inputs) :][:takes], graph.inputs, folder))
        given = list(_describe(made.outputs[len(outputs) :][:gives], graph.outputs, expected))
        _bind(scenario, taken, given)
        inputs, outputs = inputs + taken, outputs + given
    (folder / SCENARIO).write_bytes((_joined(scenarios) if parts else scenarios[0]).canonical())
    return inputs, outputs


def _joined(scenarios: list[Scenario]) -> Scenario:
    resources, commands = [], []
    for number, scenario in enumerate(scenarios):
        (command,) = scenario.commands
        graph = scenario.resources[command.fields["graph_ref"]]
        graph.fields["uid"] = command.fields["graph_ref"] = f"partition_{number}"
        resources += [{one.kind: one.fields} for one in scenario.resources.values()]
        commands.append({command.kind: command.fields})
    return Scenario({"resources": resources, "commands": commands}, SCENARIO)


def _write_program(folder: Path, request: ExportRequest, made: Made) -> _Tensors:
    declared = {
        role: [
            {"uid": one.uid, "file": f"{one.uid}.npy", "shape": one.shape, "dtype": one.dtype} for one in own
        ]
        for role, own in (("inputs", made.inputs), ("outputs", made.outputs))
    }
    rest = {"backend": request.backend, "instructions": made.instructions, "stateful": made.stateful}
    program = validate(declared | rest, Program, PROGRAM)
    (folder / PROGRAM).write_bytes(program.canonical())
    inputs = _describe(made.inputs, program.inputs, folder)
    outputs = _describe(made.outputs, program.outputs, folder / EXPECTED if made.expected_by else None)
    return list(inputs), list(outputs)


def _describe(
    tensors: list[Tensor], ports: Sequence[vgf.Port | ProgramTensor], values: Path | None
) -> Iterator[ExportedTensor]:
    if sorted(tensor.vgf_position for tensor in tensors) != list(range(len(ports))):
        raise InputError(f"the VGF has {len(ports)} inputs or outputs where the model has {len(tensors)}.")
    for tensor in sorted(tensors, key=lambda tensor: tensor.position):
        port, file = ports[tensor.vgf_position], f"{tensor.uid}.npy"
        shape = [size for size in port.shape if size is not None]
        if len(shape) < len(port.shape) or not arrays.dtypes_of(port.format):
            raise InputError(
                f"{tensor.uid} is {arrays.describe(port.shape, port.format)}, which no file can hold."
            )
        if values and isinstance(port, vgf.Port):
            _fit(values / file, tuple(shape), port.format, signless=tensor.scale is None)
        described = ExportedTensor(
            position=tensor.position,
            name=tensor.name,
            vgf_position=tensor.vgf_position,
            uid=tensor.uid,
            file=file,
            shape=shape,
            dtype=tensor.dtype or arrays.dtypes_of(port.format)[0].name,
            layout=tensor.layout,
            scale=tensor.scale,
            zero_point=tensor.zero_point,
        )
        if tensor.made_by:
            described["made_by"] = tensor.made_by
        if tensor.joined_at:
            described["joined_at"] = tensor.joined_at
        yield described


def _fit(path: Path, shape: tuple[int, ...], vk_format: str, *, signless: bool) -> None:
    """Fits a file to its tensor in the VGF. They may differ only in that a VGF has no scalars and no unsigned types."""
    found, dtype = arrays.open_npy(path, path.name), arrays.dtypes_of(vk_format)[0]
    if (found.shape, found.dtype) == (shape, dtype):
        return
    same_shape = found.shape == shape or (found.shape == () and math.prod(shape) == 1)
    same_type = found.dtype == dtype or (signless and found.dtype.name == dtype.name.removeprefix("u"))
    if not (same_shape and same_type):
        said = arrays.describe(found.shape, found.dtype), arrays.describe(shape, dtype)
        raise InputError("{} is {} in the model but {} in the VGF.".format(path.stem, *said))
    arrays.write_npy(path, shape, dtype, list(replace(found, stored=dtype).chunks()))


def _bind(scenario: Scenario, inputs: list[ExportedTensor], outputs: list[ExportedTensor]) -> None:
    """Renames the scenario's tensors, which are numbered in the VGF's order, by the model's."""
    uids = {}
    for role, key, tensors in (("input", "src", inputs), ("output", "dst", outputs)):
        for tensor in tensors:
            old = f"{role}_{tensor['vgf_position']}_ref"
            scenario.resources[old].fields.update({"uid": tensor["uid"], key: tensor["file"]})
            uids[old] = tensor["uid"]
    for binding in scenario.commands[0].fields["bindings"]:
        binding["resource_ref"] = uids[binding["resource_ref"]]


def _settings(request: ExportRequest, outputs: list[Tensor]) -> Settings:
    stem = PurePosixPath(request.entry).stem + (f"-{request.function}" if request.function else "")
    name = "".join(filter(str.isprintable, stem)).strip()[:200] or "model"
    tolerances = {
        f"{tensor.uid}.npy": tensor.tolerance.model_dump() for tensor in outputs if tensor.tolerance
    }
    return Settings.model_validate({"name": name, "tolerance": tolerances})
