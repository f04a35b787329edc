"""lab.toml's [export] and [toolchains.NAME]."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from nxlab.errors import InputError
from nxlab.limits import MAX_TIMEOUT_S
from nxlab.workloads.formats import DEFAULT, Bundled

BUNDLED: tuple[str, ...] = get_args(Bundled)

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])? *([<>=!~]=?=? *[\w.*+!]+ *,? *)*", re.ASCII)
_DOCKERFILE = """\
ARG PARENT
FROM ${PARENT}
COPY packages.txt /usr/local/share/toolchain/
# The parent's versions are constraints, so that a package cannot swap PyTorch or the converter.
RUN python -m pip list --format=freeze >/tmp/pins.txt \\
    && python -m pip install --quiet -c /tmp/pins.txt -r /usr/local/share/toolchain/packages.txt \\
    && rm /tmp/pins.txt
"""


class ExportLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    timeout_s: float = Field(1800, ge=1, le=MAX_TIMEOUT_S)
    memory_mb: int = Field(8192, ge=64)


class ToolchainSettings(BaseModel):
    """A bundled toolchain with more pip packages, or a folder with the lab's own Dockerfile."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    base: Bundled | None = None
    packages: list[str] = []
    folder: Path | None = None

    @field_validator("packages")
    @classmethod
    def _plain_requirements(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if len(package) > 200 or not _REQUIREMENT.fullmatch(package):
                raise ValueError(
                    f"{package[:200]!r} is not a package such as 'timm' or 'timm==1.0.22'."
                    " For an address or a pip option, give the toolchain a `folder` with a Dockerfile"
                )
        return packages

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.folder and (self.base or self.packages):
            raise ValueError("Give either `folder`, or `base` and `packages`, not both")
        if not self.folder and not self.packages:
            raise ValueError("Give `packages` to add to a bundled toolchain, or a `folder` with a Dockerfile")
        return self

    @property
    def parent(self) -> str | None:
        """The bundled toolchain that it extends, where nxlab knows it."""
        return None if self.folder else self.base or DEFAULT


def image_folders(
    toolchains: Mapping[str, ToolchainSettings], scratch: Path, relative_to: Path = Path()
) -> dict[str, Path]:
    """An image folder for each of the lab's toolchains. Those that only add packages go in `scratch`."""
    folders = {}
    for name, settings in toolchains.items():
        if name in BUNDLED:
            raise InputError(f"lab.toml: [toolchains.{name}] has a bundled toolchain's name. Choose another.")
        if settings.folder:
            folders[name] = relative_to / settings.folder.expanduser()
        else:
            folders[name] = _with_packages(settings, scratch)
    return folders


def _with_packages(settings: ToolchainSettings, scratch: Path) -> Path:
    """Named by its content and never rewritten, since another worker may be building from it."""
    description = json.dumps(f"{settings.parent} with {', '.join(settings.packages)}")
    files = {
        "Dockerfile": _DOCKERFILE,
        "packages.txt": "".join(f"{package}\n" for package in settings.packages),
        "image.toml": f'parent = "{settings.parent}"\ndescription = {description}\n',
    }
    folder = scratch / hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]
    if not folder.is_dir():
        scratch.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=scratch))
        for name, text in files.items():
            (draft / name).write_text(text)
        try:
            os.rename(draft, folder)
        except OSError:
            shutil.rmtree(draft)
            if not folder.is_dir():
                raise
    return folder
