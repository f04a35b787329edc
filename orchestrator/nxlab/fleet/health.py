"""Whether a device is fit for work, from its probe. Pure."""

from nxlab.settings import HealthPolicy
from nxlab.store.enums import Condition
from nxlab_agent.android.faults import CAP_CURE
from nxlab_agent.contract import Health

_RECHARGE_MARGIN_PERCENT = 10  # stops a phone from flapping at the limit


def is_recharging(health: Health, policy: HealthPolicy, *, was: bool) -> bool:
    """True from when the battery falls below the limit until it passes the margin, whatever happens between."""
    if not policy.min_battery_percent:
        return False
    if health.battery_percent is None:
        return was
    return health.battery_percent < policy.min_battery_percent + (_RECHARGE_MARGIN_PERCENT if was else 0)


def assess(
    health: Health, policy: HealthPolicy, epoch: str, *, recharging: bool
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
    if recharging and health.battery_percent is not None:
        wanted = policy.min_battery_percent + _RECHARGE_MARGIN_PERCENT
        return Condition.HELD, f"battery at {health.battery_percent} %; it returns at {wanted} %"
    if health.heat and health.heat.is_capped(policy.heat()):
        return Condition.HELD, f"throttled ({health.heat}). {CAP_CURE}"
    if health.heat and health.heat.exceeds(policy.heat()):
        return Condition.HELD, f"too hot ({health.heat}); it returns when cool"
    if health.thermal_status:
        return Condition.HELD, f"too hot (thermal status {health.thermal_status}); it returns when cool"
    if health.temperature_c is not None and health.temperature_c > policy.max_temperature_c:
        return Condition.HELD, f"too hot ({health.temperature_c:g} °C); it returns when cool"
    if health.free_kib is not None and health.free_kib < policy.min_free_mb * 1024:
        return Condition.HELD, f"only {health.free_kib // 1024} MB free; free {policy.min_free_mb} MB on it"
    return Condition.READY, None
