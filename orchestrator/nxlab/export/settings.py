"""Declares lab.toml's [export] and [toolchains.NAME]."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from nxlab.errors import InputError
from nxlab.export.packages import Additions
from nxlab.limits import MAX_TIMEOUT_S
from nxlab.workloads.formats import DEFAULT, Bundled
from nxlab.workloads.requirements import is_plain

BUNDLED: tuple[str, ...] = get_args(Bundled)


class ExportLimits(BaseModel):
    """These limits apply to the containers that export models."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    timeout_s: float = Field(1800, ge=1, le=MAX_TIMEOUT_S)
    """The longest that one export may take."""
    memory_mb: int = Field(8192, ge=64)
    """The memory of one export."""
    at_once: int = Field(max((os.cpu_count() or 1) // 2, 2), ge=1, le=1000)
    """How many each worker runs at once: by default half its cores, and at least 2. Keep it equal on all."""
    spare: bool = True
    """Whether a container waits for the next export, with PyTorch imported."""
    allow_requirements: bool | None = None
    """Whether jobs may add packages. Unless it is set, they may only in a private lab."""

    def in_lab(self, *, private: bool) -> Self:
        allowed = private if self.allow_requirements is None else self.allow_requirements
        return self.model_copy(update={"allow_requirements": allowed})


class ToolchainSettings(BaseModel):
    """A toolchain is a bundled one with more pip packages, or a folder with the lab's own Dockerfile."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    base: Bundled | None = None
    """The bundled toolchain to add to, if not the default one."""
    packages: list[str] = []
    """The pip requirements to add."""
    folder: Path | None = None
    """The folder of an image of your own."""

    @field_validator("packages")
    @classmethod
    def _plain_requirements(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if not is_plain(package):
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
        """Names the bundled toolchain that this one extends, where nxlab knows it."""
        return None if self.folder else self.base or DEFAULT


def image_folders(
    toolchains: Mapping[str, ToolchainSettings], scratch: Path, relative_to: Path = Path()
) -> dict[str, Path]:
    """Returns an image folder for each of the lab's toolchains. Those that only add packages go in `scratch`."""
    folders = {}
    for name, settings in toolchains.items():
        if name in BUNDLED:
            raise InputError(f"lab.toml: [toolchains.{name}] has a bundled toolchain's name. Choose another.")
        if settings.folder:
            folders[name] = relative_to / settings.folder.expanduser()
        else:
            folders[name] = Additions(settings.base or DEFAULT, settings.packages).folder(scratch)
    return folders
