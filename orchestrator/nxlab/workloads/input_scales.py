"""Refuses inputs that are at another scale than the model takes, such as bytes for a model of 0 to 1.

The float model would be as wrong as the quantised one, and calibrating on them clips nothing, so no score shows it.
"""

from dataclasses import dataclass

import numpy as np

from nxlab.errors import InputError
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import BYTE_LEVEL, Port

_UNIT = (-0.25, 2)  # what runs beyond these is not from 0 to 1
_NORMALISED = 8  # the largest value of normalised pixels, or of Gaussian noise
_SAMPLES = 64


@dataclass(frozen=True)
class _Known:
    """The values that a model is known to take."""

    low: float
    high: float
    said: str
    cure: str  # where they are not what it takes


def check(data: Fitted, examples: dict[int, Values], *, calibrated_on_these: bool) -> None:
    """`examples` are the inputs that the model's author gave it, by position."""
    for port in data.varying:
        if port.kind == "tensor" and not port.is_plain_integer:
            _check(data, port, _known(port, examples.get(port.position), calibrated_on_these))


def _known(port: Port, example: Values | None, calibrated_on_these: bool) -> _Known | None:
    """Calibration data outranks the example, which is often noise."""
    if (ends := port.quantised_range) and not calibrated_on_these:
        # A symmetric range, as int16's is, has negative values that the model may never see.
        is_symmetric = port.zero_point == 0 and port.prefers_channels_first
        said = f"{port} is calibrated for {ends[0]:.3g} to {ends[1]:.3g}"
        return _Known(0 if is_symmetric else ends[0], ends[1], said, "calibrate it on such values")
    if example is None or example.min() == example.max():
        return None
    low, high = float(example.min()), float(example.max())
    said = f"the model's example for {port} runs from {low:.3g} to {high:.3g}"
    return _Known(low, high, said, "give it an example of such values")


def _check(data: Fitted, port: Port, known: _Known | None) -> None:
    column = data.dataset.inputs[port.position]
    rows = np.unique(np.linspace(0, len(column) - 1, _SAMPLES).astype(int)).tolist()
    each = np.array(
        [(one.min(), one.max(), one.mean(dtype="f8")) for one in (data.input(port, row) for row in rows)],
        "f8",
    )
    low, high, mean = each[:, 0].min(), each[:, 1].max(), each[:, 2].mean()
    where, is_whole = f"In {data.dataset.name}, {column.name}", column.array.dtype.kind in "iu"
    runs = f"{where} is {column.array.dtype} from {low:.3g} to {high:.3g}"
    problem = None
    if column.is_image:
        if known and (known.low < _UNIT[0] or known.high > _UNIT[1]):
            problem = (
                f"{where} holds images, which are read as 0 to 1, but {known.said}. If the model takes normalised"
                " or scaled pixels, give those as arrays or by a dataset(). If it does take 0 to 1,"
                f" {known.cure}."
            )
    elif known is None:
        if is_whole and high > BYTE_LEVEL:
            problem = (
                f"{runs}, and nothing says whether {port} takes that or 0 to 1. Save its real values as float32,"
                " divided by 255 if they should be."
            )
    elif (
        high > BYTE_LEVEL
        and known.high <= _NORMALISED
        and (is_whole or (port.is_picture and mean > _NORMALISED))
    ):
        problem = (
            f"{runs}, but {known.said}. Scale it as the model expects, such as by dividing by 255. If the model"
            f" does take these, {known.cure}."
        )
    elif port.is_picture and known.high > 4 * BYTE_LEVEL and 0 <= low < high <= 1:
        problem = (
            f"{runs}, but {known.said}. Scale it as the model expects. If it does take these, {known.cure}."
        )
    if problem:
        raise InputError(problem, "dataset-misfit")
