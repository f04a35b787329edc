"""Every output has to reach these floors, unless it has a bound. docs/concepts/checks.md gives their reasons."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nxlab.quality import scores
from nxlab.quality.agreement import Agreement, ClassAgreement, Sums
from nxlab.quality.choice import Output
from nxlab.quality.tally import Sample
from nxlab.stats import paired_scores
from nxlab.stats.distributions import at_least
from nxlab.workloads.arrays import Values

# Skills against the float model.
FLOOR = 0.7
PICTURE_FLOOR = 0.95
LABELLED_FLOOR = 0.3  # labels show better than logits do what a classifier lost
EXAMPLE_FLOOR = 0.5  # an example may be noise, on which a healthy model does worse
CLASS_FLOOR = 0.5
CHANNEL_FLOOR = 0.25
LEAST_COSINE = 0.9  # where a cosine is all that is known
_ALIKE_FLOOR = 0.9  # over a flat answer, where the samples hardly differ
# Skills against the targets.
TARGET_FLOOR = 0.1
LABEL_FLOOR = 0.25
_ALIKE_TARGET_FLOOR = 0.5
_TARGET_CHANNEL_FLOOR = -1.0

_LEAST_SLOPE = 0.5
_LUCK = 0.05  # the most chance that a constant answer would have done as well
_FAR_ACCURACY = 0.1
_FAR_SHARE, _FAR_PICTURE_SHARE = 0.25, 0.01  # of the targets' variance
_WORSE_TIMES, _WORSE_SHARE = 1.5, 0.02
_QUIET = 0.05
_FEW_CHANNELS = 16
_LOST_SHARE = 0.25  # of many channels
_ENOUGH_VALUES = 16  # for one channel to be judged
_FEW_SAMPLES = 8
_LEAST_PICTURE = 8
_NAMED = 8


@dataclass(frozen=True)
class Found:
    """`text` ends a sentence that starts with the output's name."""

    subject: Literal["float", "channels", "target", "under-float"]
    holds: bool | None  # None where these samples cannot tell
    text: str


