"""The probe that travels in an attempt's first batch."""

import time
from dataclasses import replace

import pytest

from agent.rig import PATIENT, WARM, Relay, error_of, payload_of, verdict
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.android.script import ROOT
from nxlab_agent.contract import Admission
from nxlab_agent.errors import Fault, LabError
from nxlab_agent.transport.adb import AdbServer

BOOTS = ["the same boot", "another boot"]


def admitted_by(rig, check, *launches, boot=BOOTS[0]):
    boot_id = rig.driver.probe().health.boot_id if boot == BOOTS[0] else boot
    return replace(rig.batch(*launches), admission=Admission(boot_id, check))


@pytest.mark.parametrize("boot", BOOTS)
@pytest.mark.parametrize("unsent", [False, True])
def test_it_reads_what_a_probe_does_and_costs_no_call(rig, owner, tmp_path, boot, unsent):
    (extra := tmp_path / "extra.bin").write_text(str(tmp_path))
    payload = payload_of(rig.example, **{"extra.bin": extra}) if unsent else None
    probes, apart = [], rig.driver.probe()
    batch = admitted_by(rig, probes.append, rig.launch(payload=payload), boot=boot)
    calls = rig.server.counters.calls

    assert rig.run(batch).launches[0].error is None
    assert rig.server.counters.calls == calls + 2
    (probe,) = probes
    assert probe.identity == apart.identity
    for name in ("booted", "unlocked", "nx", "runner_installed", "dirty", "lock_epoch", "boot_id"):
        assert getattr(probe.health, name) == getattr(apart.health, name)
    assert None not in (probe.health.battery_percent, probe.health.free_kib, probe.health.heat)
    rig.assert_state(owner)


@pytest.mark.parametrize("boot", BOOTS)
def test_a_phone_that_is_refused_however_slowly_changes_and_launches_nothing(rig, faults, owner, boot):
    before, seen = (faults.snapshot()["settings"], len(faults.launches())), {}

    def refuse(probe):
        time.sleep(1)  # longer than the whole batch would take
        seen.update(state=(faults.snapshot()["settings"], len(faults.launches())))
        seen.update(locked=rig.shell(f"cat {ROOT}/lock 2>/dev/null || true"))
        raise LabError(Fault.DEVICE, "unfit", "")

    batch = admitted_by(rig, refuse, rig.launch("c1", capture=WARM), boot=boot)
    assert verdict(error_of(rig.run, batch)) == ("device", "unfit")
    assert seen["state"] == before == (faults.snapshot()["settings"], len(faults.launches()))
    assert boot == BOOTS[0] or not seen["locked"]
    rig.assert_state(owner)


def test_a_refused_phone_that_is_not_the_expected_one_is_not_cleared(rig, owner):
    def refuse(probe):
        raise LabError(Fault.DEVICE, "unfit", "")

    rig.shell(f"mkdir -p {ROOT}/theirs")
    try:
        assert error_of(rig.run, admitted_by(rig, refuse, boot=BOOTS[1])).code == "unfit"
        assert rig.shell(f"ls {ROOT}") == "theirs"
    finally:
        rig.driver.recover(rig.fence())
    rig.assert_state(owner)


def test_a_phone_that_never_answers_the_probe_is_not_waited_for_twice(rig, faults, owner):
    hasty = AndroidDriver(rig.server, rig.serial, APP, replace(PATIENT, probe_s=1, upkeep_s=1))
    batch = admitted_by(rig, print)
    faults.fault("freeze")
    calls = rig.server.counters.calls
    assert verdict(error_of(rig.run, batch, hasty)) == ("device", "device-lost")
    assert rig.server.counters.calls == calls + 2  # the batch, and the listing that says whose fault it is
    faults.fault("clear")
    rig.assert_state(owner)


def test_a_host_that_vanishes_before_it_answers_leaves_nothing(rig, faults, owner):
    started = len(faults.launches())
    with Relay(rig.port) as relay:
        driver = AndroidDriver(AdbServer.local("far", relay.port), rig.serial, APP, PATIENT)

        def vanish(probe):
            time.sleep(0.5)
            relay.drop()
            raise SystemExit

        with pytest.raises(SystemExit):
            rig.run(admitted_by(rig, vanish), driver)
    rig.assert_state(owner)
    assert len(faults.launches()) == started


def test_the_check_can_clean_a_dirty_phone_while_the_batch_waits(rig, owner):
    rig.shell(f"mkdir -p {ROOT}/abandoned")
    fence, found = rig.fence(), []

    def clean(probe):
        rig.driver.recover(fence)
        found.extend(one.health.dirty for one in (probe, rig.driver.probe()))

    assert rig.run(admitted_by(rig, clean)).launches[0].error is None
    assert found == [True, False]
    rig.assert_state(owner)
