"""A suite's TOML file. The client reads it, because the files that it names are on the client's machine."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from nxlab.client.jobs import PUBLISHED, JobCalls, needs_export
from nxlab.documents.nightly import SuiteRequest, SuiteWorkload
from nxlab.errors import InputError
from nxlab.limits import MAX_ITERATIONS, MAX_JOBS_PER_NIGHT, MAX_LAUNCHES, MAX_SUSTAIN_S, MAX_TIMEOUT_S
from nxlab.spec.options import YEAR_S
from nxlab.userfiles import in_seconds, load_toml
from nxlab.workloads.folders import CONTROL_CHARACTER
from nxlab.workloads.formats import format_of

T = TypeVar("T")


def _shapes(value: object) -> object:
    """Each is "1,64,64,3", [1, 64, 64, 3] or, for several inputs, ["a=1,8", "b=1,8"]."""

    def is_dims(item: object) -> bool:
        return isinstance(item, list) and bool(item) and all(type(part) is int for part in item)

    each: list[Any] = value if isinstance(value, list) and not is_dims(value) else [value]
    return [",".join(map(str, item)) if is_dims(item) else item for item in each]


def _reference(value: object) -> object:
    if isinstance(value, str) and not PUBLISHED.fullmatch(value):
        raise ValueError("It should be a published NAME@TAG")
    return value


def _file_name(value: str) -> str:
    if CONTROL_CHARACTER.search(value):
        raise ValueError("It holds a control character")
    return value


Text = Annotated[str, Field(min_length=1, max_length=1000)]
FileName = Annotated[Text, AfterValidator(_file_name)]
Several = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Seconds = Annotated[float, BeforeValidator(in_seconds)]
Percent = Annotated[float, Field(gt=0, le=50)]
Reference = Annotated[Text, BeforeValidator(_reference)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Options(_Table):
    precision: Literal["fp32", "int8", "int16"] | None = None
    runner: Text | None = None
    launches: int | None = Field(None, ge=1, le=MAX_LAUNCHES)
    repeat: int | None = Field(None, ge=1, le=MAX_ITERATIONS)
    warmup: int | None = Field(None, ge=0, le=MAX_ITERATIONS)
    sustain_s: Seconds | None = Field(None, ge=1, le=MAX_SUSTAIN_S, alias="sustain")
    timeout_s: Seconds | None = Field(None, gt=0, le=MAX_TIMEOUT_S, alias="timeout")
    capture: bool | None = None
    statistics_mode: int | None = Field(None, ge=0, le=1)
    mlia: bool | None = None
    require_check: bool | None = None
    timing_only: bool | None = None
    scores: Several[Text] | None = Field(None, validation_alias=AliasChoices("scores", "score"))
    require_scores: Several[Text] | None = Field(
        None, validation_alias=AliasChoices("require_scores", "require_score")
    )
    samples_per_launch: int | None = Field(None, ge=1, le=1000)
    score_range: Annotated[float, Field(gt=0, le=1e12)] | Text | None = None


class _Workload(_Table):
    name: Text | None = None
    path: FileName | None = None
    published: Reference | None = None
    inputs: dict[str, FileName] = {}
    replace: dict[str, FileName] = {}
    calibration: FileName | None = Field(None, exclude=True)
    requirements: FileName | None = Field(None, exclude=True)
    params: dict[Text, Any] = Field({}, exclude=True)
    dataset: FileName | None = None
    feed: Several[Text] = []
    scores: Several[Text] | None = Field(None, validation_alias=AliasChoices("scores", "score"))
    require_scores: Several[Text] | None = Field(
        None, validation_alias=AliasChoices("require_scores", "require_score")
    )
    shapes: Annotated[list[Several[Text]], BeforeValidator(_shapes)] = []
    options: Several[_Options] = []
    toolchains: Several[Text] = []
    devices: Several[Text] = []
    max_latency_ms: float | None = Field(None, gt=0, le=1e12)
    baseline: Reference | None = None
    max_slowdown_percent: Percent | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.published is None):
            raise ValueError("Give either `path` or `published`")
        if self.max_slowdown_percent is not None and self.baseline is None:
            raise ValueError("`max_slowdown_percent` needs a `baseline`, the NAME@TAG to stay near")
        return self


class _Suite(_Table):
    name: Text | None = None
    cron: Text | None = None
    zone: Text | None = None
    devices: Several[Text] = []
    each: Literal["device", "model"] | None = None
    toolchains: Several[Text] = []
    priority: int | None = Field(None, ge=-100, le=100)
    queue_timeout_s: Seconds | None = Field(None, gt=0, le=YEAR_S, alias="queue_timeout")
    min_effect_percent: Percent | None = None
    interleave: bool | None = None
    labels: dict[Text, str] = {}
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
    """Uploads the files that it names."""
    suite = load_toml(path, _Suite)
    workloads = []
    for number, workload in enumerate(suite.workloads, 1):
        try:
            workloads.append(_workload(suite, workload, path.absolute().parent, client))
        except InputError as error:
            raise InputError(f"{path}: in workloads[{number}]: {error.message}", error.code) from error
    plain = suite.model_dump(exclude_none=True, exclude={"devices", "toolchains", "options", "workloads"})
    return cast(SuiteRequest, {"name": path.stem, **plain, "workloads": workloads})


def _workload(suite: _Suite, workload: _Workload, folder: Path, client: JobCalls) -> SuiteWorkload:
    def place(name: str) -> Path:
        return folder / os.path.expanduser(
            name if os.path.lexists(folder / name) else name.replace("\\", "/")
        )

    def places(files: dict[str, str]) -> dict[str, Path]:
        return {uid: place(name) for uid, name in files.items()}

    if workload.path and PUBLISHED.fullmatch(workload.path) and not place(workload.path).exists():
        raise InputError(f'There is no such file. For a published name, write published = "{workload.path}".')
    source = place(workload.path) if workload.path else str(workload.published)
    subject = client.subject(
        source,
        inputs=places(workload.inputs),
        replace=places(workload.replace),
        dataset=place(workload.dataset) if workload.dataset else None,
        feed=workload.feed,
        params=workload.params,
        calibration=place(workload.calibration) if workload.calibration else None,
        requirements=place(workload.requirements) if workload.requirements else None,
    )
    # Suite-wide precision and toolchains apply only to models that need exporting.
    exported = needs_export(subject)
    shared = suite.options.model_dump(exclude_none=True, exclude=set() if exported else {"precision"})
    scoring = {"scores", "require_scores"}
    shared |= workload.model_dump(exclude_none=True, include=scoring)
    result: dict[str, Any] = {
        "name": workload.published or subject["upload"]["name"],
        **workload.model_dump(
            exclude_none=True, exclude={"path", "published", "inputs", "replace", "dataset", "feed", *scoring}
        ),
        "subject": subject,
        "options": [shared | own.model_dump(exclude_none=True) for own in workload.options or [_Options()]],
        "toolchains": workload.toolchains or (suite.toolchains if exported else []),
        "devices": workload.devices or suite.devices,
    }
    return cast(SuiteWorkload, result)
