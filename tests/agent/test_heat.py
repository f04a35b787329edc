"""Heat, clocks and sustained batches, as the script on the phone sees them."""

import dataclasses
import shlex
import shutil
import time

import pytest

from nxlab_agent.android import readings, script
from nxlab_agent.contract import HeatLimits, Sustain
from nxlab_agent.errors import CancelledError

PROPERTY = "debug.mali.statistics_mode"


def dump(gpu=40.0, skin=30.0, cpu=41.0, npu=40.0, cooling=(3, 0)):
    sensors = ((1, gpu), (0, cpu), (3, skin), (9, npu))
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
    dump(gpu=54.9, skin=39.9, cooling=(3, 2)): False,
    dump(gpu=55.0, cooling=(3, 2)): True,
    dump(skin=40.0, cooling=(2, 10)): True,
    # MediaTek's phones repeat the CPU's reading, and can have a cooling device at 21 while they are cool.
    dump(gpu=38.0, cpu=38.0, npu=38.0, skin=38.0, cooling=(3, 21)): False,
    dump(gpu=57.9, cpu=57.9, npu=57.9, cooling=(3, 21)): False,
    dump(gpu=91.5, cpu=91.5, npu=91.5): False,
    dump(gpu=91.5, cpu=91.5, npu=91.5, skin=45.0): True,
    dump(gpu=91.4, cpu=91.5, npu=91.5): True,
    dump(gpu=60.0, cooling=(1, 2)): False,  # the battery's limits charging
    dump(gpu="3.4028235E38", skin="NaN", npu=-273.0, cpu=999.0): False,
    dump(gpu=999.0): False,
}


def test_the_script_and_the_host_agree_on_what_is_too_hot(rig):
    calls = "".join(f"text={shlex.quote(text)}; read_thermal; print =$hot\n" for text in IS_HOT)
    library = script.source("common", "clocks", "heat")
    library += 'max_chip_c=80 max_skin_c=45\ndumpsys() { print -r -- "$text"; }\n'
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


def test_a_phone_whose_rows_repeat_the_cpus_is_timed_and_has_no_gpu_temperature(rig, faults):
    faults.fault("shared-sensor")
    (launch,) = rig.run(rig.batch(cooling_deadline_s=0)).launches
    assert launch.error is None
    expected = {"cpu_after_c": 57.9, "gpu_after_c": None, "npu_after_c": None, "cooling_after": "gpu-devfreq"}
    assert launch.conditions.items() >= expected.items()


def test_nothing_is_timed_under_a_vendors_cap_unless_the_lab_allows_it(rig, faults, owner):
    faults.fault("vendor-cap")
    before, heat = len(faults.launches()), rig.driver.probe().health.heat
    assert (heat.status, heat.cooling, heat.clock_percent) == (0, (), 60)
    error = rig.run(rig.batch(cooling_deadline_s=0)).launches[0].error
    assert error.code == "too-hot" and "clock limit lowered to 60 %" in error.message
    assert len(faults.launches()) == before
    rig.assert_state(owner)

    (launch,) = rig.run(rig.batch(rig.launch("t2"), heat=HeatLimits(min_clock_percent=60))).launches
    assert (launch.error, launch.conditions["gpu_limit_khz"]) == (None, 540_000)


def test_a_cap_that_comes_and_goes_within_a_launch_has_it_redone(rig, faults):
    faults.pool.control(faults.device.name, "script", '{"wall_s": 3}')
    try:
        future, _ = rig.start(rig.batch(), until=lambda: faults.launches()[-1]["outcome"] == "running")
        faults.pool.control(faults.device.name, "fault", "vendor-cap")
        time.sleep(0.5)
    finally:
        faults.pool.control(faults.device.name, "script", "{}")
        faults.fault("clear")
    (launch,) = future.result().launches
    assert (launch.error, launch.redos, launch.conditions["gpu_limit_khz"]) == (None, 1, 900_000)


def test_a_limit_that_fixed_performance_mode_sets_is_no_throttling(rig, faults, owner):
    faults.fault("fixed-limit")
    result = rig.run(rig.batch(rig.launch("t1"), rig.launch("t2"), cooling_deadline_s=0))
    assert [(one.error, one.conditions["gpu_limit_khz"]) for one in result.launches] == [(None, 700_000)] * 2
    assert faults.launches()[-1]["fixed_performance"]
    rig.assert_state(owner)


