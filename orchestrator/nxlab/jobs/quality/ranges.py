"""Refuses, before a device is taken, the scores that would mean little for the values that they are given."""

from collections.abc import Callable, Iterable, Iterator

from nxlab.errors import InputError
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.quality import choice
from nxlab.quality.choice import IMAGE_SCORES
from nxlab.quality.scores import Levels
from nxlab.quality.tally import levels_of
from nxlab.spec.options import Options
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_WIDEST = 2  # values may overshoot, but those that span more than this many ranges have another
_NARROWEST = 0.1  # of a range: with less, even the negative of an image scores 25 dB
_DEEPEST = 0.5  # of a range below black: values that reach it are signed, as from -1 to 1

_Ends = tuple[float, float]


def check(found: Evaluation, options: Options) -> Iterator[str]:
    """Yields notes on the scores that nobody asked for and that decide nothing."""
    samples = found.data.dataset.samples
    gated = {one for gate in choice.gates_of(options) for one in choice.gated(gate, found.outputs, samples)}
    demanded = set(found.asked) if options.get("scores") else gated
    for port in found.data.boundary.outputs:
        names = {one.name for one in found.asked if one.output == port.position}
        if "cosine" in names and port.size == 1 and None not in port.shape:
            said = f"{port} is one value, so its cosine says only whether its sign is right."
            if any((one.output, one.name) == (port.position, "cosine") for one in gated):
                raise InputError(f"--require-score: {said} Bound its psnr, or name another output.")
            yield f"{said} Try --score psnr."
        if names.isdisjoint(IMAGE_SCORES):
            continue
        has_target = port.position in found.data.dataset.targets
        has_target = has_target and (port.is_index or not found.data.has_labels(port))
        given = options.get("score_range")
        if misfit := _misfit(found, port, given, has_target=has_target, has_flip="flip" in names):
            is_demanded = any(one.output == port.position and one.name in IMAGE_SCORES for one in demanded)
            is_judged = has_target and not options.get("timing_only") and _is_picture(found, port)
            # A rerun or a bisection asks only how far a score has moved, on samples that were accepted before.
            if (is_demanded or given or is_judged) and (gated or "only_metrics" not in options):
                raise InputError(misfit, "dataset-misfit")
            yield misfit


def _is_picture(found: Evaluation, port: Port) -> bool:
    """A map of boxes or of depths has an image's shape and a range of its own. The floors judge it in any range."""
    is_rgb = len(port.shape) == 4 and port.shape[port.channel_axis] == 3
    return is_rgb or port.kind == "image" or found.data.dataset.targets[port.position].is_image


def _misfit(
    found: Evaluation, port: Port, given: float | str | None, *, has_target: bool, has_flip: bool
) -> str | None:
    data, levels, floats = found.data, levels_of(port, given), found.floats.get(port.position)
    rows = range(data.dataset.samples)
    if has_target:
        target = data.dataset.targets[port.position]
        whose = f"In {data.dataset.name}, {target.name}"
        if target.is_image and not port.is_plain_integer and (other := _not_unit(found, port, levels)):
            return (
                f"{whose} holds images, which are read as 0 to 1, but {other}. Save them as arrays of the"
                " model's own values."
            )
        low, high = _ends(rows, lambda sample: data.target(port, sample))
    elif floats is not None:
        whose, (low, high) = f"The float model's {port}", _ends(rows, floats.__getitem__)
    else:
        return None
    # A span alone says nothing of where black is, and only flip has to know.
    is_placed = has_flip or not isinstance(given, int | float)
    depth, height = (levels.low - low) / levels.span, (high - levels.high) / levels.span
    is_outside = depth > (_DEEPEST / 2 if has_flip else _DEEPEST) or height > _WIDEST - 1
    spanned = (high - low) / levels.span
    if spanned > _WIDEST or 0 < spanned < _NARROWEST or (is_placed and is_outside):
        return (
            f"{whose} runs from {low:.4g} to {high:.4g}, but image scores take {levels.low:g} for black and"
            f" {levels.high:g} for white. State its range, as in --score-range={low:.4g}:{high:.4g}, or save"
            " the model's real values. If it is no image, choose --score cosine."
        )
    return None


def _not_unit(found: Evaluation, port: Port, levels: Levels) -> str | None:
    """Says why an output is not from 0 to 1. Its range is its float model's or, lacking one, its calibration's."""
    if levels.low < 0 or levels.high > 1:
        return f"--score-range says {levels.low:g} to {levels.high:g}"
    floats = found.floats.get(port.position)
    if floats is not None:
        low, high = _ends(range(len(floats)), floats.__getitem__)
    elif port.quantised_range and not any(output.has_float for output in found.outputs):
        low, high = port.quantised_range
    else:
        return None
    is_signed = floats is not None and low < -_DEEPEST  # a symmetric range has negatives that never occur
    return f"{port} runs from {low:.3g} to {high:.3g}" if is_signed or high > _WIDEST else None


def _ends(rows: Iterable[int], read: Callable[[int], Values]) -> _Ends:
    lows, highs = zip(*((float(one.min()), float(one.max())) for one in map(read, rows)), strict=True)
    return min(lows), max(highs)
