"""What a phone prints may be anything. The parsers read it right, or say that they do not know."""

import json
import shlex
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.rig import EMPTY, batch_of, error_of, launch_of, verdict
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android import readings, script
from nxlab_agent.android.faults import Seen, launch_error, problem_error
from nxlab_agent.android.records import parse_records
from nxlab_agent.android.report import read_report
from nxlab_agent.contract import Heat
from nxlab_agent.errors import LabError

LAUNCH = launch_of("t1", EMPTY, 3, 10)
LINE = st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"]), max_size=40)
CELSIUS = st.integers(-100, 1200).filter(bool).map(lambda tenths: tenths / 10)
FRAGMENTS = st.sampled_from(
    [
        *(
            "Thermal Status: ",
            "Current temperatures from HAL:\n",
            "\tTemperature{mValue=",
            "NaN",
            ", mType=1,",
        ),
        *(
            "  level: ",
            "  scale: ",
            "0",
            "9" * 5000,
            "-1.5",
            "\n",
            '{"devices": ',
            "[",
            "{}",
            "]}",
            " 1 2 3 4%",
        ),
    ]
)


def logged(pid, tag, text, level="I"):
    return f"03-14 09:26:53.589 {pid:5} {pid + 1:5} {level} {tag:8}: {text}\n"


def record(name, text):
    return b"%s %d\n%s\n" % (name.encode(), len(text.encode()), text.encode())


def judge(outcome, log):
    return launch_error("phone", batch_of(LAUNCH), LAUNCH, Seen(outcome, log))


STARTED = logged(500, "ScenarioService", "arg=/data/x/out/t1/outputs")
EXITED = logged(500, "ScenarioService", "native exit code=0")


@given(st.lists(FRAGMENTS | st.text(max_size=5)).map("".join))
def test_no_text_breaks_a_parser(text):
    readings.identity_of(readings.parse_properties(text), readings.parse_vkjson(text))
    for parse in (
        readings.parse_free_kib,
        readings.parse_clocks_khz,
        readings.has_screen_lock,
        readings.parse_log,
    ):
        parse(text)
    assert readings.parse_battery(text).percent in (None, *range(101))
    assert all(-50 < value < 200 for value in readings.parse_thermal(text).temperatures_c.values())


@given(st.integers(0, 6), st.lists(CELSIUS, min_size=1), CELSIUS)
def test_thermal_readings_are_the_hals_and_never_the_cached_ones(status, gpus, cached):
    def rows(values):
        return "".join(f"\tTemperature{{mValue={v}, mType=1, mName=GPU, mStatus=0}}\n" for v in values)

    text = (
        f"IsStatusOverride: false\nThermal Status: {status}\nCached temperatures:\n{rows([cached])}"
        f"HAL Ready: true\nCurrent temperatures from HAL:\n{rows([*gpus, 'NaN', '-3.4028235E38'])}"
        f"Current cooling devices from HAL:\n{rows([150.0])}"
    )
    assert readings.parse_thermal(text) == Heat(status, {"gpu": max(gpus)})
    assert readings.parse_thermal(text.replace("Override: false", "Override: true")).status == (
        status or None
    )


@pytest.mark.parametrize("value", ["0.0", "-0.0", "-40.0", "-127.0", "-273.0", "NaN"])
def test_a_sensor_that_is_switched_off_gives_no_temperature(value):
    row = "\tTemperature{{mValue={}, mType={}, mName=s, mStatus=0}}\n".format
    text = f"Current temperatures from HAL:\n{row(value, 9)}{row(61.5, 1)}"
    assert readings.parse_thermal(text).temperatures_c == {"gpu": 61.5}


@given(st.lists(st.sampled_from([119, 279, 461, 854, 979, 2400]), min_size=1))
def test_a_clocks_summary_is_that_of_its_samples(mhz):
    text = "".join(
        f"/sys/class/devfreq/1f.mali/cur_freq {n}000000 {count}\n" for n, count in Counter(mhz).items()
    )
    assert readings.parse_clocks_khz(text) == {
        "gpu_khz": 1000 * max(mhz),
        "gpu_lowest_khz": 1000 * min(mhz),
        "gpu_median_khz": 1000 * statistics.median_low(mhz),
    }


def thermal_dump(overall, cached, current, hal="AIDL 2"):
    row = "\tTemperature{{mValue=50.0, mType={}, mName=a sensor, mStatus={}}}\n".format
    return (
        f"Thermal Status: {overall}\nCached temperatures:\n{row(*cached)}HAL connection:\n"
        f"\tThermalHAL {hal} connected: yes\nCurrent temperatures from HAL:\n{row(*current)}"
    )


THERMAL_STATUSES = {
    thermal_dump(0, (1, 0), (9, 2)): 2,  # the NPU throttles while the skin is cool
    thermal_dump(4, (1, 0), (0, 1)): 4,
    thermal_dump(0, (1, 3), (1, 0)): 0,  # only a cached row is hot
    thermal_dump(0, (1, 0), (6, 3)): 0,  # the battery's voltage is no temperature
    thermal_dump(0, (1, 0), (1, 0), "1.0"): None,  # that HAL never reports throttling
}


def test_the_thermal_status_is_the_worst_of_the_skin_and_the_chips():
    assert {dump: readings.parse_thermal(dump).status for dump in THERMAL_STATUSES} == THERMAL_STATUSES


def test_the_script_reads_dumpsys_as_the_host_does_and_in_vendors_forms(rig):
    def read(dump, command):
        library = "max_chip_c=80 max_skin_c=45\n" + script.source("common", "clocks", "heat", "worker")
        return rig.shell(f"{library}dumpsys() {{ print -r -- {shlex.quote(dump)}; }}\n{command}")

    for dump, status in THERMAL_STATUSES.items():
        assert read(dump, "read_thermal; print $hot") == ("1" if status else ""), dump
    for name in ("mWakefulness", "getWakefulnessLocked()"):
        dump = f"Power Manager State:\n  {name}=Dozing\n  mWakefulnessChanging=false"
        assert read(dump, "read_screen; print $screen") == "Dozing"


