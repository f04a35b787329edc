"""These types describe what clients send. Unknown keys are refused."""

from typing import Annotated, Literal, NotRequired

from annotated_types import Ge, Gt, Le, MaxLen, MinLen

from nxlab.limits import MAX_FILES
from nxlab.spec.options import (
    MAX_VIRTUAL_DEVICES,
    YEAR_S,
    Manifest,
    Options,
    Request,
    Seconds,
    Subject,
    Text,
    UploadedFile,
)


class JobRequest(Request):
    kind: NotRequired[Literal["run", "compare", "export"]]
    subjects: Annotated[list[Subject], MinLen(1), MaxLen(2)]
    options: NotRequired[Options]
    request_id: NotRequired[Text]  # the same id from the same user gives the same job
    bisection: NotRequired[Text]  # makes the job a step of the bisection that the client calls so


class RerunRequest(Request, total=False):
    missing: bool
    request_id: Text


class RunnerRequest(Request):
    name: NotRequired[Text]
    apk: UploadedFile
    layer: NotRequired[UploadedFile]


class RunnerBuildRequest(Request):
    name: NotRequired[Text]
    source: Text  # SHA-256 of an uploaded tar of the checkout
    revision: NotRequired[Text]
    image: Text
    artifact: Text
    command: Annotated[list[str], MinLen(1)]
    layer: NotRequired[UploadedFile]
    sdk: NotRequired[Text]  # a folder on the Docker engine's host
    network: NotRequired[bool]


class AnalyzeRequest(Request):
    files: Manifest
    vgfs: NotRequired[list[UploadedFile]]
    mlia: NotRequired[bool]


class InspectRequest(Request, total=False):
    job: Text
    device: Text  # whose cycles colour the job's graph
    files: Annotated[list[UploadedFile], MaxLen(64)]


class TagRequest(Request, total=False):
    add: list[Text]
    remove: list[Text]


class DrainRequest(Request, total=False):
    reason: Text


class ReserveRequest(Request):
    device: Text  # an id or a selector
    seconds: Seconds


class VirtualRequest(Request):
    count: Annotated[int, Ge(1), Le(MAX_VIRTUAL_DEVICES)]
    model: NotRequired[Text]
    script: NotRequired[dict[str, float]]  # seeded, scripted timings


class FaultRequest(Request):
    kind: Text


class TokenRequest(Request):
    name: Text
    role: NotRequired[Literal["viewer", "submitter", "admin"]]
    expires_in_s: NotRequired[Annotated[float, Gt(0), Le(100 * YEAR_S)]]


class ProtectRequest(Request, total=False):
    owner: Text  # hands the tag over


class GcRequest(Request, total=False):
    keep_days: Annotated[float, Ge(0), Le(100_000)]
    max_gb: Annotated[float, Ge(0), Le(1e9)]
    dry_run: bool


class BlobsRequest(Request):
    hashes: Annotated[list[Text], MaxLen(MAX_FILES)]
