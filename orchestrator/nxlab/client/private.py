"""Starts the private coordinator of a home, as adb starts its server."""

import json
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from nxlab.documents.convert import error_from
from nxlab.errors import Fault, LabError
from nxlab.home import Home

_START_S = 180
_QUIET_S = 10  # every start looks for migrations, which is not worth a word
_MAX_LOG_BYTES = 10_000_000


def is_running(home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(home.socket())) == 0


def start(home: Home, on_notice: Callable[[str], None]) -> None:
    """Starts the coordinator. If several processes do so at once, all but one of their coordinators exit."""
    if home.log.exists() and home.log.stat().st_size > _MAX_LOG_BYTES:
        home.log.replace(home.log.with_suffix(".log.1"))
    home.log.touch(0o600)
    with home.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nxlab.server.api"],
            env={**os.environ, "NXLAB_HOME": str(home.root)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdout is not None
    deadline, tell_at = time.monotonic() + _START_S, time.monotonic() + _QUIET_S
    with process.stdout:
        while time.monotonic() < deadline:
            ended = process.poll() is not None
            if is_running(home):
                return
            if ended:
                if report := process.stdout.read():
                    raise error_from(json.loads(report))
                break
            if home.upgrading.exists():
                deadline = time.monotonic() + _START_S
                if time.monotonic() >= tell_at:
                    on_notice(
                        "The coordinator is upgrading the lab's database. Waiting: a large one takes minutes."
                    )
                    tell_at = math.inf
            time.sleep(0.03)
    raise LabError(Fault.LAB, "no-coordinator", f"The coordinator did not start. {home.log} says why.")


def wait_until_stopped(home: Home, timeout_s: float = 60) -> None:
    from filelock import FileLock, Timeout

    try:
        with FileLock(home.lock, timeout=timeout_s):
            return
    except Timeout:
        message = f"The coordinator has not stopped. {home.log} may say why."
        raise LabError(Fault.LAB, "coordinator-stuck", message) from None