class Watch:
    """Follows one output over the samples."""

    def __init__(self, output: Output, samples: int, *, is_sequence: bool = False) -> None:
        self.output, self._samples, self._is_sequence = output, samples, is_sequence
        self._values: dict[str, Agreement] = {}
        self._classes: dict[str, ClassAgreement] = {}
        self._first: Values | None = None
        self._is_mask = True  # every target so far is 0 or 1
        self.is_constant = True

    def add(self, sample: Sample) -> None:
        device, target, exact = sample.device, sample.target, sample.exact
        self._first = device if self._first is None else self._first
        self.is_constant = self.is_constant and np.array_equal(device, self._first)
        if exact is not None:
            self._take("float", device, exact, as_classes=self.output.port.holds_classes)
        if target is None:
            return
        self._is_mask = self._is_mask and bool(((target == 0) | (target == 1)).all())
        for name, values in (("device", device), ("exact", exact)):
            if values is not None and self.output.has_labels:
                self._take(name, scores.classes(values, target.size), target, as_classes=True)
            elif values is not None:
                colours = np.atleast_1d(values)[tuple(map(slice, target.shape))]  # a target may lack alpha
                self._take(name, colours, target)
                if self._is_mask:
                    self._take(f"{name} as logits", (1 + np.tanh(colours.astype("f8") / 2)) / 2, target)

    def _take(self, name: str, values: Values, reference: Values, *, as_classes: bool = False) -> None:
        if as_classes:
            if name not in self._classes:
                self._classes[name] = ClassAgreement(reference.size, self._samples)
            self._classes[name].add(values, reference)
        else:
            if name not in self._values:
                self._values[name] = Agreement(reference.shape)
            self._values[name].add(values, reference)

    def against_float(self, *, is_joined: bool = False, is_example: bool = False) -> list[Found]:
        """Judges it against the float model's. If `is_joined`, a concatenation makes its parts share one scale."""
        if classes := self._classes.get("float"):
            return [self._classes_found("float", classes, CLASS_FLOOR)]
        if (values := self._values.get("float")) is None:
            return []
        floor = PICTURE_FLOOR if self._is_picture else LABELLED_FLOOR if self.output.has_labels else FLOOR
        axis = self._channel_axis(values)
        floor, whole = EXAMPLE_FLOOR if is_example else floor, _whole(values, axis)
        alike_floor = max(floor, _ALIKE_FLOOR) if whole.has_changes.item() else floor
        found = [_values_found("float", whole, floor, alike_floor)]
        if not (is_example or self.output.has_labels):
            found += _lost_channels(values, axis, is_joined)
        return found

    def against_targets(self) -> list[Found]:
        if classes := self._classes.get("device"):
            found = self._classes_found("target", classes, LABEL_FLOOR)
            return [*_classes_under_float(classes, self._classes.get("exact")), _unless_luck(found, classes)]
        if (values := self._on_targets("device")) is None:
            return []
        axis = self._channel_axis(values)
        whole = _whole(values, axis)
        is_map = sum(dim > 1 for dim in values.shape) > 1
        alike_floor = _ALIKE_TARGET_FLOOR if is_map or not whole.has_changes.item() else math.inf
        found = _values_found("target", whole, TARGET_FLOOR, alike_floor)
        if found.holds and axis is not None:
            found = _missed_channels(values, axis) or found
        if (exact := self._on_targets("exact")) is None:
            return [found]
        share = _FAR_PICTURE_SHARE if self._is_picture else _FAR_SHARE
        if not _has_risen(own := _whole(exact, axis), whole, 2, share).item():
            return [found]
        said = f"is {_rms(whole):.3g} from its targets (root mean square), and only {_rms(own):.3g} in the float model"
        return [Found("under-float", False, said), found]

    def worse_than(self, other: "Watch") -> str | None:
        """Says where the output is clearly further from the same targets than another model's output is.

        A cosine cannot see that, since it is blind to scale and the largest channels decide it.
        """
        theirs, ours = other._on_targets("device"), self._on_targets("device")
        if theirs is None or ours is None or theirs.shape != ours.shape:
            return None
        axis = self._channel_axis(ours)
        before, after = _whole(theirs, axis), _whole(ours, axis)
        if _has_risen(before, after, _WORSE_TIMES, _WORSE_SHARE).item():
            return f"is {_rms(after):.3g} from its targets (root mean square), and was {_rms(before):.3g}"
        if axis is None or (after := ours.sums(axis)).count < _ENOUGH_VALUES:
            return None
        live = _live(after, ours.samples)
        worse = live & _has_risen(theirs.sums(axis), after, _WORSE_TIMES, _WORSE_SHARE)
        return (
            f"is further from its targets in {_named(ours, axis, worse)}" if _are_many(worse, live) else None
        )

    def _on_targets(self, name: str) -> Agreement | None:
        """Against targets of 0 and 1, an output may hold either probabilities or their logits."""
        names = [name, f"{name} as logits"] if self._is_mask else [name]
        readings = [self._values[one] for one in names if one in self._values]
        return min(readings, key=lambda one: one.sums().error.item(), default=None)

    @property
    def _is_picture(self) -> bool:
        picture = self.output.picture if self.output.is_image else None
        return picture is not None and picture[2] > 1 and min(picture[:2]) >= _LEAST_PICTURE

    def _channel_axis(self, values: Agreement) -> int | None:
        """A flattened map, such as a detector's, has its channels on an axis that is much the shortest."""
        shape = values.shape
        long = sorted((dim, axis) for axis, dim in enumerate(shape) if dim > 1)
        if len(shape) == 4 and len(long) > 1:
            return self.output.port.channel_axis
        return long[0][1] if len(long) == 1 or (long and 2 * long[0][0] <= long[-1][0]) else None

    def _classes_found(
        self, subject: Literal["float", "target"], classes: ClassAgreement, floor: float
    ) -> Found:
        constant, accuracy = classes.constant(), classes.accuracy
        is_map = classes.count > self._samples
        if is_map and (self._is_sequence or self._samples < _FEW_SAMPLES or constant == 1):
            # So few maps, or such similar ones, are nearly their own commonest classes.
            constant, floor = classes.constant(is_flat=True), CLASS_FLOOR
        whose = "the float model's class" if subject == "float" else "the right class"
        said = f"has {whose} in {accuracy:.1%} of cases, and the best constant answer in {constant:.1%}"
        if constant == 1:
            return Found(subject, None if accuracy > CLASS_FLOOR else False, said)
        needed = constant + floor * (1 - constant)
        return Found(subject, accuracy >= needed, f"{said} (the floor is {needed:.1%})")


def _whole(values: Agreement, axis: int | None) -> Sums:
    """A flat answer may have a value for each channel, as a colour has, unless the channels are single values."""
    whole = values.sums()
    if axis is None or (channels := values.sums(axis)).count == values.samples:
        return whole
    return replace(whole, spread=channels.spread.sum(keepdims=True))


def _beats(sums: Sums, floor: float, alike_floor: float) -> Values:
    """Samples that hardly differ, as a still scene's do, leave rounding larger than their changes. Then it is enough
    to beat a flat answer by far and to follow those changes, which an output that ignores its input cannot do.
    """
    follows = (sums.slope >= _LEAST_SLOPE) | ~sums.has_changes
    return np.asarray((sums.skill >= floor) | ((sums.flat_skill >= alike_floor) & follows))


