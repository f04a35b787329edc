import pytest

from nxlab.fleet import views
from nxlab.fleet.records import assess
from nxlab.settings import HealthPolicy
from nxlab.store.enums import Condition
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
        (Health(lock_epoch="theirs"), Condition.IN_USE_ELSEWHERE, "another lab"),
        (Health(lock_epoch="ours"), Condition.HELD, "restored"),
        (Health(dirty=True), Condition.HELD, "restored"),
    ],
)
def test_what_holds_a_phone_back(health, condition, said):
    found, reason = assess(health, POLICY, "ours", recharging=True)
    assert found == condition
    assert said in reason


def test_unknown_readings_hold_nothing_back():
    assert assess(Health(), POLICY, "ours", recharging=True) == (Condition.READY, None)


@pytest.mark.parametrize(
    "between", [Health(booted=False), Health(dirty=True), Health(unlocked=False), Health()]
)
@pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
def test_a_flat_phone_charges_past_the_margin_whatever_happens_meanwhile(bench, between):
    def probed(health):
        bench.phones["a"].health = health
        bench.set_away("a")
        bench.set_away("a", False)
        return views.state(bench.read(views.named, "a"))

    assert probed(Health(battery_percent=21)) == "idle"
    assert probed(Health(battery_percent=15)) == "held"
    probed(between)
    assert [probed(Health(battery_percent=percent)) for percent in (21, 29, 30, 21)] == [
        "held",
        "held",
        "idle",
        "idle",
    ]
