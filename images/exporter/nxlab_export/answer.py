"""What the coordinator asks and is told. Its side is nxlab.export.container."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL = Path("/work/in/model")
OUT = Path("/work/out")
VGF = OUT / "model.vgf"
TOSA = OUT / "model.tosa"

Array = NDArray[Any]


@dataclass(frozen=True)
class Request:
    entry: str
    precision: str | None
    default_precision: str
    validate: bool
    timeout_s: float
    params: dict[str, Any]
    function: str
    shapes: list[tuple[str, list[int]]]  # the input's name, or "" for the only one with an open dimension
    feed: list[str]
    samples: dict[str, dict[str, Any]]  # "calibration" and "dataset", each in a folder of that name
    backend: str = "nx"
    layer_precision: Sequence[Sequence[str]] = ()  # pairs of a path or a glob, and a precision

    @property
    def path(self) -> Path:
        return MODEL / self.entry

    def choose_precision(self, made: "Made", own: str | None = None) -> str:
        """An option wins over the model's `own`, which wins over the default."""
        made.precision_stated = bool(self.precision or own)
        return self.precision or own or self.default_precision


@dataclass
class Tensor:
    position: int
    name: str
    vgf_position: int
    uid: str
    layout: str | None = None
    scale: float | None = None
    zero_point: int | None = None
    tolerance: dict[str, float] | None = None
    made_by: str | None = None
    joined_at: str | None = None
    # A VGF says these itself, so only a .pte's tensors have them.
    shape: list[int] | None = None
    dtype: str | None = None


@dataclass
class Operator:
    name: str
    location: str | None = None

    def __str__(self) -> str:
        return f"{self.name} at {self.location}" if self.location else self.name


@dataclass
class Partition:
    """A VGF of a partly delegated model has so many of the export's inputs and outputs, in their order."""

    vgf: str
    inputs: int
    outputs: int


@dataclass
class Instruction:
    """A .pte calls a delegate, or else the kernel of one operator."""

    id: int
    delegate: str | None
    operators: list[Operator] = field(default_factory=list)
    vgf: str | None = None


@dataclass(frozen=True)
class Difference:
    uid: str
    cosine: float | None
    max_error: float | None


@dataclass(frozen=True)
class Validation:
    passed: bool
    outputs: list[Difference]
    etdump: str


@dataclass
class Made:
    """Inputs and outputs are in the VGF's order."""

    precision: str = "fp32"
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    unused_inputs: list[int] = field(default_factory=list)
    expected_by: str | None = None
    calibration_samples: int | None = None
    calibrated_on: str | None = None
    calibrated_by: str | None = None
    held_out_samples: int = 0
    example_judges: bool = True
    has_dataset: bool = False
    precision_stated: bool = True
    layer_precision: dict[str, str] = field(default_factory=dict)  # where it is not `precision`
    lost_in: list[dict[str, Any]] | None = None
    against_float: list[Difference] | None = None
    against_tosa: list[Difference] | None = None
    validation: Validation | None = None
    instructions: list[Instruction] = field(default_factory=list)
    stateful: bool = False
    partitions: list[Partition] = field(default_factory=list)
    left_out: list[Operator] = field(default_factory=list)
    warnings: list[dict[str, str]] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        print(f"Warning: {message}")
        self.warnings.append({"code": code, "message": message})


def stage(text: str) -> None:
    """Shown to the user as progress, and named if the export is stopped."""
    # In one write, so that a library's output cannot join the line.
    print(f"\nnxlab: {text}\n", end="", flush=True)


def save(folder: Path, tensors: list[Tensor], arrays: list[Array]) -> None:
    folder.mkdir(exist_ok=True)
    for tensor, array in zip(tensors, arrays, strict=True):
        np.save(folder / f"{tensor.uid}.npy", np.asarray(array, order="C"))


def save_example(example: Sequence[Array | None]) -> None:
    """Its real values are kept as a set of one sample, so that another model can be given them."""
    (OUT / "float").mkdir(exist_ok=True)
    for position, array in enumerate(example):
        if array is not None:
            np.save(OUT / "float" / f"input_{position}.npy", np.array([array], order="C"))


def precision_of(arrays: list[Array]) -> str:
    """The precision that a graph's inputs and outputs suggest: their narrowest number type."""
    names = {array.dtype.name for array in arrays}
    found = next(
        (name for name in ("int8", "uint8", "int16", "float16", "float32") if name in names), "int32"
    )
    return found.replace("float", "fp")
