import re
import subprocess

import numpy as np
import pytest
from PIL import Image

from nxlab.home import bundled
from nxlab_agent.errors import LabError
from nxlab_agent.transport.adb import AdbServer
from support.virtual import PACKAGE, wait_until
from support.workloads import prepared

pytestmark = pytest.mark.docker


def thermal_status(bench):
    return int(re.search(r"Thermal Status: (\d)", bench.shell("dumpsys thermalservice"))[1])


def install(bench):
    done = bench.adb("install", "-r", bench.pool.stand_ins()[0])
    return (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("kind", ["unplug", "adbd-restart"])
def test_losing_adbd_kills_all_that_it_started_but_not_the_app(bench, kind):
    bench.fault("hang")
    bench.start()
    bench.shell(
        f"setsid sleep 600 >/dev/null 2>&1 & run-as {PACKAGE} setsid sleep 601 >/dev/null 2>&1 & sleep 0.2"
    )
    wait_until(lambda: sum("sleep 60" in command for command in bench.snapshot()["processes"]) == 2)
    bench.fault(kind)
    assert bench.snapshot()["processes"] == [PACKAGE]
    assert (bench.adb("shell", "echo up").stdout == b"up\n") == (kind == "adbd-restart")
    bench.fault("clear")
    assert int(bench.shell(f"pidof {PACKAGE}")) == bench.launches()[-1]["pid"]


def test_a_frozen_device_is_listed_and_silent(bench):
    bench.fault("freeze")
    assert bench.adb("get-state").stdout == b"device\n"
    with pytest.raises(subprocess.TimeoutExpired):
        bench.adb("shell", "true", timeout_s=1)
    bench.fault("clear")
    assert bench.shell("echo thawed") == "thawed"


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_reboot_keeps_settings_and_files_and_loses_the_rest(bench, by_hand):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    bench.layer_on()
    bench.fault("hang")
    bench.start()
    wait_until(lambda: "calling" in bench.shell("logcat -d") and bench.as_app("ls files/out"))
    before_id = bench.shell(f"cmd power set-fixed-performance-mode-enabled true; {boot_id}")
    before = bench.snapshot()
    if by_hand:
        bench.adb("shell", "reboot")
        wait_until(lambda: bench.adb("shell", "getprop sys.boot_completed").stdout == b"1\n")
    else:
        bench.fault("reboot")
    after = bench.snapshot()
    assert bench.shell(boot_id) != before_id
    assert (after["settings"], after["files"].keys()) == (before["settings"], before["files"].keys())
    assert before["fixed_performance"] and not after["fixed_performance"]
    assert not [key for key in after["properties"] if key.startswith("debug.")]
    assert after["processes"] == [] and bench.shell("logcat -d") == ""
    assert bench.launches()[-1]["outcome"] == "reboot"


def test_heat_shows_and_slows(bench):
    assert thermal_status(bench) == 0
    bench.fault("hot")
    assert thermal_status(bench) == 3 and bench.run().times_ms[1] == 16
    bench.fault("clear", "no-sensor")
    assert "HAL Ready: false" in (text := bench.shell("dumpsys thermalservice")) and "mValue" not in text


def test_hot_after_throttles_one_launch_and_cools_by_itself(bench):
    bench.fault("hot-after=2")
    assert (bench.run().times_ms[1], thermal_status(bench)) == (10, 0)
    assert (bench.run().times_ms[1], thermal_status(bench)) == (16, 3)
    wait_until(lambda: thermal_status(bench) == 0)
    assert bench.run().times_ms[1] == 10


def test_faults_add_up_until_cleared(bench):
    report = "dumpsys battery | grep level; getprop ro.build.fingerprint; dumpsys lock_settings | grep Type"
    before = bench.shell(report)
    bench.fault("low-battery", "firmware=B2.1", "slow=1.25", "screen-lock")
    assert re.fullmatch(r"\s*level: 8\n.*/B2\.1/scripted:.*\n\s*CredentialType: PIN", bench.shell(report))
    assert bench.run().times_ms[1] == 12.5
    bench.fault("clear")
    assert bench.shell(report) == before and bench.run().times_ms[1] == 10


def test_slow_stretches_the_real_runners_times_too(bench):
    bench.pool.control(bench.device.name, "script", "")
    bench.fault("slow=7")
    rows = bench.run(repeat=8).json("profiling.json")["Timestamps"]
    assert [row["Cycle count for command"] % 7 for row in rows] == [0] * 8


@pytest.mark.parametrize(
    ("kind", "reason", "free"), [("disk-full", "No space left", False), ("push-fails", "Input/output", True)]
)
def test_nothing_can_be_stored(bench, kind, reason, free):
    bench.fault(kind)
    assert reason in bench.adb("shell", f"run-as {PACKAGE} touch files/new").stderr.decode()
    assert bench.adb("push", __file__, "/data/local/tmp/new").returncode != 0
    assert "Success" not in install(bench)
    assert (int(bench.shell("df -k /data/local/tmp").splitlines()[1].split()[3]) > 0) == free
    bench.fault("clear")
    assert bench.adb("push", __file__, "/data/local/tmp/new").returncode == 0


def test_locked_storage_hides_the_apps_files_and_gives_them_back(bench):
    files = bench.snapshot()["files"]
    bench.fault("locked")
    assert bench.shell("getprop sys.boot_completed; getprop sys.user.0.ce_available") == "1"
    assert bench.adb("shell", f"run-as {PACKAGE} true").stderr.startswith(b"run-as: couldn't stat")
    bench.fault("clear")
    assert bench.snapshot()["files"] == files


def test_install_blocked(bench):
    bench.fault("install-blocked")
    assert "Failure [INSTALL_FAILED_USER_RESTRICTED" in install(bench)


def test_cut_transfer_drops_the_link_as_often_as_asked(bench):
    adb = AdbServer.local("virtual", bench.pool.adb_port())
    bench.fault("cut-transfer=2")
    for _ in range(2):
        with pytest.raises(LabError, match="Device lost"):
            adb.run(bench.serial, f"run-as {PACKAGE} tar -cf - files", timeout_s=60)
        wait_until(lambda: bench.adb("shell", "echo up").stdout == b"up\n")
    assert adb.run(bench.serial, f"run-as {PACKAGE} tar -cf - files", timeout_s=60).exit_code == 0


def test_a_crash_logs_no_exit_line_and_leaves_the_capture_incomplete(bench):
    bench.layer_on()
    bench.fault("crash")
    run = bench.run()
    assert "Fatal signal 11 (SIGSEGV)" in bench.shell("logcat -d -b crash") and "exit code" not in run.log
    assert run.json("capture/capture.json")["status"] == "incomplete"
    assert bench.adb("shell", f"pidof {PACKAGE}").returncode == 1
    assert bench.launches()[-1]["outcome"] == "died"


def test_a_hang_lasts_until_force_stop_and_a_second_start_overlaps_it(bench):
    bench.fault("hang")
    bench.start()
    bench.fault("clear")
    assert bench.run(fresh=False).passed
    bench.shell(f"am force-stop {PACKAGE}")
    hung, second = bench.launches()[-2:]
    assert (hung["outcome"], second["outcome"]) == ("force-stop", "passed")
    assert hung["pid"] == second["pid"] and hung["overlapped"] and second["overlapped"]
    assert bench.run().passed and not bench.launches()[-1]["overlapped"]


def test_wrong_outputs_pass_the_run_and_stay_readable(bench, tmp_path):
    sharpen = bundled("examples") / "sharpen"
    bench.stage(prepared(sharpen, tmp_path / "sharpen").files)
    bench.fault("wrong-output")
    run = bench.run()
    assert run.passed
    assert (np.load(run.folder / "detail.npy") != np.load(sharpen / "expected/detail.npy")).all()
    with (
        Image.open(run.folder / "sharpened.png") as wrong,
        Image.open(sharpen / "expected/sharpened.png") as right,
    ):
        assert wrong.size == right.size and wrong.tobytes() != right.tobytes()


@pytest.mark.parametrize(
    ("kind", "summary", "counted"),
    [
        ("clear", ("complete", 1), True),
        ("no-layer", None, False),
        ("empty-capture", ("complete", 0), False),
        ("zero-capture", ("complete", 1), False),
        ("incomplete-capture", ("incomplete", 0), True),  # the summary that the layer writes at its start
    ],
)
def test_capture_faults_pass_the_run(bench, kind, summary, counted):
    bench.layer_on()
    bench.fault(kind)
    run = bench.run()
    document = run.json("capture/capture.json") if (run.folder / "capture").exists() else None
    assert run.passed
    assert (document and (document["status"], len(document["pipelines"]))) == summary
    assert any(any(path.read_bytes()) for path in run.folder.rglob("statistics_mode1.bin")) == counted


def test_a_stuck_layer_ignores_the_switch(bench):
    bench.fault("stuck-layer")
    key = "global enable_gpu_debug_layers"
    assert bench.shell(f"settings put {key} 0; settings get {key}") == "1"
    assert bench.run().times_ms[1] == 15 and bench.launches()[-1]["layer"]
