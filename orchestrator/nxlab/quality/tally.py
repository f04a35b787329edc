"""Scores one output, a sample at a time."""

import bisect
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nxlab.documents.results import LOWER_IS_BETTER, Score
from nxlab.quality import scores
from nxlab.quality.choice import Asked, Output
from nxlab.quality.scores import Levels
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import rows_of_logits
from nxlab.workloads.ports import Port

_MOST_WARMING = 16  # frames; a clip that is bad for longer has more wrong with it than an empty history
_APART = 4  # frames


@dataclass(frozen=True)
class Sample:
    """A sample holds real values in the model's layout. A classifier's target holds class indexes."""

    device: Values
    target: Values | None
    exact: Values | None  # the float model's
    starts_clip: bool = False


Measured = dict[tuple[Asked, str], float]  # by the score, and by whose values it is of
_REFERENCES = {"target": "target", "float": "exact"}


def _scored(asked: Asked, sample: Sample) -> tuple[str, ...]:
    """The float model is held against a target too."""
    return ("device", "exact") if asked.against == "target" and sample.exact is not None else ("device",)


def levels_of(port: Port, span: float | str | None) -> Levels:
    """Real values take a range of 1, and integers with no scale take their type's."""
    if span is None and port.is_plain_integer and port.dtype is not None and port.dtype.kind != "b":
        ends = np.iinfo(port.dtype)
        return Levels(float(ends.min), float(ends.max) - float(ends.min))
    return Levels.parse(1 if span is None else span)


def as_pictures(port: Port, values: Values) -> Values:
    """Rearranges an output as [batch, height, width, channels]."""
    values = values.reshape(-1, *(1, 1, 1, *values.shape)[-3:])
    return values.transpose(0, 2, 3, 1) if port.channel_axis == 1 else values


class Tally:
    def __init__(self, output: Output, asked: Sequence[Asked], span: float | str | None) -> None:
        self.output = output
        self.levels = levels_of(output.port, span)
        # Each sample's score, and its number. A temporal one has none for the first frame of a clip.
        self.values = {one: array("d") for one in asked}
        self.numbers = {one: array("l") for one in asked}
        self._starts: list[int] = []  # of a sequence's clips
        self._count = 0
        self._of_float: dict[Asked, list[float]] = {}
        self.confusions: Counter[tuple[int, int]] = Counter()  # by the right class and the device's
        self._before: Sample | None = None

    def measure(self, sample: Sample) -> Measured:
        """Computes the scores that need no other sample. Any thread may call it."""
        wanted = [
            (asked, of) for asked in self.values if asked.name != "tpsnr" for of in _scored(asked, sample)
        ]
        found = {key: self._score(sample, *key) for key in wanted if key[0].name != "flip"}
        if flips := [key for key in wanted if key not in found]:
            pairs = [(of, _REFERENCES[asked.against]) for asked, of in flips]
            names = sorted({name for pair in pairs for name in pair})
            images = [as_pictures(self.output.port, getattr(sample, name)) for name in names]
            numbered = [(names.index(of), names.index(against)) for of, against in pairs]
            found |= zip(flips, scores.flips(images, numbered, self.levels), strict=True)
        return found

    def add(self, sample: Sample, measured: Measured | None = None) -> None:
        """Takes the next sample, with what `measure` gave for it if that is at hand."""
        measured = self.measure(sample) if measured is None else measured
        self._starts += [self._count] * sample.starts_clip
        for asked in self.values:
            if asked.name == "tpsnr" and (sample.starts_clip or self._before is None):
                continue
            value, *of_float = (
                self._score(sample, asked, of) if asked.name == "tpsnr" else measured[asked, of]
                for of in _scored(asked, sample)
            )
            self.values[asked].append(value)
            self.numbers[asked].append(self._count)
            self._of_float.setdefault(asked, []).extend(of_float)
        if self.output.has_labels and sample.target is not None:
            right, said = sample.target.ravel(), scores.classes(sample.device, sample.target.size)
            wrong = right != said
            self.confusions.update(zip(right[wrong].tolist(), said[wrong].tolist(), strict=True))
        self._before, self._count = sample, self._count + 1

    def _score(self, sample: Sample, asked: Asked, of: str) -> float:
        port, name, against = self.output.port, asked.name, _REFERENCES[asked.against]
        if name in ("top1", "top5"):
            labels = getattr(sample, against)
            if not (against == "target" and self.output.has_labels):
                labels = scores.classes(labels, rows_of_logits(port) or labels.size)
            return scores.top(int(name[-1]), getattr(sample, of), labels)
        values, reference = self._pair(sample, of, against)
        if name == "tpsnr":
            assert self._before is not None
            earlier, earlier_reference = self._pair(self._before, of, against)
            changes = (
                np.subtract(values, earlier, dtype="f8"),
                np.subtract(reference, earlier_reference, dtype="f8"),
            )
            return scores.psnr(*changes, self.levels)
        if name == "cosine":
            return scores.cosine(values, reference)
        return {"psnr": scores.psnr, "ssim": scores.ssim}[name](values, reference, self.levels)

    def _pair(self, sample: Sample, of: str, against: str) -> tuple[Values, Values]:
        values, reference = (as_pictures(self.output.port, getattr(sample, key)) for key in (of, against))
        has_no_alpha = (values.shape[3], reference.shape[3]) == (4, 3)
        return values[..., :3] if has_no_alpha else values, reference

    def scores(self) -> list[Score]:
        return [
            {
                "output": asked.output,
                "name": asked.name,
                "against": asked.against,
                "value": scores.mean(asked.name, values),
                "float": scores.mean(asked.name, own) if (own := self._of_float.get(asked)) else None,
                "worst_sample": self.worst(asked, 1)[0],
            }
            for asked, values in self.values.items()
        ]

    def worst(self, asked: Asked, count: int) -> list[int]:
        """Of a sequence, it passes over a history that is warming up, and the neighbours of a frame that it took."""
        values, numbers = np.asarray(self.values[asked]), np.asarray(self.numbers[asked])
        merits = -values if asked.name in LOWER_IS_BETTER else values
        is_warm = np.ones(len(values), bool)
        clips = (
            np.split(np.arange(len(values)), np.searchsorted(numbers, self._starts[1:]))
            if self._starts
            else []
        )
        for clip in filter(len, clips):
            settled_at = int(np.argmax(merits[clip] >= np.median(merits[clip])))
            is_warm[clip[: min(settled_at, _MOST_WARMING)]] = False
        apart, taken = (_APART if self._starts else 1), list[int]()
        for number in numbers[is_warm][np.argsort(merits[is_warm], kind="stable")].tolist():
            if len(taken) == count:
                break
            taken += [number] * all(abs(number - one) >= apart for one in taken)
        return taken

    def value(self, asked: Asked, sample: int) -> float | None:
        at = bisect.bisect_left(numbers := self.numbers[asked], sample)
        return self.values[asked][at] if at < len(numbers) and numbers[at] == sample else None
