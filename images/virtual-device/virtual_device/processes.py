"""adbd, and all that it starts."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from virtual_device.layout import SHELL_UID

_ADBD = "/opt/device/bin/adbd"
_ENVIRONMENT = {
    "ANDROID_DATA": "/data",
    "ANDROID_ROOT": "/system",
    "HOME": "/",
    "PATH": "/system/bin",
    "SHELL": "/system/bin/sh",
    "USER": "shell",
}
_KILL_DEADLINE_S = 20


@dataclass(frozen=True)
class Process:
    pid: int
    session: int
    command: str


def unprivileged() -> Iterator[Process]:
    """The live processes of the shell user and the app."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, _, _, session, *_ = (folder / "stat").read_bytes().rpartition(b") ")[2].split()
            if state not in b"ZX" and folder.stat().st_uid != 0:
                command = os.fsdecode((folder / "cmdline").read_bytes()).replace("\0", " ").strip()
                yield Process(int(folder.name), int(session), command)


def kill(chosen: Callable[[Process], bool]) -> None:
    """Stops them all first, so that none gets to act on the death of another, as when a cgroup is killed."""
    deadline = time.monotonic() + _KILL_DEADLINE_S
    while (pids := [p.pid for p in unprivileged() if chosen(p)]) and time.monotonic() < deadline:
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        time.sleep(0.001)


class Adbd:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Also thaws it."""
        if self.pid:
            os.kill(self.pid, signal.SIGCONT)
            return
        self._process = subprocess.Popen(
            [_ADBD],
            stdin=subprocess.DEVNULL,
            env=_ENVIRONMENT,
            user=SHELL_UID,
            group=SHELL_UID,
            extra_groups=[],
            start_new_session=True,
        )

    def freeze(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGSTOP)

    def stop(self, spared_session: int | None) -> None:
        kill(lambda process: process.session != spared_session)
        if self._process:
            self._process.wait()
