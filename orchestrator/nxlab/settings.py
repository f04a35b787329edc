"""Declares and loads lab.toml, in which every setting is optional."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from nxlab.containers.build_settings import BuildSettings
from nxlab.errors import InputError
from nxlab.export.settings import ExportLimits, ToolchainSettings
from nxlab.home import Home
from nxlab.userfiles import load_toml, lookalike_advice
from nxlab_agent.contract import HeatLimits, Policy

LOCAL_HOST = "local"
VIRTUAL_HOST = "virtual"
OWN_MACHINE = "coordinator"
# 0.1.0 read true and false as 1 and 0 in these, and its files must still open.
_LENIENT = {
    *("adb_port", "cache_mb", "cooling_s", "max_redos", "keep_days", "min_free_mb", "idle_exit_s"),
    *(
        "max_attempts",
        "ageing_s",
        "queue_timeout_s",
        "retry_wait_s",
        "min_battery_percent",
        "max_temperature_c",
    ),
    *("probe_interval_s", "quarantine_after", "quarantine_s"),
}


def _words(given: object) -> object:
    """Splits a command into words, and checks it now, or it would fail only once a phone needed it."""
    if not isinstance(given, str):
        return given
    if advice := lookalike_advice(given):
        raise ValueError(advice.strip())
    if not (words := shlex.split(given)):
        raise ValueError("It should be a command")
    return words


Port = Annotated[int, Field(ge=1, le=65535)]
Command = Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _check_number(cls, value: object, info: ValidationInfo) -> object:
        """Refuses true and false as numbers, or `max_gb = true` would be 1 GB and a limit of `false` would allow
        nothing.
        """
        if info.field_name in _LENIENT:
            return value
        is_number = cls.model_fields[info.field_name or ""].annotation in (int, float, float | None)
        if is_number and isinstance(value, bool):
            raise ValueError("It should be a number")
        return value


def _default_adb_port() -> int:
    """A slip is refused, as adb's usual server may have other phones than the one that was meant."""
    port = os.environ.get("ANDROID_ADB_SERVER_PORT", "").strip() or "5037"
    if not (port.isdecimal() and len(port) <= 5 and 1 <= int(port) <= 65535):
        raise InputError(
            f"ANDROID_ADB_SERVER_PORT is {port[:80]!r}. Set it to a port from 1 to 65535, or unset it."
        )
    return int(port)


class LocalSettings(Section):
    """These settings are for this machine's own adb server."""

    enabled: bool = True
    """Whether the lab uses its phones."""
    adb_port: Port = Field(default_factory=_default_adb_port)
    """Its port, which by default is `ANDROID_ADB_SERVER_PORT`, or else 5037."""
    start_server: bool = True
    """Whether to start one if none is running when phones are asked for."""
    wireless: list[str] = []
    """The addresses of paired phones to keep connected."""


class HostSettings(Section):
    """Each of these tables names a machine with phones, which the lab reaches through SSH."""

    ssh: str
    """The destination, as `USER@HOST` or an alias from ssh_config."""
    adb_port: Port = 5037
    """The port of its adb server."""
    identity_file: Path | None = None
    """The private key, in place of those that OpenSSH would try."""
    known_hosts: Path | None = None
    """The file of host keys, in place of OpenSSH's."""
    ssh_config: Path | None = None
    """The configuration file, in place of OpenSSH's."""
    wireless: list[str] = []
    """The addresses of paired phones to keep connected."""


