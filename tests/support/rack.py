"""A USB host as a lab sees one: virtual devices on an adb server of their own, behind a real sshd."""

import json
from contextlib import contextmanager

from nxlab.virtual.adb_process import AdbProcess
from support.sshd import Sshd
from support.virtual import Phone, Script, virtual_pool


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


class Rack:
    def __init__(self, name, pool, adb, sshd):
        self.name, self.pool, self.sshd, self._adb = name, pool, sshd, adb
        self.adb_port = pool.adb_port()
        self.phones = [Phone(pool, device) for device in pool.list()]

    def section(self):
        return host_section(self.name, self.sshd, self.adb_port, [phone.serial for phone in self.phones])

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