def _values_found(
    subject: Literal["float", "target"], whole: Sums, floor: float, alike_floor: float
) -> Found:
    whose = "the float model" if subject == "float" else "its targets"
    skill, flat_skill = whole.skill.item(), whole.flat_skill.item()
    if math.isnan(flat_skill):
        is_near = _rms(whole) <= _QUIET * (whole.peak.item() or 1)
        said = f"is {_rms(whole):.3g} from {whose}, where every value is {whole.low.item():.3g}"
        return Found(subject, None if is_near else False, said)
    holds = bool(_beats(whole, floor, alike_floor).item())
    constant = "the best constant answer"
    if math.isnan(skill) or (holds and skill < floor):
        skill, floor, constant = flat_skill, alike_floor, "a flat answer"
    said = f"has an R² of {skill:.3f} against {whose}, where {constant} has 0 and the floor is {floor:g}"
    return Found(subject, holds, said)


def _live(sums: Sums, samples: int) -> Values:
    """Picks the channels that matter. Idle ones do not, such as the probability of a class that no sample shows."""
    return np.asarray(
        (sums.high - sums.low > np.maximum(_least(sums), _QUIET * sums.peak)) | _is_signal(sums, samples)
    )


def _least(sums: Sums) -> float:
    return _QUIET * min(1.0, float(sums.peak.max()))


def _is_signal(sums: Sums, samples: int) -> Values:
    """One of a map's few channels that takes both signs is no idle probability or activation, however small."""
    is_small_map = sums.count > samples and len(sums.low) <= _FEW_CHANNELS
    return np.asarray((sums.low < -sums.noise) & (sums.high > sums.noise) & is_small_map)


def _lost_channels(values: Agreement, channel_axis: int | None, is_joined: bool) -> list[Found]:
    """Along any axis a slice may have collapsed to 0. Along the channels' it must also keep its shape."""
    for axis in sorted(range(len(values.shape)), key=lambda one: one != channel_axis):
        if values.shape[axis] == 1 or (sums := values.sums(axis)).count == 1:
            continue
        live = _live(sums, values.samples) if axis == channel_axis else sums.peak > _least(sums)
        lost = zeroed = (sums.reach == 0) & (live | (sums.peak > _least(sums)))
        if axis == channel_axis and sums.count >= _ENOUGH_VALUES:
            lost = zeroed | (live & ~_beats(sums, CHANNEL_FLOOR, CHANNEL_FLOOR))
        if _are_many(lost, live | lost) or (is_joined and axis == channel_axis and zeroed.any()):
            said = (
                f"has lost {_named(values, axis, lost)}: in the float model the values there run from"
                f" {sums.low[lost].min():.3g} to {sums.high[lost].max():.3g}, in an output that reaches"
                f" {sums.peak.max():.3g}, and on the device they are"
                f" {'all 0' if (lost == zeroed).all() else 'hardly closer to those than a constant is'}"
            )
            return [Found("channels", False, said)]
    return []


def _missed_channels(values: Agreement, axis: int) -> Found | None:
    """A healthy model may know little of a channel, but is not far worse than a constant in many."""
    sums = values.sums(axis)
    live = _live(sums, values.samples)
    missed = live & (sums.flat_skill < _TARGET_CHANNEL_FLOOR)
    if sums.count < _ENOUGH_VALUES or not missed.any() or missed.sum() < _LOST_SHARE * live.sum():
        return None
    said = f"is further from its targets than a constant is in {_named(values, axis, missed)}"
    return Found("target", False, said)


def _are_many(lost: Values, live: Values) -> bool:
    """Among many channels a few weak ones drown in any quantisation."""
    return bool(lost.any() and (len(lost) <= _FEW_CHANNELS or lost.sum() >= _LOST_SHARE * live.sum()))


def _named(values: Agreement, axis: int, chosen: Values) -> str:
    found = [str(values.index(axis, int(at))) for at in np.flatnonzero(chosen)]
    more = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    return f"channel{'s' * (len(found) > 1)} {', '.join(found[:_NAMED])}{more} of axis {axis}"


def _has_risen(before: Sums, after: Sums, times: float, share: float) -> Values:
    return np.asarray(
        (after.error > times * before.error) & (after.error - before.error > share * after.spread)
    )


def _rms(whole: Sums) -> float:
    return math.sqrt(whole.error.item() / whole.count)


def _unless_luck(found: Found, classes: ClassAgreement) -> Found:
    right = round(classes.accuracy * classes.count)
    is_map = classes.count > len(classes.each)
    if found.holds and not is_map and at_least(right, classes.count, classes.constant()) > _LUCK:
        return Found(found.subject, None, f"{found.text}, which on so few samples could be luck")
    return found


def _classes_under_float(device: ClassAgreement, exact: ClassAgreement | None) -> list[Found]:
    if exact is None:
        return []
    high = paired_scores.judge(exact.each, device.each, _FAR_ACCURACY).high
    if device.accuracy >= exact.accuracy / 2 and (high is None or high > -_FAR_ACCURACY):
        return []
    said = f"has the right class in {device.accuracy:.1%} of cases, and in the float model in {exact.accuracy:.1%}"
    return [Found("under-float", False, said)]
