"""Arm's by-hand profiling procedure, command for command, in the real adb client."""

import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from nxlab.fleet.virtual.adb_process import adb_binary
from support.virtual import PACKAGE
from support.workloads import DATA

pytestmark = pytest.mark.docker

APK = "apk_package/app/build/outputs/apk/debug/ai-ml-sdk-scenario-runner-0.11.0-debug.apk"
LAYER = "nx-demo/VkLayerNeuralStatistics-android-arm64-v8a/libVkLayerNeuralStatistics.so"
CAPTURE = "neural-statistics-capture-20260101-120000"
STAGE = f"""
adb devices -l
adb install -r {APK}
adb shell run-as "$PACKAGE" mkdir -p files/nx-demo
tar -cf nx-demo/workload.tar -C nx-demo baseline.vgf scenario.json input.npy
adb shell -T "run-as $PACKAGE tar -xf - -C files/nx-demo" < nx-demo/workload.tar
adb shell -T "run-as $PACKAGE sh -c 'cat > libVkLayerNeuralStatistics.so'" < {LAYER}
cat > nx-demo/vk_layer_settings.txt <<END
lgl_neural_statistics.capture_folder = /data/data/$PACKAGE/files/$CAPTURE_NAME
lgl_neural_statistics.statistics_mode = 1
lgl_neural_statistics.dispatch_filter = 0
END
adb push nx-demo/vk_layer_settings.txt "$SETTINGS_PATH"
adb shell chmod a+r "$SETTINGS_PATH"
adb shell setprop debug.vulkan.khronos_profiles.settings_path "$SETTINGS_PATH"
"""
ENABLE = """
adb shell settings put global enable_gpu_debug_layers 1
adb shell settings put global gpu_debug_app "$PACKAGE"
adb shell settings put global gpu_debug_layer_app "$PACKAGE"
adb shell settings put global gpu_debug_layers VK_LAYER_LGL_neural_statistics
"""
START = """
DEVICE_DIR="/data/data/$PACKAGE/files/nx-demo"
RUN_ARGS="--scenario,$DEVICE_DIR/scenario.json,--profiling-dump-path,$DEVICE_DIR/profiling.json,--repeat,1"
adb shell am force-stop "$PACKAGE"
adb shell am start-foreground-service -n "$PACKAGE/.Main" --esa args "$RUN_ARGS"
"""
WATCH = "exec adb logcat -s ScenarioService ScenarioRunner VkLayerNeuralStatistics vulkan AndroidRuntime"
FETCH = """
adb exec-out run-as "$PACKAGE" cat files/nx-demo/profiling.json > nx-demo/profiling.json
adb exec-out run-as "$PACKAGE" tar -C files -cf - "$CAPTURE_NAME" > nx-demo/neural-statistics-capture.tar
mkdir -p nx-demo/captures
tar -xf nx-demo/neural-statistics-capture.tar -C nx-demo/captures
"""


@pytest.fixture
def terminal(bench, tmp_path):
    """Starts a Bash script in a folder laid out for the procedure. The device runs unscripted, with no app."""
    bench.pool.control(bench.device.name, "script", "")
    bench.shell(f"pm uninstall {PACKAGE} && logcat -c")
    for source, target in zip(bench.pool.stand_ins(), (APK, LAYER), strict=True):
        (tmp_path / target).parent.mkdir(parents=True)
        shutil.copy(source, tmp_path / target)
    shutil.copy(DATA / "tiny/model.vgf", tmp_path / "nx-demo/baseline.vgf")
    shutil.copy(DATA / "tiny/input.npy", tmp_path / "nx-demo")
    scenario = (DATA / "tiny/scenario.json").read_text().replace("model.vgf", "baseline.vgf")
    (tmp_path / "nx-demo/scenario.json").write_text(scenario)
    environment = {
        "PATH": f"{os.path.dirname(adb_binary())}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "ANDROID_ADB_SERVER_PORT": str(bench.pool.adb_port()),
        "ANDROID_SERIAL": bench.serial,
        "PACKAGE": PACKAGE,
        "CAPTURE_NAME": CAPTURE,
        "SETTINGS_PATH": f"/data/local/tmp/{CAPTURE}-settings.txt",
    }
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    return lambda script: subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=environment, **streams)


def succeeds(process):
    process.communicate(timeout=120)
    return process.returncode == 0


def exit_line(terminal):
    with terminal(WATCH) as logcat:
        try:
            return next(line for line in logcat.stdout if "native exit code" in line)
        finally:
            logcat.send_signal(signal.SIGINT)


def test_it_gives_real_outputs_and_a_capture_that_mlia_accepts(terminal, bench, mlia, tmp_path):
    assert succeeds(terminal(STAGE + ENABLE + START))
    assert exit_line(terminal).endswith("native exit code=0\n")
    assert succeeds(terminal(FETCH))

    report = mlia.analyze(tmp_path / "nx-demo/captures" / CAPTURE, 0, [DATA / "tiny/model.vgf"], print)
    [result] = report.document["results"]
    assert (result["status"], result["mode"]) == ("ok", "measured")
    assert "synthetic" in result["warnings"][0]
    assert report.total_cycles > 0 and not report.notes

    output = f"/data/data/{PACKAGE}/files/nx-demo/output.npy"
    assert bench.adb("pull", output, tmp_path / "output.npy").returncode != 0
    (tmp_path / "output.npy").write_bytes(bench.adb("exec-out", "run-as", PACKAGE, "cat", output).stdout)
    assert np.array_equal(np.load(tmp_path / "output.npy"), np.load(DATA / "tiny/expected/output.npy"))


def test_without_the_settings_there_is_no_capture(terminal, bench):
    assert succeeds(terminal(STAGE + START))
    assert exit_line(terminal).endswith("native exit code=0\n")
    assert bench.as_app("ls files") == "nx-demo"
    assert not succeeds(terminal(FETCH))
