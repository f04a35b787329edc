"""Gives a scenario's expected outputs and their tolerances, and checks its shaders' use of the models' scales."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, LabError
from nxlab.jobs.pipelines.floats import FloatForm, is_readable, payload_of
from nxlab.jobs.quality import stored_sets
from nxlab.quality import outputs
from nxlab.quality.output_values import open_numbers, real_values
from nxlab.runtimes.interface import NamedFile
from nxlab.runtimes.scenario.assembly import Assembled, Parts
from nxlab.runtimes.scenario.reference import ReferenceLaunch
from nxlab.store.artifacts import files_under
from nxlab.workloads.arrays import Values
from nxlab.workloads.info import Tolerance
from nxlab.workloads.ports import Port

_WEIGHT_ERROR = 2**-9  # GPUs keep 8 bits of a filter's weights
_FLOAT_SHARE = 1e-3  # of the largest magnitude, as for a model by itself


@dataclass(frozen=True)
class Expected:
    port: Port
    path: Path
    tolerance: Tolerance


def filtered_otherwise(parts: Parts, inputs: Iterable[tuple[Port, Values | None]], scratch: Path) -> Parts:
    """Dithers the images that a linear sampler reads, since each GPU rounds its filter's weights in its own way."""
    chance, dithered = np.random.default_rng(0), {}
    for port, real in inputs:
        fields = parts.scenario.resources[port.uid].fields
        is_filtered = "LINEAR" in (fields.get("min_filter"), fields.get("mag_filter"))
        if real is None or not is_filtered or port.dtype is None or port.is_plain_integer:
            continue
        step = port.scale or (float(real.max()) - float(real.min())) * _WEIGHT_ERROR
        moved = np.clip(real + step * chance.integers(-1, 2, real.shape, "i1"), real.min(), real.max())
        np.save(path := scratch / f"dithered-{port.position}.npy", port.stored(moved))
        dithered[port.uid] = NamedFile(path.name, path)
    return replace(parts, inputs={**parts.inputs, **dithered})


def of(
    form: FloatForm, final: Assembled, nudged: Assembled, in_float: Assembled | None, scratch: Path
) -> list[Expected]:
    """`in_float` has the final graphs between float tensors, so that no shader has to know a scale."""
    forms = {"as it was exported": final, "with other rounding": nudged, "with float tensors": in_float}
    launches = [ReferenceLaunch(title, payload_of(one.workload)) for title, one in forms.items() if one]

    def make(out: Path) -> dict[str, Path]:
        form.progress("Running the scenario for its expected outputs")
        form.runner.run(launches, out, form.progress, form.cancel)
        return files_under(out)

    if not (ports := list(filter(is_readable, final.boundary.outputs))):
        return []
    hashes = [{name: file.sha256 for name, file in one.payload.files.items()} for one in launches]
    blobs = stored_sets.cached(form.artifacts, ["expected", form.runner.version, hashes], make)
    saved = {name: file.path for name, file in form.artifacts.blobs.files(blobs).items()}
    found = [
        Expected(
            port, saved[f"0/{port.dst}"], _tolerance(port, saved[f"0/{port.dst}"], saved[f"1/{port.dst}"])
        )
        for port in ports
    ]
    if in_float:
        _require_right_scales(found, final, in_float, saved, scratch)
    return found


def _tolerance(port: Port, right: Path, nudged: Path) -> Tolerance:
    numbers = [open_numbers(path, str(port), port.format) for path in (right, nudged)]
    want, got = (np.concatenate(list(one.chunks())) for one in numbers)
    if not (np.isfinite(want).all() and np.isfinite(got).all()):
        message = (
            f"For the scenario's own inputs, {port} holds NaN or infinity. Check the shaders and the weights."
        )
        raise LabError(Fault.WORKLOAD, "not-finite", message)
    gap = np.abs(got.astype("f8") - want)
    if want.dtype.kind == "f":
        peak = float(np.abs(want).max())
        step = max(_FLOAT_SHARE, numbers[0].precision) * peak
    else:
        peak = 1 if want.dtype.kind == "b" else 2 ** (8 * want.dtype.itemsize) - 1
        step = 0 if port.is_plain_integer else 1
    rms = math.sqrt(float(np.mean(gap * gap))) + step / 2
    return Tolerance(
        max_error=2 * float(gap.max()) + step,
        min_psnr_db=round(20 * math.log10(peak / rms), 2) if 0 < 2 * rms < peak else None,
    )


def _require_right_scales(
    found: list[Expected], final: Assembled, in_float: Assembled, saved: Mapping[str, Path], scratch: Path
) -> None:
    others = {port.uid: port for port in in_float.boundary.outputs}
    for one in found:
        dst, path = one.port.dst or "", saved[f"2/{one.port.dst}"]
        if others[one.port.uid].format != one.port.format:
            values = one.port.stored(real_values(others[one.port.uid], path))
            np.save(path := scratch / f"in-float-{one.port.position}.npy", values)
        info = final.workload.info.model_copy(update={"output_tolerances": {dst: one.tolerance}})
        if not (verdict := outputs.check_one(one.path, dst, path, info))["passed"]:
            raise LabError(
                Fault.WORKLOAD,
                "wrong-scales",
                "A shader does not convert a model's tensor as the model does. With float tensors round the same"
                f" graphs, {dst} comes out otherwise: {verdict['message']}. Convert with the include's _FROM_REAL"
                " and _TO_REAL, and with no number of your own.",
            )