class PhoneSettings(Section):
    """These settings apply to every phone during a run."""

    cache_mb: int = Field(Policy.cache_cap_kib // 1024, ge=1, le=1_000_000)
    """The size of nxlab's file cache on each phone."""
    cooling_s: int = Field(Policy.cooling_deadline_s, ge=0, le=86400)
    """The longest wait for a hot phone to cool."""
    max_redos: int = Field(Policy.max_redos, ge=0, le=100)
    """How often a launch that ends too hot is redone."""
    allow_uninstall: bool = False
    """Whether to replace a runner that is signed with another key, which erases its data."""

    def policy(self, heat: HeatLimits) -> Policy:
        return Policy(self.cache_mb * 1024, self.cooling_s, self.max_redos, self.allow_uninstall, heat)


class HealthPolicy(Section):
    """These limits decide whether a phone is fit for work."""

    min_battery_percent: int = Field(20, ge=0, le=90)
    """Below this a phone gets no work, until it is 10 points higher."""
    max_temperature_c: float = 45
    """A phone gets no work while its battery is hotter than this."""
    min_free_mb: int = Field(500, ge=0)
    """A phone gets no work while it has less storage free."""
    probe_interval_s: float = Field(30, gt=0)
    """How often an idle device is probed. Each attempt also begins with a probe."""
    quarantine_after: int = Field(3, ge=1)
    """A phone is quarantined after device faults in this many jobs in a row."""
    quarantine_s: float = Field(60, gt=0)
    """How long a quarantine lasts. It doubles at each repeat, up to an hour."""
    allow_reboot: bool = False
    """Whether to reboot a phone once in each quarantine, unless it has a screen lock."""
    recover_after_s: float = Field(60, gt=0)
    """The wait before each try to bring back a phone that does not answer."""
    alert_after_s: float = Field(1800, gt=0)
    """A phone that is held or offline for this long is reported."""
    max_chip_c: int = Field(HeatLimits.max_chip_c, ge=20, le=200)
    """Nothing is timed with the GPU or NPU this hot."""
    max_skin_c: int = Field(HeatLimits.max_skin_c, ge=20, le=200)
    """Nothing is timed with the skin this hot."""
    safe_chip_c: int = Field(HeatLimits.safe_chip_c, ge=20, le=110)
    """A sustained run stops with the GPU or NPU this hot."""
    safe_skin_c: int = Field(HeatLimits.safe_skin_c, ge=20, le=55)
    """A sustained run stops with the skin or the battery this hot."""
    min_clock_percent: int = Field(HeatLimits.min_clock_percent, ge=0, le=100)
    """Nothing is timed while a clock's limit is lowered below this share of its full value."""

    def heat(self) -> HeatLimits:
        return HeatLimits(
            self.max_chip_c, self.max_skin_c, self.safe_chip_c, self.safe_skin_c, self.min_clock_percent
        )


class SchedulingSettings(Section):
    """These settings govern the queue and its retries."""

    max_attempts: int = Field(3, ge=1)
    """How often one run is tried."""
    ageing_s: float = Field(300, gt=0)
    """A waiting queue gains 1 priority in this time."""
    queue_timeout_s: float = Field(86400, gt=0)
    """How long a job waits for a device, unless it gives its own time."""
    retry_wait_s: float = Field(120, gt=0)
    """How long a retry waits when no matching device works."""
    worker_timeout_s: float = Field(15, ge=2)
    """Another worker takes over after this long a silence."""


class Limits(Section):
    max_reservation_s: float = Field(7 * 86400, gt=0)
    """The longest reservation. Only an admin can reserve a drained device."""
    max_reserved_devices: int = Field(8, ge=0)
    """How many devices a user may reserve at once."""
    max_priority: int = Field(50, ge=0, le=100)
    """The highest priority that a user may ask for."""
    max_run_s: float = Field(86400, gt=0)
    """A job is cancelled if one attempt holds its device for longer. A restart of the lab resets the count."""
    max_queued_jobs: int = Field(10_000, ge=0)
    """How many unfinished jobs a user may have. `suite add` holds a night's jobs to it too."""
    max_nights: int = Field(5, ge=0)
    """How many nights of other people's suites a user may have running at once."""


class LimitSettings(Limits):
    """These limits apply to each user but the admins. A suite's jobs count as its owner's."""

    users: dict[str, Limits] = {}
    """A table such as `[limits.users.NAME]` overrides any of them for one user."""

    def of(self, user: str) -> Limits:
        own = self.users.get(user)
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self


class StorageSettings(Section):
    """These settings say where the lab's files are, and how long they are kept."""

    artifacts: Path = Path("artifacts")
    """The artifact folder, which all workers share."""
    keep_days: float = Field(90, gt=0)
    """gc removes jobs that are older than this."""
    max_gb: float | None = Field(None, gt=0)
    """gc removes cached exports and then the oldest jobs until the rest fits in this."""
    min_free_mb: int = Field(512, ge=0)
    """New jobs and uploads are refused while the disk has less free."""


class WebhookSettings(Section):
    """The lab posts its events to this address."""

    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
    """The address."""
    format: Literal["json", "slack"] = "json"
    """The form of the body: "json" or "slack"."""


class ServerSettings(Section):
    """These settings are for the coordinator's HTTP server."""

    public_url: str | None = None
    """The address at which people reach the lab, for links to its pages."""
    tls_certificate: Path | None = None
    """The server's certificate, as a PEM file."""
    tls_key: Path | None = None
    """The certificate's private key."""
    idle_exit_s: float = Field(900, gt=0)
    """A private coordinator stops after this long with no work."""
    idle_connection_s: float = Field(60, gt=0)
    """A silent or stalled connection is closed after this long."""
    access_log: bool = True
    """Whether each request is written to access.log."""


class Settings(Section):
    """These keys stand at the top of the file, before any table."""

    host_device: bool | None = None
    """Whether jobs may run on this machine. Unless it is set, they may only in a private lab."""
    mlia: bool = True
    """If this is false, MLIA is never downloaded or run."""
    local: LocalSettings = Field(default_factory=LocalSettings)
    hosts: dict[str, HostSettings] = {}
    phones: PhoneSettings = PhoneSettings()
    health: HealthPolicy = HealthPolicy()
    scheduling: SchedulingSettings = SchedulingSettings()
    limits: LimitSettings = LimitSettings()
    power_cycle: dict[str, Command] = {}
    """The table `[power_cycle]` gives, by device id, a command that cuts and restores a phone's power."""
    storage: StorageSettings = StorageSettings()
    webhook: WebhookSettings | None = None
    server: ServerSettings = ServerSettings()
    build: BuildSettings = Field(default_factory=BuildSettings)
    export: ExportLimits = Field(default_factory=ExportLimits)
    toolchains: dict[str, ToolchainSettings] = {}

    @field_validator("hosts")
    @classmethod
    def _check_host_names(cls, hosts: dict[str, HostSettings]) -> dict[str, HostSettings]:
        for name in hosts:
            if name in (LOCAL_HOST, VIRTUAL_HOST, OWN_MACHINE):
                raise ValueError(f"nxlab uses the host name {name!r} itself; choose another")
            if not name.isascii() or not name.replace("-", "").replace("_", "").replace(".", "").isalnum():
                raise ValueError(f"the host name {name!r} may hold only letters, digits, '.', '-' and '_'")
        return hosts


def load(home: Home) -> Settings:
    return load_toml(home.settings, Settings) if home.settings.exists() else Settings()


def resolve(home: Home, path: Path) -> Path:
    """A path in lab.toml is relative to that file."""
    return home.root / path.expanduser()


def over_limit(what: str, key: str, cure: str) -> InputError:
    return InputError(f"{what}. {cure}, or ask an admin to raise limits.{key} in lab.toml.", "over-limit")
