"""Phones that come back by themselves, and those that do not. The power-cycle command is a stub of the test's."""

import json
import sys
import time
from dataclasses import replace

import pytest

import support.bench
from nxlab.errors import Fault, LabError
from nxlab.fleet import recovery
from nxlab.fleet.hosts import AdbHost
from nxlab.settings import HealthPolicy
from nxlab.store import audit, devices
from support.lab import LabFolder
from support.played import PlayedHost
from support.rack import QUICK, rack, until_idle
from support.scripted import SHARPEN
from support.virtual import wait_until
from support.webhook import Receiver

STUB = "import sys; open('cycled', 'a').write(sys.argv[1] + '\\n')"


def remedies(lab):
    entries = lab.client.audit(user="nxlab:recovery")["entries"]
    return [(one["action"], one["details"].get("problem")) for one in reversed(entries)]


@pytest.mark.docker
def test_reconnect_and_a_power_cycle_come_before_quarantine_and_before_a_long_absence(tmp_path):
    with rack(tmp_path, "north", 1) as north, Receiver() as webhook:
        (phone,) = north.phones
        device, cycled = phone.device.hardware_id, tmp_path / "lab/cycled"
        settings = (
            f"[power_cycle]\n{json.dumps(device)} = {json.dumps([sys.executable, '-c', STUB, 'port 2; $HOME'])}\n"
            "[scheduling]\nmax_attempts = 1\n[health]\nrecover_after_s = 3\nalert_after_s = 15\n"
        )
        with LabFolder(
            tmp_path / "lab", "host_device = false\n" + settings + north.section() + webhook.section()
        ) as lab:
            until_idle(lab.client)
            phone.fault("push-fails")
            ladder = [("devices.reconnect", None), ("devices.power_cycle", None)]
            for tried in (1, 2):
                assert lab.finish(SHARPEN, **QUICK)["error"]["kind"] == "device"
                until_idle(lab.client)
                assert remedies(lab) == ladder[:tried]
            assert cycled.read_text() == "port 2; $HOME\n"
            lab.finish(SHARPEN, **QUICK)
            wait_until(lambda: lab.device(device)["state"] == "quarantined")
            assert remedies(lab) == ladder

            phone.fault("clear")
            lab.client.resume(device)
            until_idle(lab.client)
            phone.fault("unplug")
            wait_until(
                lambda: (
                    "device-offline" in [body["event"] for body in webhook.bodies] and len(remedies(lab)) >= 4
                )
            )
            assert [action for action, _ in remedies(lab)] == [action for action, _ in ladder] * 2
            phone.fault("clear")
            until_idle(lab.client)
            assert lab.finish(SHARPEN, **QUICK)["state"] == "passed"
            assert cycled.read_text().count("\n") == 2


class Kicked(PlayedHost, AdbHost):
    def kick(self, serial):
        self.phones[serial].plugs += 1


def test_a_power_command_that_fails_is_reported_and_is_not_repeated(tmp_path, monkeypatch):
    command = json.dumps([sys.executable, "-c", "raise SystemExit('no such hub')"])
    settings = f"[power_cycle]\na = {command}\nb = './no-such-stub'\n[scheduling]\nmax_attempts = 1\n"
    monkeypatch.setattr(support.bench, "NO_PHONES", support.bench.NO_PHONES + settings)
    monkeypatch.setattr(support.bench, "PlayedHost", Kicked)

    def fail(*_):
        raise LabError(Fault.DEVICE, "device-lost", "It stopped answering.")

    def tried(device):
        entries = bench.read(audit.newest, 10, subject=device)
        return [(one.action, one.details.get("problem")) for one in reversed(entries)]

    def sweep():
        for _ in range(2):  # a remedy, and then the probe
            bench.lab.fleet.refresh()

    with support.bench.Bench(tmp_path / "bench") as bench:
        bench.phones["a"].run = fail
        for remedies_so_far in (1, 2, 2):
            assert bench.read(devices.find, "a").quarantine is None
            bench.submit(device="id=a")
            bench.play()
            sweep()
            assert len(tried("a")) == remedies_so_far
        assert bench.read(devices.find, "a").quarantine
        assert tried("a") == [
            ("devices.reconnect", None),
            ("devices.power_cycle", f"{sys.executable} exited with 1: no such hub"),
        ]

        now = time.time
        bench.set_away("b")
        monkeypatch.setattr(Kicked, "kick", fail)
        for seconds, remedies_so_far in ((0, 0), (50, 0), (61, 1), (110, 1), (125, 2), (9999, 2)):
            monkeypatch.setattr(time, "time", lambda ahead=seconds: now() + ahead)
            recovery.watch_outages(bench.lab.database, HealthPolicy())
            sweep()
            assert len(tried("b")) == remedies_so_far
        assert "Correct [power_cycle]" in tried("b")[1][1]
        bench.set_away("b", False)
        recovery.watch_outages(bench.lab.database, HealthPolicy())
        assert bench.read(devices.find, "b").remedies == 0  # so that the next outage has them again


def test_a_phone_long_held_or_offline_is_told_once_unless_it_is_drained(team, monkeypatch):
    bench, now, policy = team.bench, time.time, HealthPolicy()

    def after(minutes):
        monkeypatch.setattr(time, "time", lambda: now() + 60 * minutes)
        for _ in range(2):
            recovery.watch_outages(team.lab.database, policy)
        return [(notice.event, notice.details["device"]) for notice in bench.alerts()]

    bench.plug("spare")
    team.boss.drain("spare")
    bench.set_away("spare")
    cool = bench.phones["a"].health
    bench.phones["a"].health = replace(cool, thermal_status=3)
    bench.set_away("a", False)
    bench.set_away("b")
    assert after(0) == after(29) == []
    told = [("device-held", "a"), ("device-offline", "b")]
    assert after(31) == after(600) == told
    assert "too hot" in bench.alerts()[0].text

    bench.set_away("b", False)
    assert after(601) == told
    bench.set_away("b")
    after(602)
    assert after(640) == [*told, ("device-offline", "b")]
