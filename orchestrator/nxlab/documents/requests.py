"""What clients send. Unknown keys are refused."""

from typing import Annotated, Any, Literal, NotRequired

from annotated_types import Ge, Gt, Le, MaxLen, MinLen, Predicate
from typing_extensions import TypedDict

from nxlab.limits import MAX_FILES, MAX_ITERATIONS, MAX_LAUNCHES, MAX_SUSTAIN_S, MAX_TIMEOUT_S
from nxlab.readings import can_be_judged

MAX_VIRTUAL_DEVICES = 64
YEAR_S = 366 * 86400


def has_no_nul(text: str) -> bool:
    """PostgreSQL cannot store one."""
    return "\0" not in text


Text = Annotated[str, MinLen(1), MaxLen(1000), Predicate(has_no_nul)]
Seconds = Annotated[float, Gt(0), Le(YEAR_S)]
Manifest = Annotated[dict[Text, Text], MaxLen(MAX_FILES)]  # relative path -> SHA-256 of an uploaded file


class _Request(TypedDict):
    pass


class Origin(_Request):
    """Where in a git repository an upload comes from."""

    commit: Text
    dirty: bool  # an uploaded file differs from that commit
    path: Text  # of the entry, from the repository's root


class Upload(_Request):
    name: Text
    entry: Text
    files: Manifest
    origin: NotRequired[Origin]


class UploadedFile(_Request):
    name: Text
    sha256: Text


class Variation(_Request, total=False):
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


class LaunchOptions(_Request, total=False):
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
    only_metrics: Annotated[list[Annotated[str, Predicate(can_be_judged)]], MinLen(1), MaxLen(16)]
    validate: bool  # export


class JobRequest(_Request):
    kind: NotRequired[Literal["run", "compare", "export"]]
    subjects: Annotated[list[Subject], MinLen(1), MaxLen(2)]
    options: NotRequired[Options]
    request_id: NotRequired[Text]  # the same id from the same user gives the same job


class RerunRequest(_Request, total=False):
    missing: bool
    request_id: Text


class RunnerRequest(_Request):
    name: NotRequired[Text]
    apk: UploadedFile
    layer: NotRequired[UploadedFile]


class RunnerBuildRequest(_Request):
    name: NotRequired[Text]
    source: Text  # SHA-256 of an uploaded tar of the checkout
    revision: NotRequired[Text]
    image: Text
    artifact: Text
    command: Annotated[list[str], MinLen(1)]
    layer: NotRequired[UploadedFile]
    sdk: NotRequired[Text]  # a folder on the Docker engine's host
    network: NotRequired[bool]


class AnalyzeRequest(_Request):
    files: Manifest
    vgfs: NotRequired[list[UploadedFile]]
    mlia: NotRequired[bool]


class InspectRequest(_Request, total=False):
    job: Text
    device: Text  # whose cycles colour the job's graph
    files: Annotated[list[UploadedFile], MaxLen(64)]


class TagRequest(_Request, total=False):
    add: list[Text]
    remove: list[Text]


class DrainRequest(_Request, total=False):
    reason: Text


class ReserveRequest(_Request):
    device: Text  # an id or a selector
    seconds: Seconds


class VirtualRequest(_Request):
    count: Annotated[int, Ge(1), Le(MAX_VIRTUAL_DEVICES)]
    model: NotRequired[Text]
    script: NotRequired[dict[str, float]]  # seeded, scripted timings


class FaultRequest(_Request):
    kind: Text


class TokenRequest(_Request):
    name: Text
    role: NotRequired[Literal["viewer", "submitter", "admin"]]
    expires_in_s: NotRequired[Annotated[float, Gt(0), Le(100 * YEAR_S)]]


class ProtectRequest(_Request, total=False):
    owner: Text  # hands the tag over


class GcRequest(_Request, total=False):
    keep_days: Annotated[float, Ge(0), Le(100_000)]
    max_gb: Annotated[float, Ge(0), Le(1e9)]
    dry_run: bool


class BlobsRequest(_Request):
    hashes: Annotated[list[Text], MaxLen(MAX_FILES)]


# Read by pydantic through every subclass; set here so that clients need not import pydantic.
_Request.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
