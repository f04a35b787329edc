"""Reads a suite's TOML file. The client does so, because the files that it names are on the client's machine."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Self, cast

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from nxlab.client.jobs import PUBLISHED, JobCalls, needs_export
from nxlab.documents.nightly import SuiteRequest, SuiteWorkload
from nxlab.errors import InputError
from nxlab.limits import MAX_JOBS_PER_NIGHT
from nxlab.spec import measurement
from nxlab.spec.files import FileName, Several, Table, with_options
from nxlab.spec.options import OPTIONS, Milliseconds, Percent, Text, split
from nxlab.spec.rows import Place
from nxlab.userfiles import load_toml
from nxlab.workloads.formats import format_of


def _shapes(value: object) -> object:
    """Each shape is "1,64,64,3", [1, 64, 64, 3] or, for several inputs, ["a=1,8", "b=1,8"]."""

    def is_dims(item: object) -> bool:
        return isinstance(item, list) and bool(item) and all(type(part) is int for part in item)

    each: list[Any] = value if isinstance(value, list) and not is_dims(value) else [value]
    return [",".join(map(str, item)) if is_dims(item) else item for item in each]


def _reference(value: object) -> object:
    if isinstance(value, str) and not PUBLISHED.fullmatch(value):
        raise ValueError("It should be a published NAME@TAG")
    return value


@with_options(Place.SUITE)
class _Options(Table):
    pass


Reference = Annotated[Text, BeforeValidator(_reference)]


@with_options(Place.SUITE_WORKLOAD)
class _Workload(Table):
    name: Text | None = None
    path: FileName | None = None
    published: Reference | None = None
    shapes: Annotated[list[Several[Text]], BeforeValidator(_shapes)] = Field(default_factory=list)
    options: Several[_Options] = Field(default_factory=list)
    toolchains: Several[Text] = Field(default_factory=list)
    devices: Several[Text] = Field(default_factory=list)
    max_latency_ms: Milliseconds | None = None
    baseline: Reference | None = None
    max_slowdown_percent: Percent | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.published is None):
            raise ValueError("Give either `path` or `published`")
        if self.max_slowdown_percent is not None and self.baseline is None:
            raise ValueError("`max_slowdown_percent` needs a `baseline`, the NAME@TAG to stay near")
        return self


@with_options(Place.SUITE_TOP)
class _Suite(Table):
    name: Text | None = None
    cron: Text | None = None
    zone: Text | None = None
    devices: Several[Text] = Field(default_factory=list)
    toolchains: Several[Text] = Field(default_factory=list)
    interleave: bool | None = None
    options: _Options = _Options()
    workloads: Several[_Workload] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cron is not None and self.zone is None:
            raise ValueError('`cron` needs a `zone`, such as "Europe/London" or "UTC"')
        # The lab checks this too, but only after every workload has been uploaded.
        if (count := sum(map(self._jobs, self.workloads))) > MAX_JOBS_PER_NIGHT:
            raise ValueError(
                f"That is {count} jobs a night, and the limit is {MAX_JOBS_PER_NIGHT}. Split the suite"
            )
        return self

    def _jobs(self, workload: _Workload) -> int:
        is_model = format_of((workload.path or "").rsplit(":", 1)[0]) is not None
        toolchains = workload.toolchains or (self.toolchains if is_model else [])
        axes = workload.shapes, workload.options, toolchains, workload.devices or self.devices
        return math.prod(len(axis) or 1 for axis in axes)


def read(path: Path, client: JobCalls) -> SuiteRequest:
    """Returns the suite as the API takes it, after uploading the files that it names."""
    suite = load_toml(path, _Suite)
    workloads = []
    for number, workload in enumerate(suite.workloads, 1):
        try:
            workloads.append(_workload(suite, workload, path.absolute().parent, client))
        except InputError as error:
            raise InputError(f"{path}: in workloads[{number}]: {error.message}", error.code) from error
    plain = suite.model_dump(exclude_none=True, include={"name", "cron", "zone", "interleave"})
    return cast(
        SuiteRequest, {"name": path.stem, **plain, **suite.given(Place.SUITE_TOP), "workloads": workloads}
    )


def _workload(suite: _Suite, workload: _Workload, folder: Path, client: JobCalls) -> SuiteWorkload:
    def place(name: str) -> Path:
        return folder / os.path.expanduser(
            name if os.path.lexists(folder / name) else name.replace("\\", "/")
        )

    if workload.path and PUBLISHED.fullmatch(workload.path) and not place(workload.path).exists():
        raise InputError(f'There is no such file. For a published name, write published = "{workload.path}".')
    source = place(workload.path) if workload.path else str(workload.published)
    variation, own = split(workload.given(Place.SUITE_WORKLOAD))
    for key, value in variation.items():
        if OPTIONS[key].form == "path":
            variation[key] = place(value)
        elif OPTIONS[key].form == "files":
            variation[key] = {uid: place(name) for uid, name in value.items()}
    subject = client.subject(source, **variation)
    # What the whole suite says about exporting applies only to the models that need it.
    exported, shared = needs_export(subject), suite.options.given(Place.SUITE) | own
    for key in () if exported else measurement.changing(shared, "export"):
        del shared[key]
    plain = {"name", "shapes", "max_latency_ms", "baseline", "max_slowdown_percent"}
    result: dict[str, Any] = {
        "name": workload.published or subject["upload"]["name"],
        **workload.model_dump(exclude_none=True, include=plain),
        "subject": subject,
        "options": [shared | table.given(Place.SUITE) for table in workload.options or [_Options()]],
        "toolchains": workload.toolchains or (suite.toolchains if exported else []),
        "devices": workload.devices or suite.devices,
    }
    return cast(SuiteWorkload, result)
