"""Describes a workload's inputs and outputs, and converts between real values and the runner's."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from nxlab.documents.export import LeftOut
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, load_json, validate
from nxlab.workloads import arrays, graphs, images, options
from nxlab.workloads.arrays import Values
from nxlab.workloads.folders import suffix
from nxlab.workloads.graphs import Shape
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, Entry, Scenario

NOTED_CLIPPING = 0.01  # a share of an input's values
REFUSED_CLIPPING = 0.5  # a share of its bytes that are not 0
BYTE_LEVEL = 16  # pixels that pass this are from 0 to 255, or deeper
_TO_NHWC = (0, 2, 3, 1)
_CHANNELS_LAST_FORMATS = (".tflite", ".tosa")  # their tensors are in the model as they are in the VGF
_COLOUR_CHANNELS = (1, 3, 4)
_PLAIN_FORMAT = re.compile(r"VK_FORMAT_((?:[RGBAD]\d+)+)_([A-Z]+|BOOL_ARM)")


class MisfitError(ValueError):
    """Values that a port cannot hold. The text ends a sentence that names them."""


@dataclass(frozen=True)
class Port:
    position: int
    name: str
    uid: str
    kind: str  # tensor, image or buffer
    format: str
    dtype: np.dtype[Any] | None  # as stored; None where nxlab cannot write the format
    stored_shape: Shape
    dst: str | None = None
    is_transposed: bool = False  # NCHW in the model, and NHWC as stored
    scale: float | None = None
    zero_point: int = 0
    prefers_channels_first: bool = False
    is_index: bool = False  # a model's own integers, such as an argmax's, and so never logits
    is_bgr: bool = False  # an image whose red and blue change places as stored

    @property
    def shape(self) -> Shape:
        """This shape is in the model's own layout."""
        return (
            tuple(self.stored_shape[axis] for axis in (0, 3, 1, 2))
            if self.is_transposed
            else self.stored_shape
        )

    @property
    def size(self) -> int:
        """Counts the elements. An open dimension counts as 1."""
        return math.prod(dim or 1 for dim in self.stored_shape)

    @property
    def is_plain_integer(self) -> bool:
        """Says whether its stored integers are its values, with no scale to make them real."""
        return self.dtype is not None and self.dtype.kind in "iub" and self.scale is None

    @property
    def is_wide_integer(self) -> bool:
        """A wide integer's type says nothing about the range of its values."""
        return self.is_plain_integer and self.dtype is not None and self.dtype.itemsize > 2

    @property
    def holds_classes(self) -> bool:
        return self.is_index or (self.size == 1 and self.is_plain_integer and None not in self.shape)

    @property
    def quantised_range(self) -> tuple[float, float] | None:
        if self.scale is None or self.dtype is None:
            return None
        ends = np.iinfo(self.dtype)
        return (ends.min - self.zero_point) * self.scale, (ends.max - self.zero_point) * self.scale

    @property
    def channel_axis(self) -> int:
        """The channels are on axis 1 or 3 of its shape padded to four dimensions."""
        _, first, _, last = padded(self.shape)
        if self.kind != "image" and (first in _COLOUR_CHANNELS) != (last in _COLOUR_CHANNELS):
            return 1 if first in _COLOUR_CHANNELS else 3
        return 1 if self.prefers_channels_first or len(self.shape) < 3 else 3

    @property
    def is_picture(self) -> bool:
        _, *dims = padded(self.shape)
        return dims.pop(self.channel_axis - 1) in _COLOUR_CHANNELS and 1 not in dims

    def __str__(self) -> str:
        return f"{'output' if self.dst else 'input'} {self.position} ({self.name})"

    def with_shape_of(self, stored: Sequence[int]) -> "Port":
        return dataclasses.replace(self, stored_shape=tuple(stored))

    def as_real(self) -> "Port":
        """Gives the port for a file that holds its real values already, in the model's layout."""
        return dataclasses.replace(
            self, stored_shape=self.shape, is_transposed=False, is_bgr=False, scale=None
        )

    def arranged(self, values: Values) -> Values:
        """Puts a sample in the port's shape. It may leave out a batch of 1, and one value may have any shape."""
        shape = self.shape
        if self.kind == "buffer" and values.nbytes == self.size:
            return values.reshape(-1).view("u1")
        if self.kind != "buffer" and graphs.fits(values.shape, shape):
            return values
        if self.kind != "buffer" and graphs.fits((1, *values.shape), shape):
            return values[np.newaxis]
        if values.size == self.size == 1 and None not in shape:
            return values.reshape([1] * len(shape))
        if self.kind == "buffer":
            raise MisfitError(f"is {values.nbytes} bytes, but {self} is a buffer of {self.size}")
        swapped = sorted(dim for dim in values.shape if dim > 1) == sorted(
            dim or 0 for dim in shape if dim != 1
        )
        cure = "Its axes are in another order: transpose it" if swapped else "Give it the model's shape"
        raise MisfitError(
            f"is {arrays.describe(values.shape)}, but {self} is {arrays.describe(shape)}. {cure}"
        )

    def from_picture(self, pixels: Values, *, as_target: bool = False) -> Values:
        """`pixels` is unsigned [height, width, channels]. Its real values run from 0 to 1."""
        batch, *rest = padded(self.shape)
        channels = rest.pop(self.channel_axis - 1)
        height, width, held = pixels.shape
        if not graphs.fits((batch, *rest), (1, height, width)) or channels not in _COLOUR_CHANNELS:
            raise MisfitError(
                f"is an image of {arrays.describe(pixels.shape)}, but {self} is {arrays.describe(self.shape)}."
                " nxlab does not resize"
            )
        peak, colours = np.iinfo(pixels.dtype).max, pixels[..., :3]
        if channels == 1 and (colours != colours[..., :1]).any():
            raise MisfitError(f"is in colour, but {self} has one channel. Save it in grey")
        if held < 4:
            colours = np.broadcast_to(colours, (height, width, 3))
            pixels = np.concatenate([colours, np.full((height, width, 1), peak, pixels.dtype)], axis=2)
        pixels = pixels[np.newaxis, ..., : min(channels, 3) if as_target and held < 4 else channels]
        if self.is_plain_integer and self.dtype != pixels.dtype:
            raise MisfitError(
                f"is an image, but {self} is {self.dtype} with no known scale. Save its stored values as .npy"
            )
        return self._laid_out(pixels if self.is_plain_integer else pixels.astype("f4") / np.float32(peak))

    def from_frame(self, frame: Values, *, as_target: bool = False) -> Values:
        """`frame` holds real values of [height, width, channels]. Only a channel that says nothing is left out."""
        batch, *rest = padded(self.shape)
        channels = rest.pop(self.channel_axis - 1) or frame.shape[2]
        if channels == 4 and frame.shape[2] == 3:
            frame = frame if as_target else np.dstack([frame, np.ones(frame.shape[:2], frame.dtype)])
            channels = frame.shape[2]
        if not graphs.fits((batch, *rest), (1, *frame.shape[:2])) or frame.shape[2] < channels:
            raise MisfitError(
                f"is an image of {arrays.describe(frame.shape)}, but {self} is {arrays.describe(self.shape)}."
                " nxlab does not resize"
            )
        for spare in np.moveaxis(frame[..., channels:3], 2, 0):
            if spare.min() != spare.max() and not np.array_equal(spare, frame[..., 0]):
                raise MisfitError(
                    f"has values in more channels than the {channels} of {self}. Save only those"
                )
        return self._laid_out(frame[np.newaxis, ..., :channels])

    def _laid_out(self, pictures: Values) -> Values:
        real = pictures.transpose(0, 3, 1, 2) if self.channel_axis == 1 else pictures
        return real.reshape(real.shape[4 - len(self.shape) :]) if len(self.shape) < 4 else real

    def stored(self, real: Values) -> Values:
        """Converts values in `shape` for the runner. Those outside a quantised range are clipped, as in the model."""
        if self.dtype is None:
            raise MisfitError(f"is for {self}, and nxlab cannot write its format, {self.format}")
        values = self._recoloured(real.transpose(_TO_NHWC) if self.is_transposed else real)
        if self.scale is not None:
            limits = np.iinfo(self.dtype)
            values = np.clip(self._steps(values), limits.min, limits.max)
        with np.errstate(all="ignore"):
            result = np.ascontiguousarray(values, self.dtype)
        is_kept = np.isfinite(result) if self.dtype.kind == "f" else result == values
        if not is_kept.all():
            why = " with no known scale. Give its stored values" if self.is_plain_integer else ""
            raise MisfitError(
                f"holds {values.flat[int(is_kept.argmin())]:g}, but {self} is {self.dtype}{why}"
            )
        return result if self.stored_shape else result.reshape(())  # numpy gave a scalar a dimension

    def clipped(self, real: Values) -> int:
        """Counts the values that lie outside the quantised range by more than rounding."""
        if self.scale is None or self.dtype is None:
            return 0
        steps, limits = self._steps(real), np.iinfo(self.dtype)
        return int(np.count_nonzero((steps < limits.min - 1) | (steps > limits.max + 1)))

    def clipping(self, share: float, name: str) -> str:
        """Words a share that `clipped` found."""
        assert self.quantised_range is not None
        low, high = self.quantised_range
        return f"{100 * share:.0f} % of the values of {name} lie outside {low:.3g} to {high:.3g}, the range of {self}"

    def _steps(self, real: Values) -> Values:
        # In float32 and by the reciprocal, as PyTorch does it, so that ties round alike.
        with np.errstate(over="ignore"):
            steps: Values = np.rint(real.astype("f4") * np.float32(1 / (self.scale or 1)))
        return np.asarray(steps.astype("f8") + self.zero_point)

    def real(self, stored: Values) -> Values:
        values = self._recoloured(stored.transpose(0, 3, 1, 2) if self.is_transposed else stored)
        if self.scale is not None:
            values = (values.astype("f4") - np.float32(self.zero_point)) * np.float32(self.scale)
        if self.kind == "image" and self.format.endswith("SNORM"):  # Vulkan reads -128 as it does -127
            values = np.maximum(values, np.float32(-1))
        return np.ascontiguousarray(values)

    def _recoloured(self, values: Values) -> Values:
        return values[..., [2, 1, 0, 3][: values.shape[-1]]] if self.is_bgr else values


