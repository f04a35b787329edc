"""The conditions of a whole run."""

from nxlab.jobs.kinds import conditions
from nxlab.report import wording
from nxlab.report.wording import SENSOR_NAMES


def test_a_run_has_the_least_favourable_of_its_launches_conditions():
    keys = ("screen_on", "battery_saver", "gpu_khz", "gpu_lowest_khz", "gpu_median_khz", "gpu_limit_khz")
    launches = [(True, False, 9, 3, 7, 9), (False, True, 7, 5, 5, 8), (True, None, 8, 6, 8, 9)]
    merged = conditions.overall([dict(zip(keys, values, strict=True)) for values in launches])
    assert tuple(merged.values()) == (False, True, 9, 3, 7, 8)


def test_the_gpus_sensor_stands_for_nx():
    shown = wording.main_conditions(
        {"thermal_status_after": 0, "npu_after_c": 30.0, "gpu_after_c": 61.0, "skin_after_c": 35.0}
    )
    assert "GPU 61 °C, skin 35 °C" in shown and next(iter(SENSOR_NAMES)) == "gpu"


def test_launches_that_had_fewer_cores_show():
    each = [{"threads": 4, "cores": "4,5,6,7"}, {"threads": 3, "cores": "4,5,6"}]
    assert conditions.overall(each)["threads"] == 3
    assert "4,5,6,7; 4,5,6" in conditions.notes_of_cores(each)[0] and not conditions.notes_of_cores(
        each[:1] * 2
    )