@given(st.integers(0, 100), st.sampled_from([1, 10]), st.booleans(), CELSIUS)
def test_battery_readings(percent, unit, usb, celsius):
    text = (
        f"Current Battery Service state:\n  AC powered: false\n  USB powered: {str(usb).lower()}\n"
        f"  present: true\n  Capacity level: 3\n  level: {percent * unit}\n  scale: {100 * unit}\n"
        f"  temperature: {round(celsius * 10)}\n"
    )
    assert readings.parse_battery(text) == readings.Battery(percent, usb, celsius)
    assert readings.parse_battery(text.replace("present: true", "present: false")).percent is None
    assert (
        readings.parse_battery(text + "  (UPDATES STOPPED -- use 'reset' to restart)") == readings.Battery()
    )


def test_a_failed_gpu_probe_is_unknown_and_not_absent():
    plain = {"properties": {"deviceName": "Mali-G78"}, "extensions": [{"extensionName": "VK_ARM_tensors"}]}
    assert readings.parse_vkjson(json.dumps({"devices": [plain]})) == readings.Gpu("Mali-G78", False)
    for text in ('{"devices": [{}]}', "cmd: Failure calling service gpu: Failed transaction", ""):
        assert readings.parse_vkjson(text) == readings.Gpu(None, None)


def test_a_phone_is_known_by_its_own_properties():
    text = (
        "[ro.boot.qemu]: []\n[ro.hardware]: [tokay]\n[ro.product.model]: [Phone [9]]\n[ro.serialno]: [R5CT]"
    )
    identity = readings.identity_of(readings.parse_properties(text), readings.Gpu())
    assert (identity.hardware_id, identity.model, identity.emulated) == ("R5CT", "Phone [9]", False)


@pytest.mark.parametrize("serial", ["", "unknown", "0123456789ABCDEF", "EMULATOR35X1X4X0"])
def test_a_serial_that_phones_share_is_no_identity(serial):
    assert readings.identity_of({"ro.serialno": serial}, readings.Gpu()).hardware_id is None


@given(st.lists(st.tuples(st.integers(1, 4_000_000), st.sampled_from(["vulkan", "ScenarioService"]), LINE)))
def test_log_lines_read_back(entries):
    text = "--------- beginning of main\n" + "".join(logged(*entry) for entry in entries)
    assert [(line.pid, line.tag, line.text) for line in readings.parse_log(text)] == entries


@given(
    st.lists(
        st.sampled_from([EXITED.replace("500", "400"), logged(500, "ScenarioRunner", "native exit code=0")])
    )
)
def test_only_our_own_exit_line_passes_a_launch(others):
    noise = "".join(others)
    assert judge("ok", noise + STARTED + noise + EXITED) is None
    assert judge("ok", EXITED + STARTED + noise).code == "stale-exit"
    assert judge("ok", STARTED.replace("/t1/", "/t11/") + noise + EXITED).code == "stale-exit"


def test_each_outcome_has_its_own_code_and_message():
    outcomes = (
        "failed crash hang broken-runner refused too-hot throttled layer-on disturbed log-lost no-start"
    )
    errors = [judge(outcome, STARTED) for outcome in outcomes.split()]
    assert len({error.code for error in errors}) == len({error.message for error in errors}) == len(errors)


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ("install Failure [INSTALL_FAILED_USER_RESTRICTED: Install canceled by user]", "install-blocked"),
        ("install Failure [INSTALL_FAILED_VERSION_DOWNGRADE: Downgrade detected]", "newer-runner"),
        ("install java.io.IOException: Requested internal only, but not enough space", "disk-full"),
        ("settings java.lang.SecurityException: Permission denial: {writing}", "settings-blocked"),
        ("app run-as: couldn't stat /data/user/0/app: No such file or directory", "locked"),
    ],
)
def test_androids_refusals_are_told_apart(problem, expected):
    assert verdict(problem_error("phone", APP, problem)) == ("device", expected)


@given(st.dictionaries(st.from_regex(r"[a-z0-9/-]{1,20}", fullmatch=True), st.text(), min_size=1), st.data())
def test_records_read_back_and_a_cut_one_is_refused(records, data):
    parts = [record(*each) for each in records.items()]
    assert parse_records(b"".join(parts)) == records
    lost = data.draw(st.integers(1, len(parts[-1]) - 1))
    assert error_of(parse_records, b"".join(parts)[:-lost]).code == "cut-transfer"


@given(st.lists(st.sampled_from(["ok", "hang", "throttled", None]), min_size=3, max_size=3))
def test_a_report_passes_only_if_every_launch_did(tmp_path_factory, outcomes):
    launches = tuple(launch_of(f"t{n}", EMPTY, 3, 10) for n in range(3))
    report = {}
    for launch, outcome in zip(launches, outcomes, strict=True):
        if outcome:
            report[f"{launch.name}/outcome"] = outcome
            report[f"{launch.name}/log"] = STARTED.replace("t1", launch.name) + EXITED
    batch = batch_of(*launches)
    first_bad = next((index for index, outcome in enumerate(outcomes) if outcome != "ok"), None)
    try:
        results = read_report(report, {}, batch, tmp_path_factory.mktemp("report"), "phone", APP).launches
    except LabError:
        assert outcomes[first_bad] is None
    else:
        expected = [None] * 3 if first_bad is None else [None] * first_bad + [outcomes[first_bad]]
        assert [each.error and each.error.code for each in results] == expected
