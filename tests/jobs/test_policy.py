"""What each kind of error means for a run and its device."""

import pytest

from nxlab.cycles.capture_files import NO_COUNTERS, NOTHING_COUNTED
from nxlab.errors import CancelledError, Fault, LabError
from nxlab.jobs import policy
from nxlab.jobs.policy import DeviceAction, Retry
from nxlab.settings import HealthPolicy

HEALTH = HealthPolicy()


@pytest.mark.parametrize(
    ("error", "state", "retry", "action"),
    [
        (LabError(Fault.WORKLOAD, "crash", "busy"), "failed", Retry.NO, DeviceAction.PROBE),
        (LabError(Fault.DEVICE, "script-failed", ""), "error", Retry.YES, DeviceAction.STRIKE),
        (
            LabError(Fault.DEVICE, "locked", "", needs_person=True),
            "error",
            Retry.ELSEWHERE,
            DeviceAction.HOLD,
        ),
        (
            LabError(Fault.DEVICE, "install", "", needs_person=True),
            "error",
            Retry.ELSEWHERE,
            DeviceAction.CALL_PERSON,
        ),
        (LabError(Fault.DEVICE, "too-hot", ""), "error", Retry.YES, DeviceAction.HOLD),
        (LabError(Fault.DEVICE, "throttled", ""), "error", Retry.YES, DeviceAction.HOLD),
        (LabError(Fault.DEVICE, "busy", ""), "deferred", Retry.YES, DeviceAction.MARK_IN_USE),
        (LabError(Fault.DEVICE, "unfit", ""), "deferred", Retry.YES, DeviceAction.NONE),
        (LabError(Fault.HOST, "host-down", ""), "error", Retry.YES, DeviceAction.HOLD),
        (LabError(Fault.LAB, "no-runner", ""), "error", Retry.ELSEWHERE, DeviceAction.HOLD),
        (CancelledError(), "cancelled", Retry.NO, DeviceAction.HOLD),
    ],
)
def test_an_errors_kind_and_code_decide(error, state, retry, action):
    def after(tries):
        return policy.retry(error, needs_person=error.needs_person, tries=tries, max_attempts=3)

    assert (policy.attempt_state(error), after(2), policy.device_action(error)) == (state, retry, action)
    assert after(3) == (Retry.YES if state == "deferred" else Retry.NO)


@pytest.mark.parametrize("code", NO_COUNTERS)
def test_a_capture_that_counts_nothing_never_strikes_a_phone(code):
    kind = Fault.WORKLOAD if code == NOTHING_COUNTED else Fault.DEVICE
    assert not policy.strikes_device(LabError(kind, code, ""), proven=True)
    assert policy.strikes_device(LabError(Fault.DEVICE, "capture-truncated", ""), proven=True)


def test_one_job_never_quarantines_a_phone_but_three_do():
    strikes = []
    for job, seconds in [("a", None), ("a", None), ("a", None), ("b", None), ("c", 60), ("d", 60)]:
        result = policy.strike(strikes, 0, job, HEALTH)
        strikes = result.strikes
        assert result.quarantine_s == seconds


def test_quarantine_doubles_up_to_an_hour():
    lengths = [policy.strike(["a", "b"], earlier, "c", HEALTH).quarantine_s for earlier in (0, 1, 2, 1000)]
    assert lengths == [60, 120, 240, 3600]
