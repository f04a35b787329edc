"""When a device is fit for work, and what a fault costs it."""

from collections.abc import Sequence
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from nxlab_agent.contract import Health

_RECHARGE_MARGIN_PERCENT = 10
_MAX_QUARANTINE_S = 3600
_FLAT = "battery at"


class Condition(StrEnum):
    """What the last look at a device showed."""

    READY = "ready"
    HELD = "held"
    NEEDS_ATTENTION = "needs-attention"
    IN_USE_ELSEWHERE = "in-use-elsewhere"
    OFFLINE = "offline"


class HealthPolicy(BaseModel):
    """lab.toml's [health]."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    min_battery_percent: int = Field(20, ge=0, le=90)
    max_temperature_c: float = 45
    min_free_mb: int = Field(500, ge=0)
    probe_interval_s: float = Field(30, gt=0)
    quarantine_after: int = Field(3, ge=1)
    quarantine_s: float = Field(60, gt=0)
    allow_reboot: bool = False  # once per quarantine, and never a phone with a screen lock


def assess(
    health: Health, policy: HealthPolicy, epoch: str, *, was_held: bool
) -> tuple[Condition, str | None]:
    """A reading that is unknown holds nothing back."""
    if health.lock_epoch not in (None, epoch):
        return Condition.IN_USE_ELSEWHERE, "in use by another lab"
    if not health.booted:
        return Condition.HELD, "still booting"
    if not health.unlocked:
        return Condition.NEEDS_ATTENTION, "locked since it restarted: unlock it once"
    if health.dirty or health.lock_epoch is not None:
        return Condition.HELD, "being restored after an interrupted run"
    if health.nx is False:
        return (
            Condition.NEEDS_ATTENTION,
            "its Vulkan driver has no VK_ARM_data_graph: update it, or use an NX phone",
        )
    # The margin stops a phone from flapping at the threshold.
    floor = policy.min_battery_percent + (_RECHARGE_MARGIN_PERCENT if was_held else 0)
    if policy.min_battery_percent and health.battery_percent is not None and health.battery_percent < floor:
        wanted = policy.min_battery_percent + _RECHARGE_MARGIN_PERCENT
        return Condition.HELD, f"{_FLAT} {health.battery_percent} %; it returns at {wanted} %"
    if health.thermal_status:
        return Condition.HELD, f"too hot (thermal status {health.thermal_status}); it returns when cool"
    if health.temperature_c is not None and health.temperature_c > policy.max_temperature_c:
        return Condition.HELD, f"too hot ({health.temperature_c:g} °C); it returns when cool"
    if health.free_kib is not None and health.free_kib < policy.min_free_mb * 1024:
        return Condition.HELD, f"only {health.free_kib // 1024} MB free; free {policy.min_free_mb} MB on it"
    return Condition.READY, None


def was_flat(condition: str, reason: str | None) -> bool:
    """Whether `assess` held the device for its battery. Only such a one waits for the margin."""
    return condition == Condition.HELD and (reason or "").startswith(_FLAT)


def strike(strikes: Sequence[str], job_id: str, policy: HealthPolicy) -> tuple[list[str], bool]:
    """The new strikes, and whether they mean quarantine. One job counts once, however often it retries."""
    updated = [*(job for job in strikes if job != job_id), job_id][-policy.quarantine_after :]
    return updated, len(updated) >= policy.quarantine_after


def quarantine_s(earlier: int, policy: HealthPolicy) -> float:
    """Doubles each time that a returned device fails again without a good run between."""
    return float(
        min(policy.quarantine_s * 2 ** min(earlier, 20), max(_MAX_QUARANTINE_S, policy.quarantine_s))
    )
