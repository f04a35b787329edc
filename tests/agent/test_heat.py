"""Heat, clocks and sustained batches, as the script on the phone sees them."""

import dataclasses
import shlex
import shutil

import pytest

from nxlab_agent.android import readings, script
from nxlab_agent.contract import HeatLimits, Sustain
from nxlab_agent.errors import CancelledError

PROPERTY = "debug.mali.statistics_mode"


def dump(gpu=40.0, skin=30.0, cpu=40.0, npu=40.0, cooling=(3, 0)):
    sensors = ((0, cpu), (1, gpu), (3, skin), (9, npu))
    return (
        "Thermal Status: 0\nCached temperatures:\n\tTemperature{mValue=99.0, mType=1, mName=old, mStatus=0}\n"
        "Current temperatures from HAL:\n"
        + "".join(f"\tTemperature{{mValue={c}, mType={kind}, mName=s, mStatus=0}}\n" for kind, c in sensors)
        + "Current cooling devices from HAL:\n\tCoolingDevice{{mValue={1}, mType={0}, mName=c}}\n".format(
            *cooling
        )
        + "Temperature static thresholds from HAL:\n\tTemperatureThreshold{mType=1, mName=GPU}\n"
    )


IS_HOT = {
    dump(): False,
    dump(gpu=79.9, skin=44.9, cpu=105.0): False,
    dump(gpu=80.0): True,
    dump(npu=101.5): True,
    dump(skin=45.0): True,
    dump(gpu=54.9, skin=36.9, cooling=(3, 2)): False,
    dump(gpu=55.0, cooling=(3, 2)): True,
    dump(skin=37.0, cooling=(2, 10)): True,
    dump(gpu=60.0, cooling=(1, 2)): False,  # the battery's limits charging
    dump(gpu="3.4028235E38", skin="NaN", npu=-273.0, cpu=999.0): False,
    dump(gpu=999.0): False,
}


def test_the_script_and_the_host_agree_on_what_is_too_hot(rig):
    calls = "".join(f"text={shlex.quote(text)}; read_thermal; print =$hot\n" for text in IS_HOT)
    library = (
        script.source("common", "heat") + 'max_chip_c=80 max_skin_c=45\ndumpsys() { print -r -- "$text"; }\n'
    )
    assert [word == "=1" for word in rig.shell(library + calls).split()] == list(IS_HOT.values())
    assert {text: readings.parse_thermal(text).exceeds(HeatLimits()) for text in IS_HOT} == IS_HOT


def test_nothing_is_timed_on_a_phone_that_is_hot_with_status_0(rig, faults):
    faults.fault("warm")
    before = len(faults.launches())
    for sustain in (None, Sustain(5)):
        (launch,) = rig.run(dataclasses.replace(rig.batch(cooling_deadline_s=0), sustain=sustain)).launches
        assert launch.error.code == "too-hot"
        assert "thermal status 0, GPU 84.0 °C, skin 48.5 °C" in launch.error.message
        shutil.rmtree(rig.folder)
    assert len(faults.launches()) == before


@pytest.mark.parametrize("limit", [{"safe_skin_c": 49}, {"safe_chip_c": 72}], ids=str)
def test_a_sustained_batch_stops_at_a_safe_temperature(rig, faults, limit):
    faults.fault("hot-after=2")
    batch = rig.batch(*(rig.launch(f"w{n}") for n in range(5)), heat=HeatLimits(**limit))
    result = rig.run(dataclasses.replace(batch, sustain=Sustain(600)))
    assert [(launch.error, launch.redos) for launch in result.launches] == [(None, 0)] * 2
    assert result.conditions["ended"] == "unsafe"
    assert rig.driver.probe().health.thermal_status == 0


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
        with pytest.raises(CancelledError):
            future.result()
        assert rig.shell(f"getprop {PROPERTY}") == "1"
    finally:
        rig.shell(f"setprop {PROPERTY} ''")
