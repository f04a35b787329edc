"""However a batch ends, the phone is as its owner had it. Labs and workers that share it take turns."""

import pickle
import subprocess
import sys
import threading
import uuid
from dataclasses import replace

import pytest

from agent.rig import LAYER_ON, PATIENT, WARM, Relay, error_of, verdict
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.android.script import ROOT
from nxlab_agent.contract import DEVICE_LOG, Fence
from nxlab_agent.transport.adb import AdbServer
from support.virtual import PACKAGE, wait_until

CALLER = """
import os, pickle, signal, sys, threading
from nxlab_agent.transport.adb import AdbServer
from nxlab_agent.android.driver import AndroidDriver

port, serial, app, deadlines, batch, folder = pickle.load(sys.stdin.buffer)
def progress(line):
    if line.startswith("launch"):
        os.kill(os.getpid(), signal.SIGKILL)
AndroidDriver(AdbServer.local("bench", port), serial, app, deadlines).run(batch, folder, threading.Event(), progress)
"""


def kill_caller_during(rig, batch):
    order = pickle.dumps((rig.port, rig.serial, APP, PATIENT, batch, rig.folder))
    assert subprocess.run([sys.executable, "-c", CALLER], input=order, timeout=300).returncode == -9


def wait_until_idle(rig):
    wait_until(lambda: rig.driver.probe().health.lock_epoch is None)


def starts(rig):
    """How often the runner has started with a folder of this lab's."""
    return rig.shell(f"logcat -d -s ScenarioService | grep {rig.epoch} || true").count("/scenario.json")


def another_lab():
    return Fence(uuid.uuid4().hex, 1)


def test_after_a_timeout(rig, owner):
    result = rig.run(rig.batch(rig.endless(timeout_s=1, capture=WARM), rig.launch()))
    assert [verdict(each.error) for each in result.launches] == [("workload", "hang")]
    rig.assert_state(owner)


def test_after_a_cancel(rig, owner):
    future, cancel = rig.start(rig.batch(rig.endless(capture=WARM)))
    assert rig.shell("settings get global gpu_debug_app") == PACKAGE
    cancel.set()
    assert error_of(future.result).code == "cancelled"
    rig.assert_state(owner)


@pytest.mark.parametrize("fault", ["adbd-restart", "reboot"])
def test_after_the_script_was_killed(rig, faults, owner, fault):
    future, _ = rig.start(rig.batch(rig.endless(capture=WARM)))
    faults.fault(fault)
    assert verdict(error_of(future.result)) == ("device", "device-lost")
    rig.assert_state(owner)


def test_after_an_unplug_recovery_restores_the_phone(rig, faults, owner):
    owners = rig.driver.snapshot()
    hasty = AndroidDriver(rig.server, rig.serial, APP, replace(PATIENT, resume_s=1))
    future, _ = rig.start(rig.batch(rig.endless(capture=WARM)), hasty)
    faults.fault("unplug")
    assert verdict(error_of(future.result)) == ("device", "device-lost")
    faults.fault("clear")
    assert rig.driver.probe().health.dirty and rig.state() != owner
    assert rig.driver.snapshot() == owners

    rig.driver.recover(another_lab())
    assert not rig.driver.probe().health.dirty
    rig.assert_state(owner)


def test_a_phone_locked_after_its_reboot_gets_its_settings_back_and_asks_for_a_person(rig, faults, owner):
    hasty = AndroidDriver(rig.server, rig.serial, APP, replace(PATIENT, resume_s=1))
    future, _ = rig.start(rig.batch(rig.endless(capture=WARM)), hasty)
    faults.fault("unplug", "locked", "reboot", "adbd-restart")
    error_of(future.result)
    error = error_of(rig.run)
    assert (error.code, error.needs_person, rig.driver.probe().health.unlocked) == ("locked", True, False)
    assert rig.shell("settings get global enable_gpu_debug_layers") == "null"
    faults.fault("clear")
    rig.driver.recover(rig.fence())
    rig.assert_state(owner)


def test_a_killed_callers_batch_restores_the_phone_and_is_collected_not_repeated(rig, owner):
    batch = rig.batch(rig.launch("c1", capture=WARM), rig.launch("t1"))
    kill_caller_during(rig, batch)
    wait_until_idle(rig)
    assert [line for line in rig.state() if "nxlab" not in line] == owner

    # Another lab is not blocked by the waiting results, and does not destroy them.
    assert not rig.driver.probe().health.dirty
    assert rig.run(rig.batch(fence=another_lab())).launches[0].error is None
    rig.driver.recover(another_lab())

    result = rig.run(replace(batch, fence=rig.fence()))
    assert [each.error for each in result.launches] == [None, None]
    assert starts(rig) == 2
    rig.assert_state(owner)


def test_results_that_nobody_collects_expire(rig, owner):
    kill_caller_during(rig, rig.batch())
    wait_until_idle(rig)
    rig.shell(f"for mark in {ROOT}/*/done; do echo $(($(cat $mark) - 3600)) > $mark; done")
    assert rig.driver.probe().health.dirty
    rig.driver.recover(another_lab())
    rig.assert_state(owner)


def test_a_caller_killed_with_the_layer_on_is_undone_before_the_next_launch(rig, owner):
    kill_caller_during(rig, rig.batch(rig.endless(capture=WARM)))
    wait_until(rig.runner_is_up)
    assert rig.shell("settings get global enable_gpu_debug_layers") == "1"
    if rig.virtual:
        rig.virtual.fault("clear")
    # It captures too, so it must not take the dead batch's properties for the owner's.
    result = rig.run(rig.batch(rig.launch("t1"), rig.launch("c1", capture=WARM)))
    assert [each.error for each in result.launches] == [None, None]
    assert "VK_LAYER_LGL" not in (rig.folder / "t1" / DEVICE_LOG).read_text()
    rig.assert_state(owner)


