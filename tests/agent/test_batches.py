"""What a batch delivers, and what it costs."""

import json
import os
import shutil
import tracemalloc
from dataclasses import replace

import pytest

from agent.rig import WARM, error_of, payload_of, verdict
from nxlab.runtimes.scenario.profile import PERF_COUNTERS, PROFILING
from nxlab.runtimes.scenario.runtime import SCENARIO_RUNNER
from nxlab_agent.contract import (
    CAPTURE,
    DEVICE_LOG,
    EVIDENCE,
    OUTPUTS,
    File,
    Runner,
)
from support.virtual import PACKAGE, write_apk, write_layer

CACHE = "files/nxlab/cache"


def with_ballast(rig, name, size):
    path = rig.folder.parent / name
    path.write_bytes(os.urandom(size))
    return payload_of(rig.example, **{name: path})


def test_a_batch_brings_timings_outputs_and_a_capture(rig, owner):
    timed = [rig.launch(f"t{n}", keep_outputs=n > 1) for n in (1, 2, 3)]
    result = rig.run(rig.batch(timed[0], rig.launch("c1", capture=WARM), *timed[1:]))

    assert [(each.name, each.error) for each in result.launches] == [
        (n, None) for n in ("t1", "c1", "t2", "t3")
    ]
    assert [line for line in rig.lines if line.startswith("launch")] == [
        f"launch {n} of 4" for n in (1, 2, 3, 4)
    ]
    common = {PROFILING, PERF_COUNTERS, DEVICE_LOG}
    delivered = {folder.name: set(os.listdir(folder)) for folder in rig.folder.iterdir()}
    # t3's outputs equal t2's, so only their hashes come.
    assert delivered.pop(EVIDENCE) == {"exit-reason.txt", "logcat.txt", "report.txt"}
    assert delivered == {"t1": common, "c1": common | {CAPTURE}, "t2": common | {OUTPUTS}, "t3": common}
    hashes = {name: File.of(rig.folder / "t2" / OUTPUTS / name).sha256 for name in rig.payload.outputs}
    assert hashes and all(each.output_hashes == hashes for each in result.launches)
    rows = json.loads((rig.folder / "t1" / PROFILING).read_text())["Timestamps"]
    assert {row["Iteration"] for row in rows} == {1, 2, 3}
    capture = json.loads((rig.folder / "c1" / CAPTURE / "capture.json").read_text())
    assert (capture["status"], capture["capture"]["dispatch_filter"]) == ("complete", "1-2")
    assert result.firmware == rig.shell("getprop ro.build.fingerprint")
    assert result.conditions["screen_on"] is True
    rig.assert_state(owner)


def test_conditions_are_held_and_recorded(rig, faults):
    rig.shell("input keyevent KEYCODE_SLEEP")
    result = rig.run()
    seen = faults.launches()[-1]
    assert seen["awake"] and seen["fixed_performance"]
    assert (
        result.conditions.items()
        >= {"fixed_performance": True, "charging": True, "battery_percent": 90}.items()
    )
    expected = {"cpuset": "/foreground", "thermal_status_after": 0, "gpu_before_c": 34.0}
    assert result.launches[0].conditions.items() >= expected.items()


def test_a_screen_that_times_out_while_its_hold_is_being_set_is_woken(rig, faults):
    rig.shell("input keyevent KEYCODE_WAKEUP")
    faults.fault("drowsy")
    result = rig.run()
    assert faults.launches()[-1]["awake"] and result.conditions["screen_on"] is True


def test_each_launch_has_the_screen_that_it_ran_with(rig, faults):
    faults.pool.control(faults.device.name, "script", '{"wall_s": 2}')
    try:
        batch = rig.batch(rig.launch("t1"), rig.launch("t2"))
        future, _ = rig.start(batch, until=lambda: faults.launches()[-1]["outcome"] == "running")
        rig.shell("input keyevent KEYCODE_SLEEP")
    finally:
        faults.pool.control(faults.device.name, "script", "{}")
    result = future.result()
    assert [one.conditions["screen_on"] for one in result.launches] == [False, True]
    assert faults.launches()[-1]["awake"] and result.conditions["screen_on"] is False


def test_a_phone_on_battery_is_kept_awake_too(rig, owner):
    rig.shell("dumpsys battery unplug")
    try:
        future, cancel = rig.start(rig.batch(rig.endless()))
        assert int(rig.shell("settings get system screen_off_timeout")) > 3_600_000
        cancel.set()
        assert error_of(future.result).code == "cancelled"
    finally:
        rig.shell("dumpsys battery reset")
    rig.assert_state(owner)


def test_a_probe_is_one_call_and_changes_nothing(rig, owner):
    before = rig.server.counters.calls
    probe = rig.driver.probe()
    assert rig.server.counters.calls == before + 1
    assert rig.driver.probe().identity == probe.identity
    assert probe.identity.model == rig.shell("getprop ro.product.model")
    assert probe.identity.emulated or not rig.virtual
    health = probe.health
    assert health.booted and health.unlocked and health.runner_installed and health.nx and health.free_kib
    assert (health.dirty, health.lock_epoch) == (False, None)
    rig.assert_state(owner)


@pytest.mark.parametrize("count", [1, 10])
def test_a_warm_batch_is_two_calls_whatever_its_length(rig, count):
    batch = rig.batch(
        *(rig.launch(f"t{n}", keep_outputs=True) for n in range(count)), rig.launch("c", capture=WARM)
    )
    before = rig.server.counters.calls
    result = rig.run(batch)
    assert rig.server.counters.calls - before == 2
    assert [each.error for each in result.launches] == [None] * (count + 1)
    assert [path.parent.name for path in rig.folder.glob(f"*/{OUTPUTS}")] == ["t0"]


