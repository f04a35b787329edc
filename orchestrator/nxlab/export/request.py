"""What to export, and which toolchain does it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nxlab.documents.export import Precision
from nxlab.errors import Fault, InputError, LabError
from nxlab.export.settings import BUNDLED, DEFAULT, LITERT, ToolchainSettings
from nxlab.userfiles import did_you_mean
from nxlab_agent.contract import File

_PYTORCH = (".py", ".pt2")
_SUFFIXES = (*_PYTORCH, ".tosa", ".tflite")


@dataclass(frozen=True)
class ExportRequest:
    files: Mapping[str, File]  # by relative POSIX path
    entry: str  # the model, one of `files`
    precision: Precision | None = None
    toolchain: str | None = None
    validate: bool = False

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.entry).suffix.lower()

    def command(self, toolchain: str) -> str:
        """The command line that repeats this export."""
        words = ["nxlab", "export", f"./{self.entry}" if self.entry.startswith("-") else self.entry]
        words += ["--precision", self.precision] if self.precision else []
        words += ["--toolchain", toolchain, *(["--validate"] if self.validate else []), "--out", "export"]
        return shlex.join(words)


class ExportError(LabError):
    """`folder` holds the log, and the .tosa if the export came that far."""

    def __init__(self, kind: Fault, code: str, message: str, folder: Path) -> None:
        super().__init__(kind, code, message)
        self.folder = folder


def choose_toolchain(request: ExportRequest, toolchains: Mapping[str, ToolchainSettings]) -> str:
    entry, suffix = request.entry, request.suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"{entry} is not a model that can be exported. Give a .py, .pt2, .tosa or .tflite.")
    if entry not in request.files:
        raise InputError(f"{entry} is not among the files that were sent.")
    if request.precision and suffix not in _PYTORCH:
        raise InputError(f"{entry} has its precision already, as every {suffix} does. Leave out --precision.")
    if request.validate and suffix not in _PYTORCH:
        raise InputError(
            f"--validate runs a .pte, which only a .py or .pt2 model gives. To check {entry}, submit it."
        )

    usual = LITERT if suffix == ".tflite" else DEFAULT
    name = request.toolchain or usual
    known = [*BUNDLED, *sorted(toolchains)]
    if name not in known:
        advice = did_you_mean(name, known) or f" The toolchains are: {', '.join(known)}."
        raise InputError(f"There is no toolchain {name!r}.{advice}", "unknown-toolchain")
    family = toolchains[name].parent if name in toolchains else name
    if family and suffix != ".tosa" and (family == LITERT) != (usual == LITERT):
        raise InputError(f"The toolchain {name} cannot export {entry}. Leave out --toolchain to use {usual}.")
    return name
