"""Connections that already reach a device, made before they are needed. Each saves two round trips."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from nxlab_agent.errors import LabError
from nxlab_agent.transport.adb_wire import Socket, close_quietly

_MAX_AGE_S = 60.0  # a router may forget an idle connection without a word
_WAIT_S = 1.0  # for one that is still being made


@dataclass
class _Spare:
    since: float
    ready: threading.Event = field(default_factory=threading.Event)
    link: Socket | None = None


class Spares:
    """A device has at most one spare. It runs nothing there, and the server closes it if the device goes."""

    def __init__(self, reach: Callable[[str], Socket]) -> None:
        self._reach = reach
        self._spares: dict[str, _Spare] = {}
        self._lock = threading.Lock()

    def make(self, serial: str) -> None:
        self.drop(older_than_s=_MAX_AGE_S)
        spare = _Spare(time.monotonic())
        with self._lock:
            if self._spares.setdefault(serial, spare) is spare:
                threading.Thread(target=self._fill, args=(serial, spare), daemon=True).start()

    def take(self, serial: str) -> Socket | None:
        if pending := self._spares.get(serial):
            pending.ready.wait(_WAIT_S)
        with self._lock:
            spare = self._spares.pop(serial, None)
        if spare is None or spare.link is None:
            return None
        if time.monotonic() - spare.since < _MAX_AGE_S and _is_open(spare.link):
            return spare.link
        close_quietly(spare.link)
        return None

    def drop(self, older_than_s: float = 0) -> None:
        cutoff = time.monotonic() - older_than_s
        with self._lock:
            old = [
                self._spares.pop(serial) for serial, one in list(self._spares.items()) if one.since <= cutoff
            ]
        for spare in old:
            close_quietly(spare.link)

    def _fill(self, serial: str, spare: _Spare) -> None:
        link = None
        with suppress(LabError):  # the next call meets the same fault, and reports it
            link = self._reach(serial)
        with self._lock:
            if self._spares.get(serial) is spare:
                spare.link, link = link, None
        spare.ready.set()
        close_quietly(link)


def _is_open(link: Socket) -> bool:
    """A spare connection that is still open has nothing to read."""
    try:
        link.settimeout(0)
        link.recv(1)
    except (BlockingIOError, TimeoutError):
        return True
    except (OSError, EOFError):
        pass
    return False
