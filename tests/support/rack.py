"""A USB host as a lab sees one: virtual devices on an adb server of their own, behind a real sshd."""

import json
from contextlib import contextmanager

from nxlab.fleet.virtual.adb_process import AdbProcess
from support.sshd import Sshd
from support.virtual import Phone, Script, virtual_pool, wait_until

QUICK = {"device": "kind=virtual", "launches": 2, "repeat": 3, "warmup": 1, "mlia": False}


def host_section(name, sshd, adb_port, wireless=()):
    """A host's part of lab.toml."""
    values = {
        "ssh": sshd.address,
        "adb_port": adb_port,
        "identity_file": str(sshd.identity_file),
        "known_hosts": str(sshd.known_hosts),
        "ssh_config": str(sshd.ssh_config),
        "wireless": list(wireless),
    }
    return f"[hosts.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def launches_of(phone, job):
    return [launch for launch in phone.launches() if job["id"] in launch["scenario"]]


def until_launching(phone, job):
    wait_until(lambda: any(launch["outcome"] == "running" for launch in launches_of(phone, job)))


def until_idle(client, count=1):
    wait_until(lambda: [device["state"] for device in client.devices()["devices"]].count("idle") >= count)


class Rack:
    def __init__(self, name, pool, adb, sshd):
        self.name, self.pool, self.sshd, self._adb = name, pool, sshd, adb
        self.adb_port = pool.adb_port()
        self.phones = [Phone(pool, device) for device in pool.list()]

    def section(self):
        return host_section(self.name, self.sshd, self.adb_port, [phone.serial for phone in self.phones])

    def slow_down(self, wall_s):
        """Makes each launch last that long."""
        self.pool.up(len(self.phones), print, script=Script(wall_s=wall_s))

    def kill_adb_server(self):
        self._adb.stop()

    def start_adb_server(self):
        """It knows no device: connecting them again is the lab's business."""
        assert self._adb.start(self.adb_port) == self.adb_port, "the adb server's port was taken"


@contextmanager
def rack(folder, name, count, script=None):
    with (
        virtual_pool(folder / "devices", count, script=script or Script()) as pool,
        Sshd(folder / "sshd", [pool.adb_port()]) as sshd,
    ):
        yield Rack(name, pool, AdbProcess(folder / "devices"), sshd)
