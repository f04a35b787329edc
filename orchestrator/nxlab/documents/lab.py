"""Devices, hosts, runners, tokens and the lab itself."""

from typing import Literal

from typing_extensions import TypedDict

from nxlab.documents.images import ImageInfo
from nxlab.documents.results import Cycles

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
    kind: str | None  # "apk" or "executable"; null if it is not installable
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
