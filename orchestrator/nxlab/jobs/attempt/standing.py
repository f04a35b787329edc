"""Applies the policy to the device on which an attempt met an error."""

from nxlab.documents.convert import error_document
from nxlab.errors import LabError
from nxlab.fleet import records
from nxlab.jobs import policy, viewers
from nxlab.jobs.policy import DeviceAction
from nxlab.settings import HealthPolicy
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.enums import Condition
from nxlab.store.records import AttemptRecord


def after_release(
    connection: Connection, attempt: AttemptRecord, error: LabError, health: HealthPolicy
) -> None:
    device, action = attempt.device["id"], policy.device_action(error)
    if action == DeviceAction.NONE:
        return
    devices.update(connection, device, probed_at=None)
    if action == DeviceAction.MARK_IN_USE:
        records.set_condition(connection, device, Condition.IN_USE_ELSEWHERE, "in use by another lab")
    elif action != DeviceAction.PROBE:
        records.set_condition(connection, device, Condition.HELD, "being checked after an interrupted run")
    if action == DeviceAction.CALL_PERSON:
        records.needs_person(connection, device, error.message)
    elif action == DeviceAction.STRIKE:
        strike(connection, attempt, error, health)


def strike(connection: Connection, attempt: AttemptRecord, error: LabError, health: HealthPolicy) -> None:
    if (device := devices.find(connection, attempt.device["id"])) is None:
        return
    result = policy.strike(device.strikes, device.quarantines, attempt.job_id, health)
    devices.update(connection, device.id, strikes=result.strikes)
    if result.quarantine_s is not None and not device.quarantine:
        last = viewers.message(error_document(error))  # everyone can read a device's state
        reason = f"device faults in {len(result.strikes)} jobs in a row; the last: {last}"
        records.quarantine(connection, device, result.quarantine_s, reason)
