"""These types describe the lab: its devices, hosts, runners, images, people, store and health."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from nxlab.documents.results import Cycles

# Starts a progress line that is a build step's own output, which is for the log.
BUILD_OUTPUT = "| "
DeviceState = Literal[
    "idle",
    "busy",
    "reserved",
    "drained",
    "held",
    "quarantined",
    "needs-attention",
    "in-use-elsewhere",
    "offline",
]
Role = Literal["viewer", "submitter", "admin"]


class ImageInfo(TypedDict):
    name: str
    description: str
    tag: str
    built: bool | None  # null: there is no Docker engine to ask
    size_bytes: int | None  # parents included; null until built
    pins: dict[str, str]


class Document(TypedDict):
    schema_version: int


class LabHealth(Document):
    status: str
    version: str


class LabInfo(LabHealth):
    user: str
    role: Role
    private: bool  # started on demand; it exits when idle
    busy: bool
    pid: int
    settings_digest: str


class Reservation(TypedDict):
    id: str
    user: str
    expires_at: str


class Device(TypedDict):
    id: str
    serial: str
    model: str | None
    kind: str
    virtual: bool
    state: DeviceState
    reason: str | None
    holder: str | None
    reservation: Reservation | None
    host: str
    gpu: str | None
    android: str | None
    machine: NotRequired[str | None]
    firmware: str | None
    tags: list[str]
    battery_percent: int | None
    temperature_c: float | None
    free_kib: int | None
    nx: bool | None


class Devices(Document):
    devices: list[Device]


class Virtual(Devices):
    adb_port: int | None
    apk: str | None
    layer: str | None


class Host(TypedDict):
    name: str
    state: Literal["up", "down", "drained"]
    reason: str | None
    devices: int


class Hosts(Document):
    hosts: list[Host]


class Runner(TypedDict):
    name: str
    default: bool
    file: str
    sha256: str
    layer_sha256: str | None
    installable: bool  # a device can run it, unlike some other product of a build
    kind: str | None  # "apk", "executable" or "executor_runner"; null if it is not installable
    revision: str | None
    image: str | None
    created_at: str


class Runners(Document):
    runners: list[Runner]


class Published(TypedDict):
    name: str
    tag: str
    workload: str
    job: str
    published_at: str
    owner: str
    protected: bool
    timing_only: bool  # its quality was not judged
    baseline_of: list[str]  # suites


class PublishedList(Document):
    published: list[Published]


class TokenInfo(TypedDict):
    name: str
    role: Role
    created_at: str
    expires_at: str | None
    expired: bool
    suspended: bool  # by a restore, until an admin resumes it
    last_used_at: str | None  # to the minute


class Tokens(Document):
    tokens: list[TokenInfo]


class NewToken(Document, TokenInfo):
    token: str


class Images(Document):
    images: list[ImageInfo]


class Analysis(Document, Cycles):
    pass


class Inspection(Document):
    id: str
    path: str  # with its query, in Model Explorer
    notes: list[str]


class RunnerBuild(Document):
    runner: Runner
    cache_hits: int  # compilations that the compiler cache answered
    cache_misses: int


class Check(TypedDict):
    name: str
    ok: bool | None  # null: worth knowing, but nothing is broken
    detail: str
    cure: str | None


class Diagnosis(Document):
    ok: bool
    checks: list[Check]


class Collected(Document):
    dry_run: bool
    jobs: int
    files: int
    bytes: int
    held_back: str | None  # why jobs that are past their time were kept


class DamagedFile(TypedDict):
    path: str  # in the artifact folder
    problem: Literal["damaged", "missing"]
    sha256: str | None  # what it should hold; null for a result, which cannot be sent again
    name: str | None  # what it was sent as
    jobs: list[str]  # some that use it


class Backup(Document):
    folder: str
    created_at: str
    jobs: int
    files: int
    bytes: int
    damaged: list[str]  # paths in the artifact folder that the lab had no sound copy of, or no copy at all
    suspended_tokens: list[str]  # by a restore; a backup suspends none


class MissingBlobs(Document):
    missing: list[str]


class Bundle(TypedDict):
    files: list[str]
    holds: list[str]  # in words, for whoever must decide whether to share it
    masked: str
    zip_base64: str  # empty once the client has saved it


class Checkup(Diagnosis):
    device: str
    bundle: Bundle | None


class AuditEntry(TypedDict):
    id: int
    at: str
    user: str
    action: str  # such as jobs.cancel
    subject: str
    details: dict[str, Any]  # the request's short values


class Audit(Document):
    entries: list[AuditEntry]  # the newest first


class TagMove(TypedDict):
    job: str  # gc may have removed it
    workload: str
    user: str
    published_at: str


class TagHistory(Document, Published):
    history: list[TagMove]  # the newest first


class Holdings(TypedDict):
    reservations: list[str]  # the devices
    suites: list[str]
    jobs: list[str]  # those that are unfinished
    published: list[str]  # never ended: an admin can hand them over


class Revoked(Tokens):
    holdings: Holdings
    ended: bool


class Verified(Document):
    checked: int
    damaged: list[DamagedFile]
    database: Literal["ok", "damaged", "unchecked"]  # PostgreSQL has no such check built in


class CancelledNights(Document):
    suite: str
    nights: list[int]
