"""Joins a data set to a workload's ports, and refuses one that does not fit."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nxlab import limits
from nxlab.errors import InputError
from nxlab.workloads import arrays, graphs, ports
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.ports import BYTE_LEVEL, Boundary, MisfitError, Port

_UNIT = (-0.25, 2)  # what runs beyond these is not from 0 to 1
_NORMALISED = 8  # the largest value of normalised pixels, or of Gaussian noise
_SAMPLES = 64


def feeds(written: Sequence[str], boundary: Boundary) -> dict[int, Port]:
    """Finds the output that feeds each input, by the input's position."""
    found: dict[int, Port] = {}
    for text in written:
        source, equals, sink = (part.strip() for part in text.partition("="))
        if not (source and equals and sink):
            raise InputError(f"--feed {text[:80]!r} should be OUTPUT=INPUT, such as 1=1.")
        position = ports.choose(source, boundary.outputs, "--feed", "output")
        output = next(port for port in boundary.outputs if port.position == position)
        position = ports.choose(sink, boundary.inputs, "--feed", "input")
        taker = next(port for port in boundary.inputs if port.position == position)
        if position in found:
            raise InputError(f"--feed: {taker} is fed twice. Give it one output.")
        if not graphs.fits(output.shape, taker.shape):
            said = arrays.describe(output.shape), arrays.describe(taker.shape)
            raise InputError(f"--feed {text}: {output} is {said[0]}, but {taker} is {said[1]}.")
        is_opaque = output.dtype is None or taker.dtype is None
        if (is_opaque and (output.kind, output.format) != (taker.kind, taker.format)) or (
            not is_opaque and output.is_plain_integer != taker.is_plain_integer
        ):
            raise InputError(
                f"--feed {text}: {output} is {output.format or output.kind} and {taker} is"
                f" {taker.format or taker.kind}, and nxlab knows no scale between them."
            )
        found[position] = output
    return found