def sample(rig, files, steps, plan=""):
    """Samples files that are laid out as the kernel's are, once after each step's changes."""
    root = "/data/local/tmp/clocks"

    def put(values):
        return "".join(
            f"mkdir -p {root}/{name.rpartition('/')[0]}; print {value} >{root}/{name}\n"
            for name, value in values.items()
        )

    text = rig.shell(
        script.source("common", "clocks")
        + f"DEVFREQ={root}/devfreq CPUFREQ={root}/cpufreq lowest_percent=100 {plan}\n{put(files)}find_clocks\n"
        + f"SHELL_FILES={root}; recall_limits\n"
        + "".join(f"{put(step)}sample_clocks\n" for step in steps)
        + f'tally_clocks; rm -r {root}; print -r -- "$clocks$lowest_percent"'
    )
    return readings.parse_clocks_khz(text), int(text.split()[-1])


def test_each_clock_has_its_own_lowest_median_and_limit(rig):
    core, top, cpu = "devfreq/gpufreq_core/", "devfreq/gpufreq_top/", "cpufreq/policy8/"
    files = {
        f"{core}cur_freq": 979_000_000,
        f"{core}max_freq": 2_400_000_000,
        f"{core}available_frequencies": "2400000000 979000000 854000000",
        f"{top}cur_freq": 600_000_000,
        f"{cpu}scaling_cur_freq": 4_360_000,
        f"{cpu}scaling_max_freq": 4_360_000,
    }
    capped = {f"{core}cur_freq": 854_000_000, f"{core}max_freq": 1_200_000_000}
    steps = [{f"{core}cur_freq": 2_400_000_000}, capped, {f"{cpu}scaling_max_freq": 1_090_000}, {}, files]
    clocks, percent = sample(rig, files, steps)
    expected = {
        "gpu_khz": 2_400_000,
        "gpufreq_core_lowest_khz": 854_000,
        "gpufreq_core_median_khz": 854_000,
        "gpufreq_core_limit_khz": 1_200_000,
        "gpufreq_top_khz": 600_000,
        "gpufreq_top_median_khz": 600_000,
        "cpu8_khz": 4_360_000,
        "cpu8_limit_khz": 1_090_000,
    }
    assert clocks.items() >= expected.items() and percent == 50

    # Where the GPU's limit is hidden, the CPU's is the only sign of throttling.
    of_cpu = {name: value for name, value in files.items() if name.startswith(cpu)}
    assert sample(rig, of_cpu, [{f"{cpu}scaling_max_freq": 1_090_000}, of_cpu])[1] == 25

    # CPU work is slowed by the CPU's limit alone, and work on both by either.
    assert sample(rig, files, steps, "on_cpu=1 spare_gpu=1")[1] == 25
    assert sample(rig, files, [capped], "on_cpu=1 spare_gpu=1")[1] == 100
    assert [sample(rig, files, each, "on_cpu=1")[1] for each in (steps, [capped])] == [25, 50]

    # A cap that began before the batch still counts, until the phone restarts.
    boot = rig.shell("cat /proc/sys/kernel/random/boot_id").strip()
    throttled = files | {f"{cpu}scaling_max_freq": 1_090_000}
    now = int(float(rig.shell("cat /proc/uptime").split()[0]))
    for its_boot, recall_s, percent in ((boot, 3600, 25), (boot, 0, 100), ("earlier", 3600, 100)):
        seen = {"./limit-policy8": f"{its_boot} 4360 {now}"}
        assert sample(rig, throttled | seen, [{}], f"on_cpu=1 spare_gpu=1 RECALL_S={recall_s}")[1] == percent


@pytest.mark.parametrize("setting", ["global low_power", "system POWER_SAVE_MODE_OPEN"])
def test_battery_saver_is_recorded(rig, faults, setting):
    rig.shell(f"settings put {setting} 1")
    try:
        assert rig.run().conditions["battery_saver"] is True
    finally:
        rig.shell(f"settings delete {setting}")
    assert rig.run(rig.batch(rig.launch("t2"))).conditions["battery_saver"] is False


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
