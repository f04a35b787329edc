"""Checks a run's outputs against their expected values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.results import OutputCheck, Outputs, WorstElement
from nxlab.errors import InputError
from nxlab.quality.output_values import Numbers, open_numbers
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.info import BUFFER, Tolerance, WorkloadInfo


def check(
    outputs: Path, expected: Mapping[str, Path], info: WorkloadInfo, *, is_exported: bool = False
) -> Outputs:
    """`outputs` is the folder that the runner wrote, and `expected` is by dst.

    A user may expect NaN. An export's expected values are only what the model gave, so NaN there is a broken model.
    """
    checks = [check_one(outputs / dst, dst, expected.get(dst), info, is_exported) for dst in info.outputs]
    verdicts = {one["passed"] for one in checks}
    return {"passed": False if False in verdicts else True if verdicts == {True} else None, "checks": checks}


def _verdict(name: str, passed: bool | None, message: str) -> OutputCheck:
    return {
        "name": name,
        "passed": passed,
        "message": message,
        "max_error": None,
        "cosine": None,
        "psnr_db": None,
        "worst": None,
    }


def check_one(
    path: Path, dst: str, expected: Path | None, info: WorkloadInfo, is_exported: bool = False
) -> OutputCheck:
    if not path.is_file():
        return _verdict(dst, False, "missing: the runner did not write it")
    vk_format = info.output_formats.get(dst, "")
    try:
        if expected is None:
            return _unchecked(path, dst, vk_format)
        like = arrays.open_npy(expected, f"expected/{dst}") if vk_format == BUFFER else None
        want = open_numbers(expected, f"expected/{dst}", vk_format)
        got = open_numbers(path, dst, vk_format, like)
        if (got.shape, got.type) != (want.shape, want.type):
            said = [arrays.describe(one.shape, one.type) for one in (got, want)]
            return _verdict(dst, False, "wrong shape or type: it is {}, and {} is expected".format(*said))
        tally = _Tally()
        for actual, right in zip(got.chunks(), want.chunks(), strict=True):
            tally.add(actual, right)
    except InputError as error:
        return _verdict(dst, False, f"unreadable: {error.message}")
    verdict = _judge(dst, tally, want, info.output_tolerances.get(dst, info.tolerance))
    nans = f"{tally.expected_nans} of {tally.count} values are NaN"
    if tally.expected_nans and is_exported:
        return _verdict(dst, False, f"{nans}, in the model as on the device. Mend its weights or its input.")
    if verdict["passed"] and tally.expected_nans:
        verdict["message"] += f"; {nans}, as expected"
    return verdict


def _unchecked(path: Path, dst: str, vk_format: str) -> OutputCheck:
    message = f"output unchecked: there is no expected/{dst}"
    numbers = open_numbers(path, dst, vk_format)
    if nans := sum(int(np.isnan(chunk).sum()) for chunk in numbers.chunks() if chunk.dtype.kind == "f"):
        if nans == math.prod(numbers.shape):
            return _verdict(
                dst, False, "every value is NaN. Mend the workload, or give it an --input that it can take."
            )
        message += f"; {nans} of its values are NaN"
    return _verdict(dst, None, message)


@dataclass
class _Tally:
    count: int = 0
    differing: int = 0
    invalid: int = 0  # a NaN or an infinity that the other side lacks
    expected_nans: int = 0  # NaN on both sides
    max_error: float = 0.0
    worst: tuple[int, float, float] | None = None  # flat index, actual, expected
    peak: float = 0.0  # an integer type's range, or the largest expected magnitude
    squared_error: float = 0.0
    dot: float = 0.0
    actual_squares: float = 0.0
    expected_squares: float = 0.0

    def add(self, actual: Values, expected: Values) -> None:
        with np.errstate(all="ignore"):
            got, want = actual.astype(np.float64), expected.astype(np.float64)
            if expected.dtype.kind == "f":
                both_nan = np.isnan(got) & np.isnan(want)
                self.expected_nans += int(both_nan.sum())
                errors = np.where((got == want) | both_nan, 0.0, np.abs(got - want))
                is_finite = np.isfinite(got) & np.isfinite(want)
                errors[np.isnan(errors)] = np.inf
                self.invalid += int(np.isinf(errors).sum())
                got, want = got[is_finite], want[is_finite]
                self.peak = max(self.peak, float(np.abs(want).max(initial=0)))
            else:
                # As unsigned, the difference is exact even where float64 cannot hold the values.
                high, low = np.maximum(actual, expected), np.minimum(actual, expected)
                errors = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
                self.peak = 1 if expected.dtype.kind == "b" else 2 ** (8 * expected.dtype.itemsize) - 1
            at = int(errors.argmax())
            if errors[at] > self.max_error:
                self.max_error = float(errors[at])
                self.worst = (self.count + at, float(actual[at]), float(expected[at]))
            self.count += errors.size
            self.differing += int(np.count_nonzero(errors))
            self.squared_error += float((errors * errors).sum())
            self.dot += float((got * want).sum())
            self.actual_squares += float((got * got).sum())
            self.expected_squares += float((want * want).sum())

    @property
    def cosine(self) -> float | None:
        if not self.differing:
            return 1.0
        norms = math.sqrt(self.actual_squares) * math.sqrt(self.expected_squares)
        return max(-1.0, min(1.0, self.dot / norms)) if 0 < norms < math.inf else None

    @property
    def psnr_db(self) -> float | None:
        if not (self.peak and 0 < self.squared_error < math.inf):
            return None
        compared = self.count - self.expected_nans
        return 20 * math.log10(self.peak) - 10 * (math.log10(self.squared_error) - math.log10(compared))


def _judge(dst: str, tally: _Tally, numbers: Numbers, tolerance: Tolerance) -> OutputCheck:
    if tally.worst is None:
        return {**_verdict(dst, True, "identical"), "max_error": 0.0, "cosine": 1.0}
    flat, actual, expected = tally.worst
    worst: WorstElement = {
        "index": [int(position) for position in np.unravel_index(flat, numbers.shape)],
        "actual": actual if math.isfinite(actual) else None,
        "expected": expected if math.isfinite(expected) else None,
    }
    where = f"at {worst['index']}: {actual:.9g}, expected {expected:.9g}"
    if tally.invalid:
        message = f"{tally.invalid} of {tally.count} values are NaN or infinite, first {where}"
        return {**_verdict(dst, False, message), "worst": worst}
    if numbers.is_opaque:
        return _verdict(dst, False, f"it differs, and nxlab can compare {numbers.type} only for equality")
    if tolerance == Tolerance():
        tolerance = Tolerance(max_error=numbers.precision * tally.peak)
    broken = _broken_bounds(tally, tolerance)
    differing = f"{tally.differing} of {tally.count} values differ, most {where}"
    return {
        "name": dst,
        "passed": not broken,
        "message": f"{'; '.join(broken) or 'within tolerance'}; {differing}",
        "max_error": tally.max_error,
        "cosine": tally.cosine,
        "psnr_db": tally.psnr_db,
        "worst": worst,
    }


def _broken_bounds(tally: _Tally, tolerance: Tolerance) -> list[str]:
    broken = []
    if tolerance.max_error is not None and tally.max_error > tolerance.max_error:
        broken.append(f"max error {tally.max_error:.6g} is above {tolerance.max_error:.6g}")
    for name, value, least in (
        ("cosine", tally.cosine, tolerance.min_cosine),
        ("PSNR", tally.psnr_db, tolerance.min_psnr_db),
    ):
        if least is not None and value is None:
            broken.append(f"{name} is undefined, as one side is all zeros")
        elif least is not None and value is not None and value < least:
            broken.append(f"{name} {value:.7g} is below {least:.7g}")
    return broken
