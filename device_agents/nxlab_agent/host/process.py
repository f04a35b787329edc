"""Runs a program on this machine so that nothing it starts can outlive the call, or us."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_POLL_S = 0.1
# Our end of the pipe closes even if we are killed outright, and the watcher then ends its process group.
_WATCHED = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


def run(
    command: Sequence[str | Path],
    *,
    log: Path,
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
    check: Callable[[], None] = lambda: None,
) -> int | None:
    """Returns the exit status (minus a signal's number), or None after the timeout. `check` may raise to end it."""
    deadline = time.monotonic() + timeout_s
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=folder,
            start_new_session=True,
        ) as process,
    ):
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                check()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(min(left_s, _POLL_S))
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def last_lines(log: Path, count: int = 5) -> str:
    return "\n".join(log.read_text(errors="replace").strip().splitlines()[-count:])
