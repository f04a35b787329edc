"""Finds, before a device is taken, the scores that would mean little for the values that they are given."""

from collections.abc import Callable, Iterator

import numpy as np

from nxlab.errors import InputError
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.measurements.quality.choice import IMAGE_SCORES
from nxlab.measurements.quality.tally import levels_of
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_SAMPLES = 16
_WIDEST = 2  # a target may overshoot, but one that spans more than this many ranges has another
_DEEPEST = 0.5  # of a range below black: values that reach it are signed, as from -1 to 1


def check(found: Evaluation, given: float | None) -> Iterator[str]:
    """`given` is --score-range. Yields notes."""
    for port in found.data.boundary.outputs:
        names = {one.name for one in found.asked if one.output == port.position}
        if "cosine" in names and port.size == 1 and None not in port.shape:
            yield f"{port} is one value, so its cosine says only whether its sign is right. Try --score psnr."
        if not names.isdisjoint(IMAGE_SCORES):
            yield from _check_image(found, port, given, has_flip="flip" in names)


def _check_image(found: Evaluation, port: Port, given: float | None, *, has_flip: bool) -> Iterator[str]:
    data, dataset, levels = found.data, found.data.dataset, levels_of(port, given)
    target = None if data.has_labels(port) and not port.is_index else dataset.targets.get(port.position)
    floats = found.floats.get(port.position)
    if given and target is not None and target.is_image and given != 1 and not port.is_plain_integer:
        raise InputError(
            f"The images of {target.name} in {dataset.name} are read as 0 to 1, which --score-range"
            f" {given:g} contradicts. Save them as arrays of the model's own values.",
            "dataset-misfit",
        )
    if target is not None:
        whose, (low, high) = f"In {dataset.name}, {target.name}", _ends(found, lambda n: data.target(port, n))
    elif floats is not None:
        whose, (low, high) = f"The float model's {port}", _ends(found, floats.__getitem__)
    else:
        return
    said = f"{whose} runs from {low:.4g} to {high:.4g}"
    misfit = f"{said}, but image scores take a range of {levels.span:g}."
    is_wide, depth = high - low > _WIDEST * levels.span, (levels.low - low) / levels.span
    if is_wide and target is not None and target.array.dtype.kind in "iu":
        raise InputError(f"{misfit} Save the model's real values, or give --score-range.", "dataset-misfit")
    if is_wide or (depth > _DEEPEST and high - low > levels.span):
        yield f"{misfit} If that is not its range, give --score-range."
    elif has_flip and depth > _DEEPEST / 2:
        yield f"{said}, and flip takes all below {levels.low:g} for black, so it misses the errors there."
    # The model's own range is known from its float outputs or, failing those, from its calibration.
    has_float = any(output.has_float for output in found.outputs)
    own = _ends(found, floats.__getitem__) if floats is not None else not has_float and port.quantised_range
    if target is not None and target.is_image and own and not port.is_plain_integer:
        is_signed = floats is not None and own[0] < -_DEEPEST
        if is_signed or own[1] > _WIDEST:
            yield (
                f"The images of {target.name} are read as 0 to 1, but {port} runs from {own[0]:.3g} to"
                f" {own[1]:.3g}. If that is its scale, save the targets as arrays of the model's own values."
            )


def _ends(found: Evaluation, read: Callable[[int], Values]) -> tuple[float, float]:
    rows = np.unique(np.linspace(0, found.data.dataset.samples - 1, _SAMPLES).astype(int))
    ends = np.array([(float(one.min()), float(one.max())) for one in map(read, rows.tolist())])
    return ends.min(), ends.max()
