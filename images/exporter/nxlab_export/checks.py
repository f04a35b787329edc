"""Expected outputs, and how far a correct device may be from them."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nxlab_export import tosa_graph
from nxlab_export.answer import OUT, TOSA, Array, Difference, Made, Tensor, save, stage
from nxlab_export.failures import RefusalError

_FLOAT_ERROR = {"float32": 1e-3, "float16": 2e-2}  # of the largest expected magnitude
_WIDEST_SHARE = 0.1  # of an integer type's range: a larger gap is a fault, not rounding
_UNMEASURED_SHARE = 0.03
_POOR_COSINE = 0.95
_REFERENCE_CPU_S = 120


def difference(uid: str, expected: Array, actual: Array) -> Difference:
    a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        cosine = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    error = float(_errors(expected, actual).max(initial=0))
    return Difference(
        uid, min(cosine, 1.0) if math.isfinite(cosine) else None, error if math.isfinite(error) else None
    )


def holds(tensor: Tensor, expected: Array, actual: Array) -> bool:
    tolerance = tensor.tolerance or plain_tolerance(expected)
    errors = _errors(expected, actual)
    if not errors.max(initial=0) <= tolerance["max_error"]:
        return False
    return "min_psnr_db" not in tolerance or _psnr_db(expected, _rms(errors)) >= tolerance["min_psnr_db"]


def expect(
    made: Made,
    framework: str,
    inputs: list[Array],
    expected: list[Array],
    steps: list[float | None],
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Saves both, and sets each output's tolerance. A float output has a step if it was dequantised.

    A framework rounds otherwise than TOSA, whose integer results are exact. So the gap that a correct device
    will show is measured here, on the reference model, rather than guessed. That takes one core for a long
    time, so `meanwhile` runs beside it.
    """
    save(OUT, made.inputs, inputs)
    save(OUT / "expected", made.outputs, expected)
    made.expected_by = framework
    running = ThreadPoolExecutor(1).submit(tosa_graph.run_reference, TOSA, inputs, expected, _REFERENCE_CPU_S)
    meanwhile()
    stage("Checking the graph on the TOSA reference model")
    try:
        exact = running.result()
    except tosa_graph.ReferenceFailedError as error:
        made.warn("tolerance-not-measured", f"Tolerances are defaults, not measured: {error}.")
        for tensor, array, step in zip(made.outputs, expected, steps, strict=True):
            tensor.tolerance = _tolerance(tensor, array, None, step)
    else:
        made.against_tosa = []
        for tensor, array, reference, step in zip(made.outputs, expected, exact, steps, strict=True):
            tensor.tolerance = _tolerance(tensor, array, reference, step)
            made.against_tosa.append(gap := difference(tensor.uid, array, reference))
            if not holds(tensor, array, reference):
                made.warn(
                    "lowering-differs",
                    f"THE EXPORTED GRAPH DOES NOT COMPUTE WHAT {framework} DOES: {tensor.uid} is off by up to"
                    f" {gap.max_error} on the TOSA reference model. Every device will fail the check.",
                )
    warn_of_weak_checks(made, expected)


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


def compare_with_float(made: Made, exact: list[Array], rounded: list[Array]) -> None:
    """Both in real units, by position."""
    made.against_float, tensors = [], made.outputs
    save(OUT / "float", tensors, [exact[tensor.position] for tensor in tensors])
    for tensor in tensors:
        gap = difference(tensor.uid, exact[tensor.position], rounded[tensor.position])
        made.against_float.append(gap)
        if gap.cosine is not None and gap.cosine < _POOR_COSINE:
            message = (
                f"In {made.precision}, {tensor.uid} is far from the float model's (cosine {gap.cosine:.3f})."
            )
            made.warn("poor-quantisation", f"{message} {_cause(made)}")


def _cause(made: Made) -> str:
    if any(warning["code"] == "calibration-misfit" for warning in made.warnings):
        return f"The cause is its calibration: {made.calibrated_on} does not fit the data."
    worst = f"Most is lost in {made.lost_in[0]['layer']}. " if made.lost_in else ""
    wider = ", or try --precision int16" if made.precision == "int8" else ""
    return f"{worst}Check that the calibration covers the example input{wider}."


def plain_tolerance(expected: Array) -> dict[str, float]:
    """Rounding alone for floats; nothing for integers."""
    if expected.dtype.kind != "f":
        return {"max_error": 0.0}
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return {"max_error": float(f"{(peak or 1e-3) * _FLOAT_ERROR.get(expected.dtype.name, 1e-3):.3g}")}


def _tolerance(
    tensor: Tensor, expected: Array, reference: Array | None, step: float | None
) -> dict[str, float]:
    if tensor.scale is None and step is None:
        return plain_tolerance(expected)
    span = 255 * step if step else _range(expected)
    errors = None if reference is None else _errors(expected, reference)
    if errors is None or not errors.max() <= span * _WIDEST_SHARE:
        return {"max_error": span * _UNMEASURED_SHARE}
    if step:
        return {"max_error": float(errors.max()) + 1.5 * step}
    # The PSNR floor catches many small errors, which the largest error alone would let through.
    floor_db = math.floor(_psnr_db(expected, _rms(errors) + 0.5) * 10) / 10
    return {"max_error": float(errors.max()) + 1, "min_psnr_db": floor_db}


def _errors(expected: Array, actual: Array) -> Array:
    a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    with np.errstate(invalid="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.abs(a - b))


def _rms(errors: Array) -> float:
    return math.sqrt(float(np.mean(errors**2)))


def _range(integers: Array) -> float:
    return float(2 ** (8 * integers.itemsize) - 1)


def _psnr_db(integers: Array, rms: float) -> float:
    return 20 * math.log10(_range(integers) / rms) if rms else math.inf
