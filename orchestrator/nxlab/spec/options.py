"""The options of a job and of a subject."""

from typing import Annotated, Any, Literal, NotRequired

from annotated_types import Ge, Gt, Le, MaxLen, MinLen, Predicate
from typing_extensions import TypedDict

from nxlab.limits import MAX_FILES, MAX_ITERATIONS, MAX_LAUNCHES, MAX_SUSTAIN_S, MAX_TIMEOUT_S

MAX_VIRTUAL_DEVICES = 64
YEAR_S = 366 * 86400


def has_no_nul(text: str) -> bool:
    """PostgreSQL cannot store one."""
    return "\0" not in text


Text = Annotated[str, MinLen(1), MaxLen(1000), Predicate(has_no_nul)]
Seconds = Annotated[float, Gt(0), Le(YEAR_S)]
Manifest = Annotated[dict[Text, Text], MaxLen(MAX_FILES)]  # relative path -> SHA-256 of an uploaded file


class Request(TypedDict):
    pass


class Origin(Request):
    """Where in a git repository an upload comes from."""

    commit: Text
    dirty: bool  # an uploaded file differs from that commit
    path: Text  # of the entry, from the repository's root


class Upload(Request):
    name: Text
    entry: Text
    files: Manifest
    origin: NotRequired[Origin]


class UploadedFile(Request):
    name: Text
    sha256: Text


class Variation(Request, total=False):
    """How a subject is turned into a workload, and what runs it."""

    precision: Literal["fp32", "int8", "int16"]
    toolchain: Text
    runner: Text
    shapes: list[Text]
    params: Annotated[dict[Text, Any], MaxLen(100)]  # keywords for build(), as JSON values


class Subject(Variation, total=False):
    """What to run: exactly one of `upload`, `published` and `job`."""

    upload: Upload
    published: Text  # NAME@TAG
    job: Text
    runner_of: Text  # a job, whose runner is used in place of `runner`, even if it has been removed
    inputs: dict[str, UploadedFile]
    replace: dict[str, UploadedFile]
    default_precision: Literal["fp32", "int8", "int16"]  # in place of int8, where nothing states one
    function: Text  # of a Python model, in place of build()
    requirements: Annotated[list[Text], MaxLen(500)]  # pip packages to add to the toolchain
    calibration: Upload  # as `dataset`
    dataset: Upload  # its entry is an .npz, a Python file with dataset(), or "." for a folder
    feed: Annotated[list[Text], MaxLen(64)]  # OUTPUT=INPUT


class LaunchOptions(Request, total=False):
    """How a workload is launched and checked, in a job or in a suite."""

    launches: Annotated[int, Ge(1), Le(MAX_LAUNCHES)]
    repeat: Annotated[int, Ge(1), Le(MAX_ITERATIONS)]
    warmup: Annotated[int, Ge(0), Le(MAX_ITERATIONS)]
    settle: bool  # warm up until times settle; the default, unless `warmup` is given
    sustain_s: Annotated[float, Ge(1), Le(MAX_SUSTAIN_S)]
    timeout_s: Annotated[float, Gt(0), Le(MAX_TIMEOUT_S)]
    capture: bool
    statistics_mode: Literal[0, 1]
    mlia: bool
    require_check: bool
    timing_only: bool  # quality is not judged; the device's outputs are still checked
    scores: Annotated[list[Text], MaxLen(64)]  # NAME[:OUTPUT]
    require_scores: Annotated[list[Text], MaxLen(64)]  # NAME[:OUTPUT][@target|@float]>=X, or <=X
    samples_per_launch: Annotated[int, Ge(1), Le(1000)]
    score_range: Annotated[float, Gt(0), Le(1e12)] | Text  # a span from 0, or LOW:HIGH


class Options(LaunchOptions, total=False):
    device: Text
    each: Literal["device", "model"]
    virtual: Annotated[int, Ge(1), Le(MAX_VIRTUAL_DEVICES)]
    priority: Annotated[int, Ge(-100), Le(100)]
    queue_timeout_s: Seconds
    max_latency_ms: Annotated[float, Gt(0), Le(1e12)]
    name: Text
    publish: Text
    labels: Annotated[dict[Text, Annotated[str, MaxLen(1000)]], MaxLen(50)]
    min_effect_percent: Annotated[float, Gt(0), Le(50)]  # compare
    max_launches: Annotated[int, Ge(1), Le(MAX_LAUNCHES)]  # compare, per side
    max_time_s: Seconds  # compare
    # Nothing else decides the outcome, as befits a step of a bisection or a rerun that confirms a regression.
    only_metrics: Annotated[list[Text], MinLen(1), MaxLen(16)]
    validate: bool  # export


# Read by pydantic through every subclass; set here so that clients need not import pydantic.
Request.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