@dataclass(frozen=True)
class Fitted:
    """This gives a data set's samples as one workload's real values."""

    dataset: Dataset
    boundary: Boundary
    feeds: dict[int, Port]

    @property
    def varying(self) -> list[Port]:
        """These inputs take each sample's value."""
        given = self.dataset.inputs.keys() - self.feeds.keys()
        return [port for port in self.boundary.inputs if port.position in given]

    def input(self, port: Port, sample: int) -> Values:
        column = self.dataset.inputs[port.position]
        with self._blaming(column, sample):
            return _for_port(port, column, column[sample])

    def stored_input(self, port: Port, sample: int) -> Values:
        values = self.input(port, sample)
        with self._blaming(self.dataset.inputs[port.position], sample):
            return port.stored(values)

    @property
    def starts(self) -> tuple[int, ...]:
        """The state begins anew at each of these samples."""
        return self.dataset.starts if self.feeds else (0,)

    @functools.cached_property
    def clips(self) -> list[range]:
        return [range(*ends) for ends in itertools.pairwise([*self.starts, self.dataset.samples])]

    def clip_of(self, sample: int) -> range:
        return self.clips[bisect.bisect_right(self.starts, sample) - 1]

    def first_state(self, port: Port, sample: int) -> Values:
        """Gives the value that a fed input has in a clip's first sample. A single recorded value serves every clip."""
        if port.position in self.dataset.inputs:
            return self.input(port, min(sample, len(self.dataset.inputs[port.position]) - 1))
        return np.zeros([dim or 1 for dim in port.shape], "f4")

    def has_labels(self, port: Port) -> bool:
        """Says whether an output's targets are classes, with one for each row of logits or each index."""
        column = self.dataset.targets.get(port.position)
        if column is None or column.is_image or port.kind != "tensor":
            return False
        is_indexed = math.prod(column.shape) == rows_of_logits(port)
        return port.holds_classes or is_indexed or port.position in self._one_hot

    @functools.cached_property
    def _one_hot(self) -> set[int]:
        """Finds the outputs whose targets mark each sample's class with a 1 among zeros."""
        return {
            port.position
            for port in self.boundary.outputs
            if (column := self.dataset.targets.get(port.position)) is not None
            and (rows := rows_of_logits(port))
            and math.prod(column.shape) == port.size
            and all(_is_one_hot(column[sample].reshape(rows, -1)) for sample in range(len(column)))
        }

    def target(self, port: Port, sample: int) -> Values:
        """Class indexes, or values in the output's shape. A picture's target may lack the alpha channel."""
        column = self.dataset.targets[port.position]
        values = column[sample]
        with self._blaming(column, sample):
            if self.has_labels(port):
                return self._labels(port, values)
            if (
                not column.is_image
                and port.kind == "image"
                and values.shape[-1:] == (3,)
                and port.shape[3] == 4
            ):
                port = port.with_shape_of([*(dim or 1 for dim in port.stored_shape[:3]), 3])
            return _for_port(port, column, values, as_target=True)

    def _labels(self, port: Port, values: Values) -> Values:
        if port.position in self._one_hot:
            values = port.arranged(values).reshape(rows_of_logits(port) or 1, -1).argmax(axis=1)
        if port.is_index and port.size > 1:  # they may be any integers, such as offsets
            values = port.arranged(values)
            port.stored(values)
            return values
        values = port.arranged(values).ravel() if port.holds_classes else values.ravel()
        classes = math.inf if port.holds_classes else port.size // len(values)
        wrong = (values != np.rint(values.astype("f8"))) | (values < 0) | (values >= classes)
        if wrong.any():
            known = f", from 0 to {classes - 1}" if classes < math.inf else ""
            raise MisfitError(
                f"is {values[wrong][0]:g}, but {port} is {arrays.describe(port.shape)}. Give a class"
                f" index{known}, or values of that shape"
            )
        return values.astype("i8")

    @contextmanager
    def _blaming(self, column: Column, sample: int) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            where = f"In {self.dataset.name}, {column.name} of {self.dataset.sample_name(sample)}"
            raise InputError(f"{where} {error}.", "dataset-misfit") from None

    def check_shapes(self) -> list[str]:
        """Reads only the first sample, which may be a blank. Returns notes."""
        notes = self._check_columns()
        for port in self.boundary.inputs:
            if port.position in self.dataset.inputs:
                self.input(port, 0)
        for port in self.boundary.outputs:
            if port.kind == "image" and port.shape[3] is None:
                raise InputError(
                    f"nxlab cannot read the pixels of {port}, which is {port.format}, so it cannot be scored."
                    " Save it in an uncompressed format, or remove its `dst`.",
                    "dataset-misfit",
                )
            if port.position in self.dataset.targets:
                self._check_classes(port)
                self.target(port, 0)
        size = 4 * self.dataset.samples * sum(port.size for port in self.boundary.outputs)
        if size > limits.MAX_DATASET_BYTES:
            raise InputError(
                f"The outputs for {self.dataset.name} would be {limits.in_units(size)} as float32, and the limit"
                f" is {limits.in_units(limits.MAX_DATASET_BYTES)}. Use fewer samples."
            )
        return notes

    def check(self) -> list[str]:
        """Reads every sample. Returns notes."""
        notes = self.check_shapes()
        for port in self.boundary.inputs:
            if port.position in self.feeds and port.position in self.dataset.inputs:
                for start in self.starts if len(self.dataset.inputs[port.position]) > 1 else [0]:
                    self.stored_input(port, start)
        for port in self.varying:
            notes += self._check_input(port)
        for port in self.boundary.outputs:
            if port.position in self.dataset.targets:
                for sample in range(self.dataset.samples):
                    self.target(port, sample)
        return notes

    def _check_classes(self, port: Port) -> None:
        """Names are numbered by their order, which is wrong if any class is missing."""
        named = len(self.dataset.classes) if port.position == 0 else 0
        if named and not (port.size == 1 and port.holds_classes) and named != max(2, port.size):
            cure = "List every class in classes.txt, in the model's order, or call each by its index"
            if rows_of_logits(port) is None and port.size > 1:
                cure = "If they are inputs and targets, call them input_0 and target_0"
            raise InputError(
                f"{self.dataset.name} names {named} classes, but {port} is"
                f" {arrays.describe(port.shape)}. {cure}.",
                "dataset-misfit",
            )

    def _check_columns(self) -> list[str]:
        dataset, boundary, notes = self.dataset, self.boundary, []
        if len(self.starts) == dataset.samples > 1:
            raise InputError(
                f"Each clip of {dataset.name} has one frame, so --feed would carry nothing. Put the frames of a"
                " clip in one folder, or give them one number.",
                "dataset-misfit",
            )
        used = {at: column for at, column in dataset.inputs.items() if at not in boundary.unused_inputs}
        for columns, known, role in (
            (used, boundary.inputs, "input"),
            (dataset.targets, boundary.outputs, "output"),
        ):
            for position in sorted(columns.keys() - {port.position for port in known}):
                listed = ", ".join(f"{port.position} ({port.name})" for port in known[:20]) or "none"
                raise InputError(
                    f"{dataset.name} has {columns[position].name}, but there is no {role} {position}."
                    f" The {role}s are: {listed}.",
                    "dataset-misfit",
                )
        for port in boundary.inputs:
            column, is_fed = dataset.inputs.get(port.position), port.position in self.feeds
            if column is None and not is_fed and boundary.is_model:
                raise InputError(
                    f"{dataset.name} has no input_{port.position}, for {port}, which is"
                    f" {arrays.describe(port.shape)}. Add it, or carry an output into it with --feed.",
                    "dataset-misfit",
                )
            if column is None and not is_fed:
                notes.append(
                    f"{dataset.name} lacks {port}, so every sample has the workload's own value there."
                )
            elif column is not None and len(column) < dataset.samples and not is_fed:
                raise InputError(
                    f"{dataset.name} has {dataset.samples} samples, but {column.name} has 1. The first axis of"
                    " every array counts the samples; only an input of --feed may have just its first value.",
                    "dataset-misfit",
                )
        return notes

    def _check_input(self, port: Port) -> list[str]:
        column, clipped, lit = self.dataset.inputs[port.position], 0, 0
        stored = column.array.dtype
        if port.scale is not None and port.kind == "tensor" and stored == port.dtype and stored.kind == "i":
            raise InputError(
                f"In {self.dataset.name}, {column.name} is {stored}, as {port} is once quantised. Save real"
                " values, as float32: nxlab quantises them.",
                "dataset-misfit",
            )
        for sample in range(self.dataset.samples):
            self.stored_input(port, sample)
            clipped += port.clipped(values := self.input(port, sample))
            lit += int(np.count_nonzero(values))
        share = clipped / (port.size * self.dataset.samples)
        if share < ports.NOTED_CLIPPING:
            return []
        said = f"In {self.dataset.name}, {port.clipping(share, column.name)}"
        if stored.kind in "iu" and not column.is_image and clipped > ports.REFUSED_CLIPPING * lit:
            raise InputError(f"{said}. They are {stored}: save real values, as float32.", "dataset-misfit")
        return [
            f"{said}, and are clipped. Scale the data as the model expects, or calibrate on data like it."
        ]


