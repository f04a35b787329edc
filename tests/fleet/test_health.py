import pytest

from nxlab.fleet.health import Condition, HealthPolicy, assess, quarantine_s, strike
from nxlab_agent.contract import Health

POLICY = HealthPolicy()


@pytest.mark.parametrize(
    ("health", "condition", "said"),
    [
        (Health(battery_percent=8), Condition.HELD, "battery at 8 %"),
        (Health(thermal_status=2), Condition.HELD, "too hot"),
        (Health(temperature_c=50), Condition.HELD, "50 °C"),
        (Health(free_kib=1024), Condition.HELD, "1 MB free"),
        (Health(booted=False, unlocked=False), Condition.HELD, "booting"),
        (Health(unlocked=False), Condition.NEEDS_ATTENTION, "unlock"),
        (Health(nx=False), Condition.NEEDS_ATTENTION, "VK_ARM_data_graph"),
        (Health(lock_epoch="theirs"), Condition.IN_USE_ELSEWHERE, "another lab"),
        (Health(lock_epoch="ours"), Condition.HELD, "restored"),
        (Health(dirty=True), Condition.HELD, "restored"),
    ],
)
def test_what_holds_a_phone_back(health, condition, said):
    found, reason = assess(health, POLICY, "ours", was_held=False)
    assert found == condition
    assert said in reason


def test_unknown_readings_hold_nothing_back():
    assert assess(Health(), POLICY, "ours", was_held=True) == (Condition.READY, None)


def test_a_flat_phone_charges_past_the_threshold_before_it_returns():
    assert assess(Health(battery_percent=21), POLICY, "ours", was_held=False)[0] == Condition.READY
    assert assess(Health(battery_percent=21), POLICY, "ours", was_held=True)[0] == Condition.HELD
    assert assess(Health(battery_percent=30), POLICY, "ours", was_held=True)[0] == Condition.READY


def test_one_job_never_quarantines_a_phone_but_three_do():
    strikes = []
    for job, expected in [("a", False), ("a", False), ("a", False), ("b", False), ("c", True), ("d", True)]:
        strikes, out = strike(strikes, job, POLICY)
        assert out == expected


def test_quarantine_doubles_up_to_an_hour():
    assert [quarantine_s(earlier, POLICY) for earlier in (0, 1, 2, 1000)] == [60, 120, 240, 3600]
