"""No fault passes as a result, and each says whose it is."""

import os
from dataclasses import replace

import pytest

from agent.rig import (
    LAYER_ON,
    PATIENT,
    WARM,
    Relay,
    error_of,
    payload_of,
    verdict,
)
from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.contract import CAPTURE, DEVICE_LOG, EVIDENCE, File, Runner
from nxlab_agent.transport.adb import AdbServer
from support.virtual import PACKAGE, wait_until, write_apk


def test_a_failing_workload_ends_the_batch_with_the_runners_message(rig, owner, tmp_path):
    (tmp_path / "bad.json").write_text("{é")
    bad = payload_of(rig.example, **{"scenario.json": tmp_path / "bad.json"})
    result = rig.run(rig.batch(rig.launch("t1"), rig.launch("c1", bad, capture=WARM), rig.launch("t2")))
    passed, failed = result.launches
    assert passed.error is None and verdict(failed.error) == ("workload", "runner-failed")
    assert "parse_error" in failed.error.message
    rig.assert_state(owner)


@pytest.mark.parametrize(("fault", "said"), [("crash", "SIGSEGV"), ("hang", "stopped after 5 s")])
def test_a_stale_exit_line_hides_neither_a_crash_nor_a_hang(rig, faults, owner, fault, said):
    assert rig.run().launches[0].error is None
    assert "native exit code=0" in rig.shell("logcat -d -s ScenarioService")

    def leave_another(line):
        """The old line is in the ring; this one is in the batch's own stream, ahead of the launch."""
        if line.startswith("cooling"):
            rig.shell("log -t ScenarioService native exit code=0; cmd thermalservice reset")

    faults.fault(fault)
    rig.shell("cmd thermalservice override-status 1")  # holds the launch back until the line is there
    launch = rig.launch(timeout_s=5 if fault == "hang" else 300)
    error = rig.run(rig.batch(launch), progress=leave_another).launches[0].error
    assert verdict(error) == ("workload", fault) and said in error.message
    assert "native exit code=0" in (rig.folder / "t1" / DEVICE_LOG).read_text()
    rig.assert_state(owner)


def test_an_exit_line_from_another_process_does_not_end_a_launch(rig):
    future, _ = rig.start(rig.batch(rig.endless(timeout_s=2)))
    rig.shell("log -t ScenarioService native exit code=0")
    assert future.result().launches[0].error.code == "hang"


def test_a_second_start_by_hand_voids_the_launch(rig, owner):
    future, _ = rig.start(rig.batch(rig.endless()))
    rig.shell(f"am start-foreground-service -n {PACKAGE}/.Main --esa args --scenario,/none.json")
    assert verdict(future.result().launches[0].error) == ("device", "disturbed")
    rig.assert_state(owner)


def test_a_layer_that_will_not_switch_off_stops_the_batch(rig, faults):
    faults.fault("stuck-layer")
    assert verdict(error_of(rig.run)) == ("device", "layer-on")


def test_a_layer_switched_on_behind_our_back_is_seen_in_the_log(rig):
    def meddle(line):
        if line.startswith("cooling"):
            rig.shell(f"{LAYER_ON}; cmd thermalservice reset")

    rig.shell("cmd thermalservice override-status 1")  # holds the launch back until we have meddled
    assert verdict(rig.run(progress=meddle).launches[0].error) == ("device", "layer-on")


def test_a_property_that_overrides_the_layers_settings_stops_captures_but_not_timings(rig, faults, owner):
    """Only a reboot removes the property, so a real phone is spared this."""
    name = "debug.vulkan.lgl_neural_statistics.capture_folder"
    try:
        for value in ("/data/local/tmp/elsewhere", ""):
            rig.shell(f"setprop {name} '{value}'")
            error = error_of(rig.run, rig.batch(rig.launch(capture=WARM)))
            assert (error.code, error.needs_person) == ("layer-overridden", True) and name in error.message
        assert rig.run().launches[0].error is None
        rig.assert_state(owner)
    finally:
        faults.fault("reboot")
    assert rig.run(rig.batch(rig.launch(capture=WARM))).launches[0].error is None


def test_an_absent_capture_is_simply_absent(rig, faults):
    faults.fault("no-layer")
    assert rig.run(rig.batch(rig.launch(capture=WARM))).launches[0].error is None
    assert not (rig.folder / "t1" / CAPTURE).exists()


def test_a_throttled_launch_is_redone_after_cooling(rig, faults):
    before = len(faults.launches())
    faults.fault("hot-after=2")
    result = rig.run(rig.batch(rig.launch("t1"), rig.launch("c1", capture=WARM), rig.launch("t2")))
    assert [(each.error, each.redos) for each in result.launches] == [(None, 0), (None, 1), (None, 0)]
    assert {each.conditions["thermal_status_after"] for each in result.launches} == {0}
    assert "cooling before launch 2 of 3" in rig.lines
    assert len(faults.launches()) == before + 4


def test_redos_have_a_cap(rig, faults):
    faults.fault("hot-after=1")
    assert verdict(rig.run(rig.batch(max_redos=0)).launches[0].error) == ("device", "throttled")


def test_cooling_has_a_deadline(rig, owner):
    rig.shell("cmd thermalservice override-status 2")
    try:
        error = rig.run(rig.batch(cooling_deadline_s=1)).launches[0].error
    finally:
        rig.shell("cmd thermalservice reset")
    assert verdict(error) == ("device", "too-hot") and "status 2" in error.message
    rig.assert_state(owner)


