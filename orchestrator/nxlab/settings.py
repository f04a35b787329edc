"""lab.toml. Every setting is optional."""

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
from nxlab.export import ExportLimits, ToolchainSettings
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
    """A command pasted from a page would otherwise fail only once a phone needs it."""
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
        """Else `max_gb = true` would be 1 GB, and a limit of `false` would allow nothing."""
        if info.field_name in _LENIENT:
            return value
        is_number = cls.model_fields[info.field_name or ""].annotation in (int, float, float | None)
        if is_number and isinstance(value, bool):
            raise ValueError("It should be a number")
        return value


def _default_adb_port() -> int:
    port = os.environ.get("ANDROID_ADB_SERVER_PORT", "")
    return int(port) if port.isdecimal() else 5037


class LocalSettings(Section):
    enabled: bool = True
    adb_port: Port = Field(default_factory=_default_adb_port)
    start_server: bool = True
    wireless: list[str] = []


class HostSettings(Section):
    ssh: str
    adb_port: Port = 5037
    identity_file: Path | None = None
    known_hosts: Path | None = None
    ssh_config: Path | None = None
    wireless: list[str] = []


class PhoneSettings(Section):
    cache_mb: int = Field(Policy.cache_cap_kib // 1024, ge=1, le=1_000_000)
    cooling_s: int = Field(Policy.cooling_deadline_s, ge=0, le=86400)
    max_redos: int = Field(Policy.max_redos, ge=0, le=100)
    allow_uninstall: bool = False

    def policy(self, heat: HeatLimits) -> Policy:
        return Policy(self.cache_mb * 1024, self.cooling_s, self.max_redos, self.allow_uninstall, heat)


class HealthPolicy(Section):
    min_battery_percent: int = Field(20, ge=0, le=90)
    max_temperature_c: float = 45
    min_free_mb: int = Field(500, ge=0)
    probe_interval_s: float = Field(30, gt=0)
    quarantine_after: int = Field(3, ge=1)
    quarantine_s: float = Field(60, gt=0)
    allow_reboot: bool = False  # once per quarantine, and never a phone with a screen lock
    recover_after_s: float = Field(60, gt=0)
    alert_after_s: float = Field(1800, gt=0)
    max_chip_c: int = Field(HeatLimits.max_chip_c, ge=20, le=200)
    max_skin_c: int = Field(HeatLimits.max_skin_c, ge=20, le=200)
    safe_chip_c: int = Field(HeatLimits.safe_chip_c, ge=20, le=110)
    safe_skin_c: int = Field(HeatLimits.safe_skin_c, ge=20, le=55)
    min_clock_percent: int = Field(HeatLimits.min_clock_percent, ge=0, le=100)

    def heat(self) -> HeatLimits:
        return HeatLimits(
            self.max_chip_c, self.max_skin_c, self.safe_chip_c, self.safe_skin_c, self.min_clock_percent
        )


class SchedulingSettings(Section):
    max_attempts: int = Field(3, ge=1)
    ageing_s: float = Field(300, gt=0)
    queue_timeout_s: float = Field(86400, gt=0)
    retry_wait_s: float = Field(120, gt=0)
    worker_timeout_s: float = Field(15, ge=2)


class Limits(Section):
    max_reservation_s: float = Field(7 * 86400, gt=0)
    max_reserved_devices: int = Field(8, ge=0)
    max_priority: int = Field(50, ge=0, le=100)
    max_run_s: float = Field(86400, gt=0)
    max_queued_jobs: int = Field(10_000, ge=0)
    max_nights: int = Field(5, ge=0)


class LimitSettings(Limits):
    users: dict[str, Limits] = {}

    def of(self, user: str) -> Limits:
        own = self.users.get(user)
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self


class StorageSettings(Section):
    artifacts: Path = Path("artifacts")
    keep_days: float = Field(90, gt=0)
    max_gb: float | None = Field(None, gt=0)
    min_free_mb: int = Field(512, ge=0)


class WebhookSettings(Section):
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
    format: Literal["json", "slack"] = "json"


class ServerSettings(Section):
    public_url: str | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    idle_exit_s: float = Field(900, gt=0)
    idle_connection_s: float = Field(60, gt=0)
    access_log: bool = True


class Settings(Section):
    host_device: bool | None = None  # unset: on for a private lab, off under `nxlab serve`
    mlia: bool = True
    local: LocalSettings = Field(default_factory=LocalSettings)
    hosts: dict[str, HostSettings] = {}
    phones: PhoneSettings = PhoneSettings()
    health: HealthPolicy = HealthPolicy()
    scheduling: SchedulingSettings = SchedulingSettings()
    limits: LimitSettings = LimitSettings()
    power_cycle: dict[str, Command] = {}  # by device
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
