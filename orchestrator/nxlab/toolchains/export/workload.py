"""Completes what the toolchain made into a workload, checking each tensor against the VGF itself."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nxlab.documents.export import ExportedTensor, ExportReport, ExportToolchain
from nxlab.errors import Fault
from nxlab.toolchains.export.container import Made, Tensor
from nxlab.toolchains.export.request import ExportError
from nxlab_agent.contract import File

REPORT = "export.json"
_VGF = "model.vgf"
_DUMP_TIMEOUT_S = 120
_DTYPES = {
    "VK_FORMAT_R8_BOOL_ARM": "bool",
    **{f"VK_FORMAT_R{bits}_SINT": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"VK_FORMAT_R{bits}_UINT": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"VK_FORMAT_R{bits}_SFLOAT": f"float{bits}" for bits in (16, 32)},
}


def write(folder: Path, entry: str, made: Made, toolchain: ExportToolchain) -> ExportReport:
    try:
        scenario = _scenario_template(folder)
        inputs = _bind(scenario, "src", made.inputs, folder)
        outputs = _bind(scenario, "dst", made.outputs, folder / "expected" if made.expected_by else None)
    except (ValueError, EOFError, FileNotFoundError) as error:
        message = f"What {toolchain['name']} made of {entry} cannot be used: {error}."
        raise ExportError(Fault.WORKLOAD, "export-mismatch", message, folder) from error
    report = ExportReport(
        schema_version=1,
        model=entry,
        toolchain=toolchain,
        precision=made.precision,
        vgf_sha256=File.of(folder / _VGF).sha256,
        inputs=inputs,
        outputs=outputs,
        expected_by=made.expected_by,
        calibration_samples=made.calibration_samples,
        against_float=made.against_float,
        against_tosa=made.against_tosa,
        validation=made.validation,
        warnings=made.warnings,
    )
    (folder / "scenario.json").write_text(json.dumps(scenario, indent=2) + "\n")
    (folder / "workload.toml").write_text(_settings(entry, made.outputs))
    (folder / REPORT).write_text(json.dumps(report, indent=2) + "\n")
    return report


def is_whole(folder: Path, report: ExportReport) -> bool:
    """False for an export that a cleaner has started on: with no expected/ it would pass unchecked."""
    names = [_VGF, "scenario.json", "workload.toml", *(tensor["file"] for tensor in report["inputs"])]
    names += [f"expected/{tensor['file']}" for tensor in report["outputs"] if report["expected_by"]]
    return all((folder / name).is_file() for name in names)


def _scenario_template(folder: Path) -> Any:
    program = shutil.which("vgf_dump", path=Path(sys.executable).parent) or "vgf_dump"
    done = subprocess.run(
        [program, "--input", _VGF, "--scenario-template"],
        cwd=folder,
        capture_output=True,
        timeout=_DUMP_TIMEOUT_S,
    )
    if done.returncode:
        raise ValueError(f"its VGF cannot be read ({done.stderr.decode(errors='replace').strip()[-300:]})")
    return json.loads(done.stdout)


def _bind(scenario: Any, role: str, tensors: list[Tensor], arrays: Path | None) -> list[ExportedTensor]:
    """Names the scenario's inputs (`src`) or outputs (`dst`), which are in the VGF's order, by the model's."""
    slots = [item["tensor"] for item in scenario["resources"] if role in item.get("tensor", {})]
    if sorted(tensor.vgf_position for tensor in tensors) != list(range(len(slots))):
        raise ValueError(f"the VGF has {len(slots)} `{role}` tensors where the model has {len(tensors)}")
    uids = {slots[tensor.vgf_position]["uid"]: tensor.uid for tensor in tensors}
    for command in scenario["commands"]:
        for binding in next(iter(command.values())).get("bindings", []):
            binding["resource_ref"] = uids.get(binding["resource_ref"], binding["resource_ref"])

    described = []
    for tensor in sorted(tensors, key=lambda tensor: tensor.position):
        slot, file = slots[tensor.vgf_position], f"{tensor.uid}.npy"
        slot.update({"uid": tensor.uid, role: file})
        if slot["format"] not in _DTYPES:
            raise ValueError(f"{tensor.uid} has the format {slot['format']}, which a .npy cannot hold")
        if not all(isinstance(size, int) for size in slot["dims"]):
            raise ValueError(f"{tensor.uid} has the dynamic shape {slot['dims']}")
        if arrays:
            _fit(arrays / file, slot["dims"], _DTYPES[slot["format"]])
        described.append(
            ExportedTensor(
                position=tensor.position,
                name=tensor.name,
                vgf_position=tensor.vgf_position,
                uid=tensor.uid,
                file=file,
                shape=slot["dims"],
                dtype=_DTYPES[slot["format"]],
                layout=tensor.layout,
                scale=tensor.scale,
                zero_point=tensor.zero_point,
            )
        )
    return described


def _fit(path: Path, shape: list[int], dtype: str) -> None:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.shape == () and math.prod(shape) == 1:  # a VGF has no scalars
        array = np.array(array).reshape(shape)
        np.save(path, array)
    if (list(array.shape), array.dtype.name) != (shape, dtype):
        raise ValueError(
            f"{path.name} is {array.dtype.name} {list(array.shape)} in the model but {dtype} {shape} in the VGF"
        )


def _settings(entry: str, outputs: list[Tensor]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", PurePosixPath(entry).stem).strip("_.-")[:64] or "model"
    lines = [f'name = "{name}"']
    for tensor in outputs:
        if tensor.tolerance:
            lines += ["", f'[tolerance."{tensor.uid}.npy"]']
            lines += [f"{key} = {value!r}" for key, value in tensor.tolerance.items()]
    return "\n".join(lines) + "\n"