def test_timings_are_taken_with_the_layer_off_though_the_owner_left_it_on(rig):
    untouched = rig.driver.snapshot()
    rig.shell(
        f"{LAYER_ON}; "
        "setprop debug.vulkan.khronos_profiles.settings_path /data/local/tmp/by-hand.txt; "
        "setprop debug.vulkan.layers VK_LAYER_LGL_neural_statistics"
    )
    by_hand = rig.state()
    result = rig.run(rig.batch(rig.launch("t1"), rig.launch("c1", capture=WARM), rig.launch("t2")))
    assert [each.error for each in result.launches] == [None] * 3
    loaded = [
        "Loaded layer VK_LAYER_LGL" in (rig.folder / n / DEVICE_LOG).read_text() for n in ("t1", "c1", "t2")
    ]
    assert loaded == [False, True, False]
    rig.assert_state(by_hand)

    rig.driver.restore(untouched)
    assert rig.driver.snapshot() == untouched and rig.state() != by_hand


@pytest.mark.parametrize("count", [4, 18])  # the script tidies up after every eighth launch
def test_a_dropped_connection_resumes_the_batch(rig, owner, count):
    def drop(line):
        rig.lines.append(line)
        if line == f"launch 2 of {count}":
            relay.drop()

    with Relay(rig.port) as relay:
        driver = AndroidDriver(AdbServer.local("relay", relay.port), rig.serial, APP, PATIENT)
        result = rig.run(rig.batch(*(rig.launch(f"t{n}") for n in range(count))), driver, drop)
    assert [each.error for each in result.launches] == [None] * count
    assert "connection lost; resuming" in rig.lines and starts(rig) == count
    rig.assert_state(owner)


def test_a_runner_that_dies_with_the_connection_is_not_the_workloads_fault(rig, faults, owner):
    with Relay(rig.port) as relay:
        driver = AndroidDriver(AdbServer.local("relay", relay.port), rig.serial, APP, PATIENT)
        future, _ = rig.start(rig.batch(rig.endless()), driver)
        relay.drop()
        rig.shell(f"am force-stop {PACKAGE}")
        assert verdict(future.result().launches[0].error) == ("device", "disturbed")
    rig.assert_state(owner)


def test_a_granted_performance_mode_is_not_left_on_after_a_refusal(rig, faults, owner):
    future, cancel = rig.start(rig.batch(rig.endless()))
    faults.fault("no-fixed-performance")
    cancel.set()
    error_of(future.result)
    assert rig.driver.probe().health.dirty
    faults.fault("clear")
    rig.driver.recover(rig.fence())
    rig.assert_state(owner)


def test_two_labs_never_run_at_once(rig, owner):
    future, cancel = rig.start(rig.batch(rig.endless(), fence=Fence(rig.epoch, 2**40)))
    other = another_lab()
    assert rig.driver.probe().health.lock_epoch == rig.epoch
    assert verdict(error_of(rig.run, rig.batch(fence=other))) == ("lab", "busy")
    assert error_of(rig.driver.restore, {}).code == error_of(rig.driver.reboot).code == "busy"
    rig.driver.recover(replace(other, number=2**41))
    assert rig.runner_is_up() and not future.done()

    cancel.set()
    error_of(future.result)
    if rig.virtual:
        rig.virtual.fault("clear")
    # The old lab's high number does not lock a new one out, but does refuse its own past.
    assert rig.run(rig.batch(fence=another_lab())).launches[0].error is None
    assert verdict(error_of(rig.run, rig.batch(fence=Fence(rig.epoch, 2**40 - 1)))) == ("lab", "stale-fence")
    rig.assert_state(owner)


def test_a_worker_that_takes_over_attaches_and_the_old_one_cannot_cancel(rig, owner):
    batch = rig.batch(rig.endless())
    old, cancel_old = rig.start(batch)
    new, cancel_new = rig.start(replace(batch, fence=rig.fence()))
    cancel_old.set()
    assert error_of(old.result).code == error_of(rig.run, batch).code == "stale-fence"
    assert rig.runner_is_up() and starts(rig) == 1
    cancel_new.set()
    assert error_of(new.result).code == "cancelled"
    rig.assert_state(owner)


def test_a_cancel_stops_a_batch_that_another_worker_started(rig, owner):
    batch, cancel = rig.batch(rig.endless(capture=WARM)), threading.Event()
    kill_caller_during(rig, batch)
    cancel.set()
    assert (
        error_of(rig.driver.run, replace(batch, fence=rig.fence()), rig.folder, cancel, print).code
        == "cancelled"
    )
    rig.assert_state(owner)


def test_a_later_fence_ends_an_earlier_attempt(rig, owner):
    future, _ = rig.start(rig.batch(rig.endless(capture=WARM)))
    rig.driver.recover(rig.fence())
    assert error_of(future.result).code == "stale-fence"
    rig.assert_state(owner)


def test_a_phone_with_a_screen_lock_is_never_rebooted(rig, faults):
    boot = "cat /proc/sys/kernel/random/boot_id"
    first = rig.shell(boot)
    faults.fault("screen-lock")
    assert error_of(rig.driver.reboot).code == "screen-lock" and rig.shell(boot) == first
    faults.fault("clear")
    rig.driver.reboot()
    wait_until(lambda: faults.adb("shell", boot).stdout.decode().strip() not in ("", first))