def _for_port(port: Port, column: Column, values: Values, *, as_target: bool = False) -> Values:
    if column.is_image:
        return (port.from_picture if column.is_photo else port.from_frame)(values, as_target=as_target)
    # Training code keeps a frame's channels first, and a scenario's image has them last.
    is_planar = port.kind == "image" and values.ndim == 3 and values.shape[1:] == port.shape[1:3]
    if is_planar and values.dtype.kind == "f" and values.shape[:2] != port.shape[1:3]:
        return port.from_frame(values.transpose(1, 2, 0), as_target=as_target)
    return port.arranged(values)


def _is_one_hot(rows: Values) -> bool:
    return bool(np.array_equal(rows, np.arange(rows.shape[1]) == rows.argmax(axis=1, keepdims=True)))


def rows_of_logits(port: Port) -> int | None:
    """Returns the batch size, if the output could be a classifier's: a vector, or a batch of vectors."""
    long = [dim for dim in port.shape if dim != 1]
    if None in long or not long or port.is_index:
        return None
    return 1 if len(long) == 1 else port.shape[0] if len(long) == 2 and port.shape[0] != 1 else None


@dataclass(frozen=True)
class _Known:
    """The model is known to take values in this range."""

    low: float
    high: float
    said: str
    cure: str  # where they are not what it takes


def check_input_scales(data: Fitted, examples: dict[int, Values], *, calibrated_on_these: bool) -> None:
    """Refuses inputs at another scale than the model takes, such as bytes for a model of 0 to 1.

    The float model would be as wrong as the quantised one, so no score shows it. `examples` are the inputs that
    the model's author gave it, by position.
    """
    for port in data.varying:
        if port.kind == "tensor" and not port.is_plain_integer:
            _check_scale(data, port, _known(port, examples.get(port.position), calibrated_on_these))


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


def _check_scale(data: Fitted, port: Port, known: _Known | None) -> None:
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
    if column.is_photo:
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
