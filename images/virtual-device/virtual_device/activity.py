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
from dataclasses import asdict, dataclass

from virtual_device import processes
from virtual_device.app.order import Order
from virtual_device.layout import APP_UID, PACKAGE
from virtual_device.logs import Log

_JOURNAL_LAUNCHES = 20_000
_DEATH_DEADLINE_S = 20
_EXITS_KEPT = 16


@dataclass(frozen=True)
class Exit:
    pid: int
    at_s: float
    cause: str  # "died", unless the system stopped it
    signal: int


class Activity:
    def __init__(self, zygote: socket.socket, log: Log, launch_ended: Callable[[], None]) -> None:
        self.pid: int | None = None
        self.launch_count = 0
        self.journal: deque[dict[str, object]] = deque(maxlen=_JOURNAL_LAUNCHES)
        self.exits: deque[Exit] = deque(maxlen=_EXITS_KEPT)  # the latest first
        self._zygote, self._log, self._launch_ended = zygote, log, launch_ended
        self._running: dict[int, dict[str, object]] = {}
        self._cause_of_death = "died"
        self._changed = threading.Condition()

    def start(self, order: Order, conditions: Mapping[str, object]) -> None:
        """Like the real service, a second start runs beside the first, in the same process."""
        with self._changed:
            if not self.pid:
                self._fork()
            self._begin(order, self.pid, conditions)
            with contextlib.suppress(ConnectionError):  # it has just died, which `_listen` will record
                self._channel.sendall(json.dumps(asdict(order)).encode() + b"\n")

    def start_program(self, channel: socket.socket, order: Order, conditions: Mapping[str, object]) -> int:
        """A process of the shell's, which the caller follows, and reports to `end`."""
        with self._changed, channel:
            socket.send_fds(self._zygote, [b"s"], [channel.fileno()])
            pid = int(self._zygote.recv(16))
            self._begin(order, pid, conditions)
            return pid

    def _begin(self, order: Order, pid: int | None, conditions: Mapping[str, object]) -> None:
        self.launch_count = order.number
        entry: dict[str, object] = {
            "number": order.number,
            "pid": pid,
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
        fatal = 0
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
                        self.end(number, outcome)
                    case ["signal", fatal]:
                        pass
        processes.kill(lambda process: process.session == pid)
        with self._changed:
            for number in [number for number, entry in self._running.items() if entry["pid"] == pid]:
                self.end(number, self._cause_of_death)
            self.exits.appendleft(Exit(pid, time.time(), self._cause_of_death, fatal))
            if self._cause_of_death == "died":
                self._log.system(f"Process {PACKAGE} (pid {pid}) has died: prcp FGS")
            else:
                self._log.system(f"Killing {pid}:{PACKAGE}/u0a123 (adj 200): stop {PACKAGE}")
            channel.close()
            self.pid = None
            self._changed.notify_all()

    def end(self, number: int, outcome: str) -> None:
        with self._changed:
            self._running.pop(number).update(ended_s=time.time(), outcome=outcome)
            self._launch_ended()
