"""Lists the model formats that nxlab exports. It runs in the client, so it uses only the standard library.

To add one, add a row to FORMATS and its exporter to images/exporter/nxlab_export.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from nxlab.workloads.folders import suffix

Bundled = Literal["executorch-1.5.1", "executorch-1.6.0", "litert", "onnx"]
DEFAULT: Bundled = "executorch-1.5.1"
EXECUTORCH: tuple[Bundled, ...] = (DEFAULT, "executorch-1.6.0")
LITERT: Bundled = "litert"
ONNX: Bundled = "onnx"


@dataclass(frozen=True)
class ModelFormat:
    suffix: str
    toolchains: tuple[Bundled, ...]  # those that can export it; the first is the default
    takes_layers: bool = False  # --layer-precision and --precision mixed
    takes_precision: bool = False  # --precision and --calibration
    takes_shapes: bool = False  # --shape, for open dimensions
    takes_validate: bool = False  # --validate, which needs the export to make a .pte
    takes_backend: bool = False  # --backend, which needs it to be a .pte, or to make one


FORMATS = (
    ModelFormat(
        ".py", EXECUTORCH, takes_layers=True, takes_precision=True, takes_validate=True, takes_backend=True
    ),
    ModelFormat(
        ".pt2",
        EXECUTORCH,
        takes_layers=True,
        takes_precision=True,
        takes_shapes=True,
        takes_validate=True,
        takes_backend=True,
    ),
    ModelFormat(
        ".onnx",
        (ONNX,),
        takes_layers=True,
        takes_precision=True,
        takes_shapes=True,
        takes_validate=True,
        takes_backend=True,
    ),
    ModelFormat(".pte", EXECUTORCH, takes_backend=True),
    ModelFormat(".tosa", (*EXECUTORCH, LITERT)),
    ModelFormat(".tflite", (LITERT,), takes_precision=True, takes_shapes=True),
)


def format_of(name: str) -> ModelFormat | None:
    return next((one for one in FORMATS if one.suffix == suffix(name)), None)


def in_words(formats: Iterable[ModelFormat]) -> str:
    """Lists the formats' suffixes for a message, as in ".py, .pt2 or .tosa"."""
    *others, last = (one.suffix for one in formats)
    return f"{', '.join(others)} or {last}" if others else last


MODEL_SUFFIXES = in_words(FORMATS)
