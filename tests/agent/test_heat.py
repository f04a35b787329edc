"""Heat, clocks and sustained batches, as the script on the phone sees them."""

import dataclasses

import pytest

from nxlab_agent.contract import Sustain

PROPERTY = "debug.mali.statistics_mode"


def test_a_sustained_batch_ends_when_its_time_is_up(rig):
    windows = [rig.launch(f"w{n}") for n in range(200)]
    result = rig.run(dataclasses.replace(rig.batch(*windows), sustain=Sustain(2)))
    assert result.conditions["ended"] == "time"
    assert not result.conditions["fixed_performance"]
    assert not any(launch.error for launch in result.launches)
    start = result.launches[0].conditions["from_uptime_s"]
    *earlier, last = (launch.conditions["to_uptime_s"] - start for launch in result.launches)
    assert max(earlier, default=0) < 2 <= last + 1e-6


def test_the_drivers_statistics_mode_is_recorded_cleared_and_restored(rig):
    rig.shell(f"setprop {PROPERTY} 1")
    try:
        assert rig.driver.snapshot()[f"property/{PROPERTY}"] == "1"
        assert rig.run().conditions["mali_statistics_mode"] == "1"
        assert rig.shell(f"getprop {PROPERTY}") == "1"
        future, cancel = rig.start(rig.batch(rig.endless()))
        assert rig.shell(f"getprop {PROPERTY}") == ""
        cancel.set()
        with pytest.raises(Exception, match=r"(?i)cancel"):
            future.result()
        assert rig.shell(f"getprop {PROPERTY}") == "1"
    finally:
        rig.shell(f"setprop {PROPERTY} ''")