def test_a_large_workload_is_streamed_and_then_not_sent_again(rig):
    launch, sent = rig.launch(payload=with_ballast(rig, "weights", 50_000_000)), []
    tracemalloc.start()
    for cap_kib in (100_000, 10_000):
        before = rig.server.counters.bytes_sent
        assert rig.run(rig.batch(launch, cache_cap_kib=cap_kib)).launches[0].error is None
        sent.append(rig.server.counters.bytes_sent - before)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sent[0] > 50_000_000 > 100 * sent[1]
    assert peak < 10_000_000
    assert int(rig.as_app(f"du -sk {CACHE}").split()[0]) <= 10_000


def test_the_cache_drops_the_oldest_and_mends_what_is_damaged(rig):
    old, middle, new = (with_ballast(rig, name, 2_000_000) for name in ("old", "middle", "new"))
    cap_kib = 5000 + sum(file.size for file in rig.payload.files.values()) // 1024
    for payload in (old, old, middle, new):
        rig.run(rig.batch(rig.launch(payload=payload), cache_cap_kib=cap_kib))
    cached, name = rig.as_app(f"ls {CACHE}").split(), new.files["new"].sha256
    assert name in cached and middle.files["middle"].sha256 in cached
    assert old.files["old"].sha256 not in cached

    rig.as_app(f"echo damage >> {CACHE}/{name}")
    assert rig.run(rig.batch(rig.launch(payload=new))).launches[0].error is None
    assert rig.as_app(f"sha256sum {CACHE}/{name}").startswith(name)


@pytest.mark.parametrize("padding", [0, 200], ids=["in the command", "too long for the command"])
def test_file_names_stay_text(rig, owner, tmp_path, padding):
    folder = shutil.copytree(rig.example, tmp_path / "workload")
    scenario = json.loads((folder / "scenario.json").read_text())
    for fields in (fields for resource in scenario["resources"] for fields in resource.values()):
        for key in {"src", "dst"} & fields.keys():
            name = f'-r é/it\'s "a", $(touch x) `b` *;{"long" * 25} {os.path.basename(fields[key])}'
            if key == "src":
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copy(folder / fields[key], folder / name)
            fields[key] = name
    (folder / "scenario.json").write_text(json.dumps(scenario))
    unused = {f"{number}{'é' * 100}": folder / "scenario.json" for number in range(padding)}
    payload = payload_of(folder, **unused)

    result = rig.run(rig.batch(rig.launch(payload=payload, keep_outputs=True))).launches[0]
    assert result.error is None
    assert result.output_hashes == {
        n: File.of(rig.folder / "t1" / OUTPUTS / n).sha256 for n in payload.outputs
    }
    rig.assert_state(owner)


@pytest.mark.parametrize("name", ["../up.npy", "/data/x.npy", "two\nlines.npy", "."])
def test_unsafe_names_never_reach_the_phone(rig, name):
    before = rig.server.counters.calls
    error = error_of(rig.run, rig.batch(rig.launch(payload=replace(rig.payload, outputs=(name,)))))
    assert (error.kind, rig.server.counters.calls) == ("input", before)


def test_a_file_that_changed_under_us_is_the_labs_fault(rig, owner):
    payload = with_ballast(rig, "weights", 1000)
    payload.files["weights"].path.write_bytes(bytes(1000))
    assert verdict(error_of(rig.run, rig.batch(rig.launch(payload=payload)))) == ("lab", "lab-storage")
    rig.assert_state(owner)


def test_the_runner_is_sent_only_when_its_hashes_differ(rig, faults, tmp_path):
    apk, layer = write_apk(tmp_path / "b.apk", variant="b"), write_layer(tmp_path / "b.so", variant="b")
    other, installs = Runner(SCENARIO_RUNNER, File.of(apk), File.of(layer)), faults.installs()
    for runner in (other, other, Runner(SCENARIO_RUNNER)):
        result = rig.run(rig.batch(runner=runner))
        assert (result.apk_sha256, result.layer_sha256) == (other.apk.sha256, other.layer.sha256)
    assert faults.installs() == installs + 1
    assert sum(line.startswith("sending") for line in rig.lines) == 1
    assert rig.run().apk_sha256 == rig.runner.apk.sha256


def test_a_phone_without_the_runner_or_the_layer_says_how_to_add_them(rig, faults, owner):
    rig.shell(f"pm uninstall {PACKAGE}")
    assert rig.driver.probe().health.runner_installed is False
    capture = rig.launch(capture=WARM)
    no_app = error_of(rig.run, rig.batch(runner=Runner(SCENARIO_RUNNER)))
    no_layer = error_of(rig.run, rig.batch(capture, runner=Runner(SCENARIO_RUNNER, rig.runner.apk)))
    assert [verdict(no_app), verdict(no_layer)] == [("lab", "no-runner"), ("lab", "no-layer")]
    assert "nxlab runner add" in no_app.message and "--no-capture" in no_layer.message
    assert rig.run(rig.batch(capture)).launches[0].error is None
    rig.assert_state(owner)


def test_files_with_equal_content_are_each_in_their_place(rig, owner):
    name = next(name for name in rig.payload.files if name != "scenario.json")
    copies = {f"copy {number}/{name}": rig.payload.files[name] for number in range(20)}
    # The copies come first, so the file that the runner needs is not the first with its content.
    payload = replace(rig.payload, files=copies | rig.payload.files)
    result = rig.run(rig.batch(rig.launch("t1", payload), rig.launch("t2")))
    assert [each.error for each in result.launches] == [None, None]
    assert result.launches[0].output_hashes == result.launches[1].output_hashes
    rig.assert_state(owner)