def padded(shape: Shape) -> Shape:
    """Pads a shape to four dimensions, or keeps its last four."""
    return (1, 1, 1, 1, *shape)[-4:]


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    layout: str | None
    scale: float | None = Field(gt=1e-30)
    zero_point: int | None = Field(ge=-(2**31), le=2**31)


class _Tensor(_Stored):
    position: int = Field(ge=0)
    name: str
    uid: str
    graph: str | None = None


class _Model(BaseModel):
    model: str


class _Graph(BaseModel):
    uid: str
    slots: dict[str, str]
    report: _Model


class _Difference(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    uid: str
    cosine: float | None


class _Warning(BaseModel):
    code: str


class ExportRecord(BaseModel):
    """This is the part that is needed of export.json, which a user may have edited."""

    model: str
    precision: str
    inputs: list[_Tensor]
    outputs: list[_Tensor]
    unused_inputs: list[int] = []
    expected_by: str | None = None
    against_float: list[_Difference] | None = None
    calibrated_on: str | None = None
    calibrated_by: str | None = None
    example_judges: bool = True
    warnings: list[_Warning] = []
    graphs: list[_Graph] = []  # of a scenario with models
    tensors: dict[str, _Stored] = {}
    left_out: list[LeftOut] = []

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> "ExportRecord | None":
        path = files.get(EXPORT_RECORD)
        return validate(load_json(path, EXPORT_RECORD), cls, EXPORT_RECORD) if path else None

    def model_of(self, tensor: _Tensor) -> str | None:
        """Names the file of the model whose tensor this is. A scenario has tensors of its own, too."""
        models = {one.uid: one.report.model for one in self.graphs}
        return models.get(tensor.graph or "") if models else self.model

    @property
    def reference(self) -> str:
        """Names what gave the expected outputs."""
        if suffix(self.model) in (".tosa", ".pte", ".json") and self.expected_by:
            return self.expected_by
        return f"the {'float' if self.precision.startswith('fp') else 'quantised'} model"

    @property
    def has_float_model(self) -> bool:
        return self.against_float is not None or self.precision.startswith("fp")


@dataclass(frozen=True)
class Boundary:
    inputs: list[Port]  # a model's input may enter twice, quantised in two ways
    outputs: list[Port]
    record: ExportRecord | None  # None unless the lab exported the scenario, from a model or with its models

    @property
    def is_model(self) -> bool:
        """Says whether all its inputs are a model's data. A scenario's may also be weights or settings."""
        return self.record is not None and not self.record.graphs

    @property
    def unused_inputs(self) -> set[int]:
        """A data set may have these, as the model takes them."""
        return set(self.record.unused_inputs if self.record else ())

    @classmethod
    def of(cls, scenario: Scenario, files: Mapping[str, Path]) -> "Boundary":
        record = ExportRecord.of(files)
        resources = scenario.resources.values()
        takes, gives = (
            list(filter(options.is_input, resources)),
            [one for one in resources if "dst" in one.fields],
        )
        is_model = record is not None and [{one.uid for one in takes}, {one.uid for one in gives}] == [
            {one.uid for one in record.inputs},
            {one.uid for one in record.outputs},
        ]
        is_model = is_model and not (record and record.left_out)
        inputs, outputs = (
            sorted(_ports(entries, record, is_model), key=lambda port: port.position)
            for entries in (takes, gives)
        )
        return cls(inputs, [_settled(port, files) for port in outputs], record if is_model else None)


def _ports(entries: Sequence[Entry], record: ExportRecord | None, is_model: bool) -> Iterator[Port]:
    tensors = {one.uid: one for one in (*record.inputs, *record.outputs)} if record else {}
    for position, entry in enumerate(entries):
        port, tensor = _port(position, entry), tensors.get(entry.uid)
        if record and tensor and entry.kind == "tensor" and (model := record.model_of(tensor)):
            is_nchw = suffix(model) not in _CHANNELS_LAST_FORMATS
            is_scaled = port.dtype is not None and port.dtype.kind in "iu"
            port = dataclasses.replace(
                port,
                position=tensor.position if is_model else position,
                name=tensor.name,
                is_transposed=is_nchw and tensor.layout == "NHWC" and len(port.stored_shape) == 4,
                scale=tensor.scale if is_scaled else None,
                zero_point=tensor.zero_point or 0,
                prefers_channels_first=is_nchw,
            )
            # A .tosa records no scales, so its int32 may be a sum that was never rescaled.
            port = dataclasses.replace(port, is_index=port.is_wide_integer and suffix(model) != ".tosa")
        yield port


def _port(position: int, entry: Entry) -> Port:
    vk_format, dst = entry.fields.get("format", ""), entry.fields.get("dst")
    if entry.kind == "buffer":
        return Port(
            position, entry.uid, entry.uid, "buffer", "", np.dtype("u1"), (entry.fields["size"],), dst
        )
    # The runner drops this format's stencil, and holds and saves only its depth.
    held = "VK_FORMAT_D32_SFLOAT" if vk_format == "VK_FORMAT_D32_SFLOAT_S8_UINT" else vk_format
    found = _PLAIN_FORMAT.fullmatch(held)
    dtype = next(iter(arrays.dtypes_of(held)), None) if found else None
    port = Port(position, entry.uid, entry.uid, entry.kind, vk_format, dtype, graphs.dims_of(entry), dst)
    if entry.kind != "image":
        return port
    channels, scale = 3 if vk_format == images.R11G11B10 else None, None
    if found and dtype is not None:
        channels = len(re.findall("[RGBAD]", found[1]))
        scale = 1 / np.iinfo(dtype).max if found[2].endswith(("NORM", "SRGB")) else None
    _, width, height, _ = port.stored_shape
    is_bgr = vk_format.startswith("VK_FORMAT_B8G8R8")
    return dataclasses.replace(port, stored_shape=(1, height, width, channels), scale=scale, is_bgr=is_bgr)


def _settled(port: Port, files: Mapping[str, Path]) -> Port:
    """An output whose shape the runner infers has that of its expected value."""
    path = files.get(f"{EXPECTED}/{port.dst}")
    if port.kind == "tensor" and None in port.stored_shape and path:
        return port.with_shape_of(arrays.open_npy(path, f"{EXPECTED}/{port.dst}").shape)
    return port


def choose(word: str, ports: Sequence[Port], option: str, role: str) -> int:
    """Finds the position meant by a position, a uid or a name."""
    for named in (lambda port: port.uid, lambda port: port.name, lambda port: str(port.position)):
        if found := {port.position for port in ports if named(port) in (word, f"{word}_ref")}:
            if len(found) > 1:
                raise InputError(f"{option}: several {role}s are called {word!r}. Give its position.")
            return found.pop()
    listed = ", ".join(dict.fromkeys(f"{port.position} ({port.name})" for port in ports[:20])) or "none"
    hint = did_you_mean(word, [port.name for port in ports])
    raise InputError(f"{option}: there is no {role} {word[:80]!r}.{hint} The {role}s are: {listed}.")
