"""What to export, and which toolchain does it."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nxlab.documents.export import Precision
from nxlab.errors import Fault, InputError, LabError
from nxlab.export.settings import BUNDLED, ToolchainSettings
from nxlab.userfiles import did_you_mean
from nxlab.workloads.formats import FORMATS, MODEL_SUFFIXES, format_of, in_words
from nxlab_agent.contract import File


@dataclass(frozen=True)
class ExportRequest:
    files: Mapping[str, File]  # by relative POSIX path
    entry: str  # the model, one of `files`
    precision: Precision | None = None
    toolchain: str | None = None
    validate: bool = False
    params: Mapping[str, object] = field(default_factory=dict)

    def command(self, toolchain: str) -> str:
        """The command line that repeats this export."""
        words = ["nxlab", "export", f"./{self.entry}" if self.entry.startswith("-") else self.entry]
        words += ["--precision", self.precision] if self.precision else []
        for name, value in self.params.items():
            words += ["--param", f"{name}={json.dumps(value)}"]
        words += ["--toolchain", toolchain, *(["--validate"] if self.validate else []), "--out", "export"]
        return shlex.join(words)


class ExportError(LabError):
    """`folder` holds the log, and the .tosa if the export came that far."""

    def __init__(self, kind: Fault, code: str, message: str, folder: Path) -> None:
        super().__init__(kind, code, message)
        self.folder = folder


def choose_toolchain(request: ExportRequest, toolchains: Mapping[str, ToolchainSettings]) -> str:
    entry, model = request.entry, format_of(request.entry)
    if model is None:
        raise InputError(f"{entry} is not a model that can be exported. Give a {MODEL_SUFFIXES}.")
    if entry not in request.files:
        raise InputError(f"{entry} is not among the files that were sent.")
    if request.precision and not model.takes_precision:
        raise InputError(
            f"{entry} has its precision already, as every {model.suffix} does. Leave out --precision."
        )
    if request.params and model.suffix != ".py":
        raise InputError(f"--param is for build() in a .py model, which {entry} is not. Leave it out.")
    if request.validate and not model.takes_validate:
        able = in_words(one for one in FORMATS if one.takes_validate)
        raise InputError(
            f"--validate runs a .pte, which only a {able} model gives. To check {entry}, submit it."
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
