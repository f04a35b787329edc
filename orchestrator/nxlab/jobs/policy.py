"""What an attempt's error means for its run and its device. Only the error's kind and code are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from nxlab.errors import Fault, LabError
from nxlab.settings import HealthPolicy
from nxlab.store.enums import AttemptState

_MAX_QUARANTINE_S = 3600

CANCELLED = "cancelled"
BUSY = "busy"  # another lab has the device
UNFIT = "unfit"  # the probe before the run held the device back
# Probes report these, and return the phone as soon as a person has cured them.
_SEEN_BY_PROBES = (
    "locked",
    "unauthorized",
    "no-permissions",
    "recovery",
    "rescue",
    "sideload",
    "bootloader",
    "duplicate",
)
# A phone that is hot or throttled is not broken. Probes hold it until it is cool.
_HEAT = ("too-hot", "throttled")
# A phone that blocks settings can still be timed, and a kill may come from the workload's appetite for memory.
_SPARING_THE_PHONE = ("settings-blocked", "killed")
# The lab has none to install, but another phone may have its own.
_LACKING_ON_ONE_PHONE = ("no-runner", "no-layer")
# The same driver would count nothing again.
_NO_COUNTERS = ("no-statistics", "capture-empty", "capture-all-zero")


class DeviceAction(Enum):
    NONE = auto()
    PROBE = auto()
    MARK_IN_USE = auto()
    HOLD = auto()  # until its next probe
    CALL_PERSON = auto()  # and hold
    STRIKE = auto()  # and hold


class Retry(Enum):
    NO = auto()
    YES = auto()
    ELSEWHERE = auto()  # only if another device could take it; otherwise the cure is of more use than a wait


@dataclass(frozen=True)
class Strike:
    strikes: list[str]
    quarantine_s: float | None


def attempt_state(error: LabError | None) -> AttemptState:
    if error is None:
        return AttemptState.PASSED
    if error.code == CANCELLED:
        return AttemptState.CANCELLED
    if error.code in (BUSY, UNFIT):
        return AttemptState.DEFERRED
    return AttemptState.FAILED if error.kind == Fault.WORKLOAD else AttemptState.ERROR


def retry(error: LabError, *, needs_person: bool, tries: int, max_attempts: int) -> Retry:
    """Decides whether the run is tried again. `tries` counts this attempt, but none that was deferred."""
    if attempt_state(error) == AttemptState.DEFERRED:
        return Retry.YES
    if tries >= max_attempts:
        return Retry.NO
    if needs_person or error.code in (*_LACKING_ON_ONE_PHONE, *_NO_COUNTERS):
        return Retry.ELSEWHERE
    return Retry.YES if error.kind in (Fault.DEVICE, Fault.HOST) else Retry.NO


def device_action(error: LabError | None) -> DeviceAction:
    """Says what to do with a device after an error that was met while the attempt held it."""
    if error is None or error.code == UNFIT:
        return DeviceAction.NONE
    if error.code == BUSY:
        return DeviceAction.MARK_IN_USE
    if error.kind == Fault.WORKLOAD or error.code in _SPARING_THE_PHONE:
        return DeviceAction.PROBE
    if error.kind != Fault.DEVICE or error.code in (*_SEEN_BY_PROBES, *_HEAT):
        return DeviceAction.HOLD
    return DeviceAction.CALL_PERSON if error.needs_person else DeviceAction.STRIKE


def strikes_device(error: LabError, *, proven: bool) -> bool:
    """Says whether a bad result counts against its device. A workload with no good capture yet may be the cause."""
    return error.kind == Fault.DEVICE and proven and error.code not in _NO_COUNTERS  # it can still time


def strike(strikes: Sequence[str], quarantines: int, job_id: str, policy: HealthPolicy) -> Strike:
    """One job counts once, however often it retries. Quarantine doubles until the device has had a good run."""
    updated = [*(job for job in strikes if job != job_id), job_id][-policy.quarantine_after :]
    if len(updated) < policy.quarantine_after:
        return Strike(updated, None)
    longest_s = max(_MAX_QUARANTINE_S, policy.quarantine_s)
    return Strike(updated, min(policy.quarantine_s * 2 ** min(quarantines, 20), longest_s))
