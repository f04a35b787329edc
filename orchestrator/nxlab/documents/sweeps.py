"""A sweep runs the variants of one model, with a job for each."""

from typing import Annotated, Any, NotRequired

from annotated_types import MaxLen, MinLen
from typing_extensions import TypedDict

from nxlab.documents.export import Backend
from nxlab.documents.jobs import Job, JobState
from nxlab.readings import ListedReading
from nxlab.spec.options import Options, Subject, Text, allowed_in
from nxlab.spec.rows import Place

SWEEP_PREFIX = "sweep-"  # of a sweep's id; a job's is all hexadecimal
MAX_VARIANTS = 64
PLAIN_KEYS = {option.word: option for option in allowed_in(Place.VARY)}
PARAM_PREFIX = "param."

Variant = dict[str, Any]  # a value for each varied key


class SweepRequest(TypedDict):
    subject: Subject
    # By one of PLAIN_KEYS or param.NAME. Values of one key are alternatives, and keys multiply.
    vary: Annotated[dict[Text, Annotated[list[Any], MinLen(1)]], MinLen(1), MaxLen(16)]
    options: NotRequired[Options]
    request_id: NotRequired[Text]  # the same id from the same user gives the same sweep


SweepRequest.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]


class SweepRow(TypedDict):
    variant: Variant
    job: Job


class SweepResult(TypedDict):
    """A result is of one variant on one device. A variant that reached no device has one of these too."""

    variant: Variant
    job: str
    state: str  # the run's, or else the job's
    error: str | None
    device: str | None
    device_model: str | None
    virtual: bool
    backend: Backend
    latency_ms: float | None
    emulated: bool  # its latency
    operators_left_out: int  # of a partly delegated model on nx; their time is in no figure
    speed_up: (
        float | None
    )  # the latency of the same variant with backend=cpu on this model of phone, over its own
    spread_percent: float | None
    cycles: float | None
    operators_off_nx: int | None  # their time is in the latency, and not in the cycles
    session_memory_bytes: int | None
    readings: list[ListedReading]
    scores: dict[str, float]  # by NAME[:OUTPUT][@float]
    samples: int | None  # how many were scored
    best: bool  # it passed, and is among the best trade-offs on this model of phone


class Sweep(TypedDict):
    schema_version: int
    id: str
    name: str
    user: str
    state: JobState  # as a job's follows from its runs, this follows from its jobs
    rows: list[SweepRow]
    results: list[SweepResult]
