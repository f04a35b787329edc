"""The app's process, and the journal of its launches."""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict

from virtual_device import processes
from virtual_device.app.order import Order
from virtual_device.layout import APP_UID, PACKAGE
from virtual_device.logs import Log

_JOURNAL_LAUNCHES = 20_000
_DEATH_DEADLINE_S = 20


class Activity:
    def __init__(self, zygote: socket.socket, log: Log, launch_ended: Callable[[], None]) -> None:
        self.pid: int | None = None
        self.launch_count = 0
        self.journal: deque[dict[str, object]] = deque(maxlen=_JOURNAL_LAUNCHES)
        self._zygote, self._log, self._launch_ended = zygote, log, launch_ended
        self._running: dict[int, dict[str, object]] = {}
        self._cause_of_death = "died"
        self._changed = threading.Condition()

    def start(self, order: Order, conditions: Mapping[str, object]) -> None:
        """Like the real service, a second start runs beside the first, in the same process."""
        with self._changed:
            if not self.pid:
                self._fork()
            self.launch_count = order.number
            entry: dict[str, object] = {
                "number": order.number,
                "pid": self.pid,
                "arguments": order.arguments,
                "layer": False,
                "overlapped": bool(self._running),
                "started_s": time.time(),
                "ended_s": None,
                "outcome": "running",
                **conditions,
            }
            for other in self._running.values():
                other["overlapped"] = True
            self._running[order.number] = entry
            self.journal.append(entry)
            with contextlib.suppress(ConnectionError):  # it has just died, which `_listen` will record
                self._channel.sendall(json.dumps(asdict(order)).encode() + b"\n")

    def kill(self, cause: str) -> None:
        with self._changed:
            if pid := self.pid:
                self._cause_of_death = cause
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                self._changed.wait_for(lambda: self.pid != pid, _DEATH_DEADLINE_S)

    def _fork(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._zygote, [b"+"], [theirs.fileno()])
        self.pid, self._cause_of_death = int(self._zygote.recv(16)), "died"
        self._channel.recv(1)  # it has its name and its uid
        self._log.system(f"Start proc {self.pid}:{PACKAGE}/u0a123 for service {{{PACKAGE}/{PACKAGE}.Main}}")
        threading.Thread(target=self._listen, args=(self._channel, self.pid), daemon=True).start()

    def _listen(self, channel: socket.socket, pid: int) -> None:
        with contextlib.suppress(ConnectionError, ValueError), channel.makefile("rb") as lines:
            for line in lines:
                match json.loads(line):
                    case ["log", tid, buffer, priority, tag, text]:
                        # A crash is reported by another process, crash_dump.
                        writer = tid + 1 if tag == "DEBUG" else pid
                        self._log.write(buffer, priority, tag, text, APP_UID, writer, max(tid, writer))
                    case ["layer", number]:
                        self._running[number]["layer"] = True
                    case ["end", number, outcome]:
                        self._end(number, outcome)
        processes.kill(lambda process: process.session == pid)
        with self._changed:
            for number in list(self._running):
                self._end(number, self._cause_of_death)
            if self._cause_of_death == "died":
                self._log.system(f"Process {PACKAGE} (pid {pid}) has died: prcp FGS")
            else:
                self._log.system(f"Killing {pid}:{PACKAGE}/u0a123 (adj 200): stop {PACKAGE}")
            channel.close()
            self.pid = None
            self._changed.notify_all()

    def _end(self, number: int, outcome: str) -> None:
        with self._changed:
            self._running.pop(number).update(ended_s=time.time(), outcome=outcome)
            self._launch_ended()
