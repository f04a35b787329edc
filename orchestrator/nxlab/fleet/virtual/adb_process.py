"""Runs the pool's own adb server, which looks for no phone and outlives the process that started it."""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import adbutils

from nxlab.errors import Fault, LabError

_START_DEADLINE_S = 60
_STOP_DEADLINE_S = 20
_PORT_TRIES = 3
SCAN_FOR_NOTHING = {
    "ADB_EMU": "0",
    "ADB_LOCAL_TRANSPORT_MAX_PORT": "0",
    "ADB_MDNS": "0",
    "ADB_MDNS_AUTO_CONNECT": "0",
    "ADB_USB": "0",
}


class AdbProcess:
    """The server inherits a lock on its pid file, so a pid is trusted only while that very process lives."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._pid_file = home / "adb.pid"

    def pid(self) -> int | None:
        with contextlib.suppress(FileNotFoundError), self._pid_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None

    def start(self, wished_port: int | None) -> int:
        """Starts the server and returns its port, which is another if the wished one has been taken."""
        for attempt in range(_PORT_TRIES):
            port = wished_port if wished_port and not attempt else _free_port()
            if self._launch(port):
                return port
            self.stop()
        message = f"The adb server for virtual devices did not start. Its log is in {self._home}."
        raise LabError(Fault.LAB, "adb-failed", message)

    def stop(self) -> None:
        deadline = time.monotonic() + _STOP_DEADLINE_S
        while (pid := self.pid()) and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)

    def _launch(self, port: int) -> bool:
        binary = adb_binary()
        self._pid_file.unlink(missing_ok=True)
        with self._pid_file.open("w") as pid_file, (self._home / "adb.log").open("w") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            ready, reply = os.pipe()
            try:
                with open(reply, "wb"):
                    command = [binary, "-L", f"tcp:{port}", "fork-server", "server", "--reply-fd", str(reply)]
                    # Through a shell that exits, so that it is nobody's child to wait for.
                    subprocess.run(
                        ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
                        stdin=subprocess.DEVNULL,
                        stdout=pid_file,
                        stderr=log,
                        pass_fds=(reply, pid_file.fileno()),
                        env={**SCAN_FOR_NOTHING, "HOME": str(self._home), "TMPDIR": str(self._home)},
                        cwd="/",
                        start_new_session=True,
                        timeout=_START_DEADLINE_S,
                    )
                poller = select.poll()
                poller.register(ready, select.POLLIN)
                return bool(poller.poll(_START_DEADLINE_S * 1000)) and os.read(ready, 3) == b"OK\n"
            finally:
                os.close(ready)


def adb_binary() -> str:
    """adbutils' own copy comes first: an old adb on PATH would ignore ADB_USB and claim real phones."""
    in_wheel = Path(adbutils.__file__).parent / "binaries"
    if binary := shutil.which("adb", path=in_wheel) or shutil.which("adb"):
        return binary
    message = "Virtual devices need adb. Install Android's platform tools, and put adb on PATH."
    raise LabError(Fault.LAB, "no-adb", message)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
