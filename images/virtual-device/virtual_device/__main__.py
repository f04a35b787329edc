"""Process 1. It starts the system server, then is the zygote: apps are forks of it, so they start at once."""

import gc
import os
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from virtual_device import server
from virtual_device.app import service
from virtual_device.layout import APP_UID, PACKAGE, SHELL_UID

_ARG_START_FIELD = 45  # in /proc/self/stat, counted from the state


def _rename(name: str) -> None:
    """So that `pidof` and `ps` show what they would on Android."""
    # The thread's file, because QEMU makes up /proc/self/stat and leaves these fields out.
    fields = Path("/proc/thread-self/stat").read_text().rpartition(") ")[2].split()
    start, end = map(int, fields[_ARG_START_FIELD : _ARG_START_FIELD + 2])
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(name.encode().ljust(end - start, b"\0"))
    Path("/proc/self/comm").write_text(name[-15:])


def _become_runner(channel: socket.socket, *, is_app: bool) -> NoReturn:
    uid = APP_UID if is_app else SHELL_UID
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()
        _rename(PACKAGE if is_app else "scenario-runner")
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
        os.umask(0o077)
        (service.serve if is_app else service.run_program)(channel)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def main() -> None:
    requests, zygote = socket.socketpair(type=socket.SOCK_SEQPACKET)
    gc.freeze()  # keeps the pages shared between forks
    if os.fork() == 0:
        requests.close()
        _rename("system_server")
        server.serve(zygote)
    zygote.close()
    _rename("zygote64")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps orphans
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while (request := socket.recv_fds(requests, 1, 1))[1]:
        with socket.socket(fileno=request[1][0]) as channel:
            if (pid := os.fork()) == 0:
                requests.close()
                _become_runner(channel, is_app=request[0] == b"+")
        requests.send(str(pid).encode())
    sys.exit("The system server has died.")


main()
