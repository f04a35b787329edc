"""Expected outputs, and how far a correct device may be from them."""

import math
from collections.abc import Sequence

import numpy as np

from nxlab_export.answer import OUT, Array, Difference, Made, Tensor, save
from nxlab_export.failures import RefusalError

_FLOAT_ERROR = {"float32": 1e-3, "float16": 2e-2}  # of the largest expected magnitude
_POOR_COSINE = 0.95


def difference(uid: str, expected: Array, actual: Array) -> Difference:
    a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        cosine = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    error = float(errors_of(expected, actual).max(initial=0))
    return Difference(
        uid, min(cosine, 1.0) if math.isfinite(cosine) else None, error if math.isfinite(error) else None
    )


def holds(tensor: Tensor, expected: Array, actual: Array) -> bool:
    tolerance = tensor.tolerance or plain_tolerance(expected)
    errors = errors_of(expected, actual)
    if not errors.max(initial=0) <= tolerance["max_error"]:
        return False
    return "min_psnr_db" not in tolerance or psnr_db(expected, rms(errors)) >= tolerance["min_psnr_db"]


def are_finite(arrays: Sequence[Array | None]) -> bool:
    return all(one is None or np.isfinite(one).all() for one in arrays)


def require_finite(entry: str, outputs: Sequence[Array | None]) -> None:
    """A device that matched such an output would prove nothing, and quantising would hide it."""
    for position, array in enumerate(outputs):
        if array is not None and (count := int(np.count_nonzero(~np.isfinite(array)))):
            raise RefusalError(
                "workload",
                "not-finite",
                f"For its example input, {count} of the {array.size} values of output {position} of {entry}"
                " are NaN or infinity. Check its weights, and that the input is one that it can take.",
            )


def warn_of_weak_checks(made: Made, expected: list[Array]) -> None:
    for tensor, array in zip(made.outputs, expected, strict=True):
        if array.size > 1 and array.min() == array.max():
            message = (
                f"{tensor.uid} is {array.flat[0]} everywhere for this input, so its check proves little."
            )
            made.warn("constant-output", message)


def compare_with_float(made: Made, exact: list[Array], rounded: list[Array], wider: str = "int16") -> None:
    """Both are in real units, by position. `wider` is the precision that the backend has above int8."""
    made.against_float, tensors = [], made.outputs
    save(OUT / "float", tensors, [exact[tensor.position] for tensor in tensors])
    for tensor in tensors:
        gap = difference(tensor.uid, exact[tensor.position], rounded[tensor.position])
        made.against_float.append(gap)
        if gap.cosine is not None and gap.cosine < _POOR_COSINE:
            message = (
                f"In {made.precision}, {tensor.uid} is far from the float model's (cosine {gap.cosine:.3f})."
            )
            made.warn("poor-quantisation", f"{message} {_cause(made, wider)}")


def _cause(made: Made, wider: str) -> str:
    if any(warning["code"] == "calibration-misfit" for warning in made.warnings):
        return f"The cause is its calibration: {made.calibrated_on} does not fit the data."
    worst = f"Most is lost in {made.lost_in[0]['layer']}. " if made.lost_in else ""
    other = f", or try --precision {wider}" if made.precision == "int8" else ""
    return f"{worst}Check that the calibration covers the example input{other}."


def plain_tolerance(expected: Array) -> dict[str, float]:
    """Rounding alone for floats; nothing for integers."""
    if expected.dtype.kind != "f":
        return {"max_error": 0.0}
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return {"max_error": float(f"{(peak or 1e-3) * _FLOAT_ERROR.get(expected.dtype.name, 1e-3):.3g}")}


def tolerance_around(
    tensor: Tensor, expected: Array, reference: Array, step: float | None
) -> dict[str, float]:
    """Allows the reference's own gap, which has to be known for rounding, and a step more."""
    if tensor.scale is None and step is None:
        return plain_tolerance(expected)
    errors = errors_of(expected, reference)
    if step:
        return {"max_error": float(errors.max()) + 1.5 * step}
    # The PSNR floor catches many small errors, which the largest error alone would let through.
    floor_db = math.floor(psnr_db(expected, rms(errors) + 0.5) * 10) / 10
    return {"max_error": float(errors.max()) + 1, "min_psnr_db": floor_db}


def errors_of(expected: Array, actual: Array) -> Array:
    a, b = expected.ravel(), actual.ravel()
    with np.errstate(invalid="ignore"):
        errors: Array = np.subtract(a, b, dtype=np.float64)
    np.abs(errors, out=errors)
    if np.isnan(errors.max(initial=0)):
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return errors


def rms(errors: Array) -> float:
    return math.sqrt(float(errors @ errors) / max(errors.size, 1))


def psnr_db(expected: Array, error: float) -> float:
    """The peak is as nxlab.quality.outputs takes it: an integer type's range, or the largest float."""
    is_float = expected.dtype.kind == "f"
    peak = float(np.abs(expected).max(initial=0)) if is_float else 2.0 ** (8 * expected.itemsize) - 1
    if not (peak and error):
        return -math.inf if error else math.inf
    return 20 * math.log10(peak / error)
