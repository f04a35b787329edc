"""Describes what to export and what calibrates it, and chooses the toolchain."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nxlab.documents.export import NX_BACKENDS, Backend, Precision
from nxlab.errors import Fault, InputError, LabError
from nxlab.export.settings import BUNDLED, ToolchainSettings
from nxlab.userfiles import did_you_mean
from nxlab.workloads.dataset_sources import CLIPS
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.folders import suffix
from nxlab.workloads.formats import FORMATS, MODEL_SUFFIXES, format_of, in_words
from nxlab.workloads.options import parse_shape
from nxlab.workloads.requirements import is_plain
from nxlab_agent.contract import File

_MOST_CALIBRATING = 10_000


@dataclass(frozen=True)
class CalibrationSet:
    """An export calibrates on these samples, or holds its calibration against them."""

    name: str
    entry: str
    files: Mapping[str, File]  # a Python file and what it needs, or else an unpacked data set

    @property
    def identity(self) -> object:
        return [self.name, self.entry, {name: file.sha256 for name, file in self.files.items()}]

    def for_container(
        self, scratch: Path, *, whole: bool, in_order: bool
    ) -> tuple[dict[str, object], dict[str, Path]]:
        """Returns a description, and files. A part is spread evenly, as the samples may be sorted by class."""
        files = {name: file.path for name, file in self.files.items()}
        if suffix(self.entry) == ".py":
            return {"name": self.name, "entry": self.entry}, files
        dataset = Dataset.open(self.name, files)
        columns, count = dataset.inputs.values(), _MOST_CALIBRATING
        told: dict[str, object] = {"name": self.name, "images": [one.name for one in columns if one.is_image]}
        clips = {CLIPS: files[CLIPS]} if in_order and CLIPS in files else {}
        if whole or dataset.samples <= count:
            return told, clips | {f"{column.name}.npy": column.array.path for column in columns}
        rows = range(count) if in_order else np.linspace(0, dataset.samples - 1, count).round().astype(int)
        scratch.mkdir()
        for column in columns:
            column.write(list(rows), scratch)
        return told, clips | {one.name: one for one in scratch.iterdir()}


@dataclass(frozen=True)
class ExportRequest:
    files: Mapping[str, File]  # by relative POSIX path
    entry: str  # the model, one of `files`
    precision: Precision | None = None
    toolchain: str | None = None
    validate: bool = False
    params: Mapping[str, object] = field(default_factory=dict)
    function: str | None = None
    shapes: Sequence[str] = ()
    requirements: Sequence[str] = ()
    calibration: CalibrationSet | None = None
    # It calibrates where nothing else does, and shows what calibration missed.
    dataset: CalibrationSet | None = None
    feed: Sequence[str] = ()
    default_precision: Precision = "int8"  # where neither `precision` nor the model states one
    backend: Backend = "nx"
    layer_precision: Sequence[str] = ()

    @property
    def _usual_precision(self) -> Precision:
        return "int8" if self.calibration and self.default_precision == "fp32" else self.default_precision

    @property
    def options(self) -> dict[str, object]:
        """Returns what the exporter is told, apart from files."""
        precision = "int8" if self.precision == "mixed" else self.precision  # from which the search starts
        return {
            "entry": self.entry,
            "precision": precision,
            "default_precision": precision or self._usual_precision,
            "layer_precision": [_parse_layer(one) for one in self.layer_precision],
            "backend": self.backend,
            "validate": self.validate,
            "params": self.params,
            "function": self.function or "build",
            "shapes": [parse_shape(shape) for shape in self.shapes],
            "feed": list(self.feed),
        }

    @property
    def samples(self) -> dict[str, CalibrationSet]:
        """Returns the samples that the export may use, by role. Only a Python file can ask for integers by itself."""
        model = format_of(self.entry)
        usual = "int8" if model and model.suffix == ".py" else self._usual_precision
        if not model or not model.takes_precision or (self.precision or usual) == "fp32":
            return {}
        given = {"calibration": self.calibration, "dataset": self.dataset}
        return {role: samples for role, samples in given.items() if samples}

    def command(self, toolchain: str) -> str:
        """Writes the command line that repeats this export."""
        words = ["nxlab", "export", f"./{self.entry}" if self.entry.startswith("-") else self.entry]
        words[-1] += f":{self.function}" if self.function else ""
        words += [word for shape in self.shapes for word in ("--shape", shape)]
        words += ["--requirements", "requirements.txt"] if self.requirements else []
        words += [word for role, one in self.samples.items() for word in (f"--{role}", one.name)]
        words += [word for link in self.feed for word in ("--feed", link)]
        if self.precision or self._usual_precision != "int8":
            words += ["--precision", str(self.options["default_precision"])]
        words += [word for one in self.layer_precision for word in ("--layer-precision", one)]
        words += ["--backend", self.backend] if self.backend != "nx" else []
        for name, value in self.params.items():
            words += ["--param", f"{name}={json.dumps(value)}"]
        words += ["--toolchain", toolchain, *(["--validate"] if self.validate else []), "--out", "export"]
        return shlex.join(words)


def _parse_layer(written: str) -> tuple[str, str]:
    layer, _, precision = (part.strip() for part in written.rpartition("="))
    if not layer or precision.lower() not in ("int8", "int16"):
        raise InputError(
            f"--layer-precision {written[:200]!r} should be MODULE=int8 or MODULE=int16, such as 'head.*=int16'."
        )
    return layer, precision.lower()


class ExportError(LabError):
    """The toolchain ran and failed. `folder` holds the log, and the .tosa if the export came that far."""

    def __init__(self, kind: Fault, code: str, cause: str, folder: Path, to_repeat: str = "") -> None:
        super().__init__(kind, code, cause + to_repeat)
        self.cause, self.folder = cause, folder


def choose_toolchain(request: ExportRequest, toolchains: Mapping[str, ToolchainSettings]) -> str:
    entry, model = request.entry, format_of(request.entry)
    if model is None:
        raise InputError(f"{entry} is not a model that can be exported. Give a {MODEL_SUFFIXES}.")
    if entry not in request.files:
        raise InputError(f"{entry} is not among the files that were sent.")
    if request.backend != "nx" and not model.takes_backend:
        able = in_words(one for one in FORMATS if one.takes_backend)
        raise InputError(
            f"--backend {request.backend} runs a .pte, and {entry} cannot become one. Give the model as a {able},"
            " or leave out --backend."
        )
    if request.precision in ("int16", "mixed") and request.backend not in NX_BACKENDS:
        raise InputError(
            f"--backend {request.backend} has no int16. Give --precision int8 or fp32, or use nx or nx+cpu."
        )
    if [_parse_layer(one) for one in request.layer_precision] or request.precision == "mixed":
        flag = "--layer-precision" if request.layer_precision else "--precision mixed"
        if not model.takes_layers:
            able = in_words(one for one in FORMATS if one.takes_layers)
            raise InputError(f"{flag} is for a {able} model, which {entry} is not. Leave it out.")
        if request.backend not in NX_BACKENDS or request.precision == "fp32":
            other = "--precision fp32" if request.precision == "fp32" else f"--backend {request.backend}"
            raise InputError(f"{flag} mixes int8 and int16, which {other} does not. Leave one of them out.")
    if request.validate and request.backend == "gpu":
        raise InputError(f"No toolchain runs the Vulkan delegate. To check {entry} on gpu, submit it.")
    if request.precision and not model.takes_precision:
        raise InputError(
            f"{entry} has its precision already, as every {model.suffix} does. Leave out --precision."
        )
    if request.calibration and not model.takes_precision:
        able = in_words(one for one in FORMATS if one.takes_precision)
        raise InputError(f"--calibration quantises a {able} model, which {entry} is not. Leave it out.")
    if request.shapes and not model.takes_shapes:
        cure = " Let build() take the size, and give it with --param." if model.suffix == ".py" else ""
        raise InputError(f"--shape cannot change {entry}: its shapes are fixed in it.{cure}")
    for shape in request.shapes:
        parse_shape(shape)
    for requirement in request.requirements:
        if not is_plain(requirement):
            raise InputError(f"{requirement[:200]!r} is not a package such as 'timm' or 'timm==1.0.22'.")
    if (request.params or request.function) and model.suffix != ".py":
        raise InputError(f"--param is for build() in a .py model, which {entry} is not. Leave it out.")
    if request.validate and not model.takes_validate:
        able = in_words(one for one in FORMATS if one.takes_validate)
        raise InputError(
            f"--validate runs a .pte that it has just made, from a {able} model. To check {entry}, submit it."
        )

    usual = model.toolchains[0]
    name = request.toolchain or usual
    known = [*BUNDLED, *sorted(toolchains)]
    if name not in known:
        advice = did_you_mean(name, known) or f" The toolchains are: {', '.join(known)}."
        raise InputError(f"There is no toolchain {name!r}.{advice}", "unknown-toolchain")
    family = toolchains[name].parent if name in toolchains else name
    if family and family not in model.toolchains:
        raise InputError(f"The toolchain {name} cannot export {entry}. Leave out --toolchain to use {usual}.")
    return name