def test_a_throttled_gpu_counts_although_the_overall_status_is_0(rig, faults):
    faults.fault("hot-gpu")
    assert "Thermal Status: 0" in rig.shell("dumpsys thermalservice")
    error = rig.run(rig.batch(cooling_deadline_s=1)).launches[0].error
    assert verdict(error) == ("device", "too-hot") and "status 3" in error.message
    assert rig.driver.probe().health.thermal_status == 3


def test_a_phone_without_fixed_performance_mode_runs_and_is_restored(rig, faults, owner):
    faults.fault("no-fixed-performance")
    result = rig.run(rig.batch(rig.launch(capture=WARM)))
    assert result.launches[0].error is None and result.conditions["fixed_performance"] is False
    rig.assert_state(owner)
    rig.driver.restore(rig.driver.snapshot())


def test_one_refused_value_does_not_keep_the_others_from_being_restored(rig):
    saved = {"property/debug.vulkan.layers": "x" * 92, "global/gpu_debug_app": "org.example"}
    assert verdict(error_of(rig.driver.restore, saved)) == ("device", "settings")
    assert rig.shell("settings get global gpu_debug_app") == "org.example"


def test_a_phone_with_no_sensor_is_unknown_and_waits_for_nothing(rig, faults):
    faults.fault("no-sensor", "hot")
    launch = rig.run().launches[0]
    assert (launch.error, launch.redos, rig.lines) == (None, 0, ["launch 1 of 1"])
    assert {launch.conditions[name] for name in ("thermal_status_before", "gpu_after_c")} == {None}
    assert rig.driver.probe().health.thermal_status is None


@pytest.mark.parametrize(("fault", "code"), [("disk-full", "disk-full"), ("push-fails", "storage")])
def test_a_phone_that_cannot_store_is_left_unchanged(rig, faults, owner, fault, code):
    faults.fault(fault)
    assert verdict(error_of(rig.run)) == ("device", code)
    rig.assert_state(owner)


def test_a_disk_that_fills_during_a_batch_is_not_blamed_on_the_workload(rig, faults, owner):
    launches = [rig.launch(f"t{n}", capture=WARM if n % 2 else None) for n in range(200)]
    future, _ = rig.start(rig.batch(*launches))
    faults.fault("disk-full")
    error = future.exception() or future.result().launches[-1].error
    assert verdict(error) == ("device", "disk-full")
    rig.assert_state(owner)


def test_a_cut_transfer_is_fetched_again_and_a_lasting_one_leaves_no_half_file(rig, faults, owner):
    before = len(faults.launches())
    faults.fault("cut-transfer")
    assert verdict(error_of(rig.run)) == ("device", "cut-transfer")
    assert os.listdir(rig.folder) == [EVIDENCE]
    faults.fault("clear", "cut-transfer=1")
    assert rig.run().launches[0].error is None
    assert len(faults.launches()) == before + 2
    rig.assert_state(owner)


def test_a_spoiled_byte_is_caught_by_the_checksum(rig):
    launch = rig.launch(iterations=1000)  # for a profile that fills most of the stream
    with Relay(rig.port) as relay:
        relay.flip_at = 150_001
        driver = AndroidDriver(AdbServer.local("relay", relay.port), rig.serial, APP, PATIENT)
        assert rig.run(rig.batch(launch), driver).launches[0].error is None
    assert rig.lines == ["launch 1 of 1", "connection lost; resuming"]


def test_a_frozen_phone_is_the_devices_fault(rig, faults):
    hasty = AndroidDriver(rig.server, rig.serial, APP, replace(PATIENT, probe_s=1, silence_s=1))
    faults.fault("freeze")
    assert (
        verdict(error_of(hasty.probe))
        == verdict(error_of(rig.run, driver=hasty))
        == ("device", "device-lost")
    )
    faults.fault("clear")
    wait_until(lambda: rig.driver.probe().health.lock_epoch is None)


@pytest.mark.parametrize(
    ("fault", "apk", "code"),
    [
        ("install-blocked", {"variant": "b"}, "install-blocked"),
        ("clear", {"signer": "another"}, "other-signing-key"),
        ("clear", {"debuggable": False}, "not-debuggable"),
    ],
)
def test_a_runner_that_needs_a_person(rig, faults, owner, tmp_path, fault, apk, code):
    faults.fault(fault)
    error = error_of(
        rig.run, rig.batch(runner=Runner(SCENARIO_RUNNER, File.of(write_apk(tmp_path / "b.apk", **apk))))
    )
    assert (error.code, error.needs_person) == (code, True)
    faults.fault("clear")
    assert rig.run().launches[0].error is None
    rig.assert_state(owner)


def test_another_signing_key_is_replaced_only_where_allowed(rig, faults, tmp_path):
    other = replace(rig.runner, apk=File.of(write_apk(tmp_path / "b.apk", signer="another")))
    for runner in (other, rig.runner):
        assert rig.run(rig.batch(runner=runner, allow_uninstall=True)).apk_sha256 == runner.apk.sha256


def test_an_install_with_warnings_counts(rig, faults, tmp_path):
    faults.fault("install-warns")
    other = replace(rig.runner, apk=File.of(write_apk(tmp_path / "b.apk", variant="b")))
    for runner in (other, rig.runner):
        assert rig.run(rig.batch(runner=runner)).apk_sha256 == runner.apk.sha256


def test_a_bad_apk_is_not_the_phones_fault(rig, owner, tmp_path):
    (tmp_path / "bad.apk").write_bytes(os.urandom(2_000_000))
    error = error_of(rig.run, rig.batch(runner=Runner(SCENARIO_RUNNER, File.of(tmp_path / "bad.apk"))))
    assert verdict(error) == ("lab", "broken-runner")
    rig.assert_state(owner)
