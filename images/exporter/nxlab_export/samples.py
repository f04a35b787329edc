"""Reads the samples that the coordinator sent, as a model's own inputs. Its side is nxlab.export.request."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from nxlab_export.answer import MODEL, Array, Made, Request
from nxlab_export.failures import RefusalError, bad_model

Row = list[Array | None]  # a model's inputs or outputs by position; None is not a tensor, or is not given
Run = Callable[[Row], Row]


class Stored:
    """Samples in a folder of input_N.npy, which it gives in the shapes and types of `like`."""

    def __init__(
        self, name: str, folder: Path, images: Collection[str], like: Row, fed: Mapping[int, int]
    ) -> None:
        self.name, self.fed, self._images, self._like = name, fed, images, like
        self._columns = {
            int(path.stem.removeprefix("input_")): np.load(path, mmap_mode="r")
            for path in folder.glob("input_*.npy")
        }
        if extra := [position for position in self._columns if position >= len(like)]:
            raise _misfit(f"There is an input_{extra[0]} in {name}, but the model has {len(like)} input(s).")
        clips = np.load(path) if (path := folder / "clip.npy").exists() else np.zeros(1)
        self._starts = {0, *(np.flatnonzero(clips[1:] != clips[:-1]) + 1).tolist()}
        self.varying = self._columns.keys() - fed.keys()
        self._lacking = [
            at for at, one in enumerate(like) if one is not None and at not in {*self._columns, *fed}
        ]

    @classmethod
    def sent(cls, role: str, request: Request, like: Row, fed: Mapping[int, int]) -> "Stored":
        told = request.samples[role]
        return cls(told["name"], MODEL.with_name(role), told["images"], like, fed)

    def __len__(self) -> int:
        return max(map(len, self._columns.values()), default=0)

    def given(self, number: int) -> Row:
        row: Row = [None] * len(self._like)
        for position, column in self._columns.items():
            if (blank := self._like[position]) is not None:
                uid, values = f"input_{position}", column[min(number, len(column) - 1)]
                shown = f"In {self.name}, {uid} of sample {number}"
                row[position] = array = _fit(np.asarray(values), blank, shown, uid in self._images)
                if not np.isfinite(array).all():
                    raise _misfit(f"{shown} holds NaN or infinity. Correct or remove that sample.")
        return row

    def rows(self, run: Run, wanted: Collection[int] | None = None) -> Iterator[Row]:
        """Yields whole inputs. A sequence gets the state that `run`, the float model, carries through each clip."""
        if self._lacking:
            raise _misfit(
                f"{self.name} has no input_{self._lacking[0]}. Add it, or carry an output into it with --feed."
            )
        numbers = range(len(self)) if wanted is None else sorted(wanted)
        state: dict[int, Array | None] = {}
        for number in range(max(numbers, default=-1) + 1) if self.fed else numbers:
            row = self.given(number)
            if number in self._starts:
                state = {}
            for sink in self.fed:
                start = np.zeros_like(self._like[sink]) if row[sink] is None else row[sink]
                row[sink] = state.get(sink, start)
            if wanted is None or number in wanted:
                yield row
            if self.fed:
                outputs = run(row)
                state = {sink: outputs[origin] for sink, origin in self.fed.items()}


def _misfit(message: str) -> RefusalError:
    return RefusalError("input", "dataset-misfit", message)


def _fit(array: Array, blank: Array, shown: str, is_image: bool) -> Array:
    forms = [array]
    if (
        is_image and array.dtype.kind == "f"
    ):  # A render. The lab refuses one whose spare channels hold values.
        whole = np.dstack([array, np.ones(array.shape[:2], array.dtype)]) if array.shape[2] == 3 else array
        cut = [whole[..., :n] for n in range(whole.shape[2], 0, -1)]
        forms = [form for one in cut for form in (one.transpose(2, 0, 1), one)] + [array[..., 0]]
    elif is_image:
        peak, (height, width, held) = np.iinfo(array.dtype).max, array.shape
        colours = np.broadcast_to(array[..., :3], (height, width, 3))
        opaque = array if held == 4 else np.dstack([colours, np.full((height, width), peak, array.dtype)])
        real = opaque / peak if blank.dtype.kind == "f" else opaque
        counts = (3, 4, 1) if (colours == colours[..., :1]).all() else (3, 4)
        forms = [form for n in counts for form in (real[..., :n].transpose(2, 0, 1), real[..., :n])]
        forms += [real[..., 0]] if 1 in counts else []
    for form in forms:
        if blank.shape in (form.shape, (1, *form.shape)) or blank.size == form.size == 1:
            return np.array(form, blank.dtype, order="C").reshape(blank.shape)
        if form.shape == blank.shape[1:]:  # one sample, for a model that takes a batch
            return np.array(np.broadcast_to(form, blank.shape), blank.dtype, order="C")
    is_swapped = sorted(dim for dim in array.shape if dim > 1) == sorted(
        dim for dim in blank.shape if dim > 1
    )
    cure = "Its axes are in another order: transpose it" if is_swapped else "Give it the model's shape"
    what, cure = ("an image of ", "nxlab does not resize") if is_image else ("", cure)
    raise _misfit(f"{shown} is {what}{list(array.shape)}, but the model takes {list(blank.shape)}. {cure}.")


def feeds(written: Sequence[str], names: tuple[list[str], list[str]]) -> dict[int, int]:
    """For each input that --feed fills, its output's position."""
    found: dict[int, int] = {}
    for output, _, to in (one.partition("=") for one in written):
        source, sink = _position(output.strip(), names[1]), _position(to.strip(), names[0])
        if source is None or sink is None:
            raise bad_model(
                f"--feed {output}={to} should name one of the outputs {names[1]}, and of the inputs {names[0]}."
            )
        found[sink] = source
    return found


def _position(word: str, names: list[str]) -> int | None:
    if word in names:
        return names.index(word)
    found = re.fullmatch(r"(?:(?:in|out)put_)?([0-9]{1,4})(?:_[0-9]+|\.npy)?", word)
    return int(found[1]) if found and int(found[1]) < len(names) else None


def first(request: Request, noise: list[Array], fed: Mapping[int, int], made: Made) -> list[Array]:
    """For a format with no example of its own: the first sample that was sent, and noise for what that lacks.

    A state starts from zeros, as noise may lie outside all that it ever holds.
    """
    made.example_judges = False  # it is noise, or a sample that has its own part to play
    for role, told in request.samples.items():
        if "entry" not in told:
            row = Stored.sent(role, request, list(noise), fed).given(0)
            blanks = [np.zeros_like(one) if at in fed else one for at, one in enumerate(noise)]
            return [blank if one is None else one for one, blank in zip(row, blanks, strict=True)]
    return noise
