"""Virtual devices for tests, and the means to see what happened on them.

with virtual_pool(tmp_path / "virtual", 2, script=Script()) as pool:
    phone = Phone(pool, pool.list()[0])
"""

import json
import shlex
import subprocess
import time
from contextlib import contextmanager

from nxlab.fleet.virtual.adb_process import adb_binary
from nxlab.fleet.virtual.containers import write_apk, write_layer
from nxlab.fleet.virtual.pool import Script, VirtualPool
from support.images import lab_images

__all__ = ["PACKAGE", "Phone", "Script", "virtual_pool", "wait_until", "write_apk", "write_layer"]

PACKAGE = "com.arm.ai_ml_sdk_scenario_runner"


@contextmanager
def virtual_pool(home, count=1, model=None, script=None):
    pool = VirtualPool(home, lab_images())
    try:
        pool.up(count, print, model, script)
        yield pool
    finally:
        pool.down()


def wait_until(condition, deadline_s=120):
    deadline = time.monotonic() + deadline_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


class Phone:
    """One device of a pool. Only `adb` and `shell` need its adbd."""

    def __init__(self, pool, device):
        self.pool, self.device, self.serial = pool, device, device.serial

    def adb(self, *words, input=b"", timeout_s=120):
        """The real client. Gives the CompletedProcess, in bytes."""
        command = [adb_binary(), "-P", str(self.pool.adb_port()), "-s", self.serial, *map(str, words)]
        return subprocess.run(command, input=input, capture_output=True, timeout=timeout_s)

    def shell(self, command, input=b""):
        """The output of a command that must succeed."""
        done = self.adb("shell", "-T", command, input=input)
        assert done.returncode == 0, (command, done)
        return done.stdout.decode().rstrip("\n")

    def as_app(self, command, input=b""):
        return self.shell(f"run-as {PACKAGE} sh -c {shlex.quote(command)}", input)

    def as_root(self, command):
        container = lab_images().client.containers.get(self.device.container_id)
        status, output = container.exec_run(["sh", "-c", f"PATH=/system/bin:$PATH; {command}"])
        assert status == 0, output
        return output.decode().rstrip("\n")

    def copy_runner(self, path):
        """Saves the real Linux build of Scenario Runner, which the device's image holds."""
        self.adb("pull", "/opt/runner/scenario_runner/binaries/bin/scenario-runner", path).check_returncode()
        return path

    def fault(self, *kinds):
        for kind in kinds:
            self.pool.fault(self.device.name, kind)

    def set_serial(self, serial):
        """Changes ro.serialno, which takes a reboot."""
        self.as_root(f"printf %s {shlex.quote(serial)} >/data/system/serial")
        self.fault("reboot")

    def launches(self):
        """Every start of the runner, reboots notwithstanding.

        Each has: number, pid, arguments, scenario, layer, overlapped, awake, fixed_performance, hot,
        apk_sha256, started_s, ended_s, and outcome (running, passed, failed, force-stop, died, reboot).
        """
        launches = json.loads(self.pool.control(self.device.name, "journal"))["launches"]
        for launch in launches:
            words = launch["arguments"]
            launch["scenario"] = words[words.index("--scenario") + 1] if "--scenario" in words[:-1] else None
        return launches

    def installs(self):
        return json.loads(self.pool.control(self.device.name, "journal"))["installs"]

    def snapshot(self):
        """settings, properties, fixed_performance, thermal_override, apk_sha256, files and processes.

        `files` maps each path in /data/local/tmp and the app's folder to its hash, "folder" or "link to X".
        """
        return json.loads(self.pool.control(self.device.name, "snapshot"))
