"""logd's ring buffers."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

BUFFERS = ("main", "system", "crash", "events", "radio", "kernel")
_RING_BYTES = 256 * 1024
_MAX_TEXT = 4068
_HEADER_BYTES = 30
_SYSTEM_UID = 1000


class Entry(NamedTuple):
    time_ns: int
    buffer: str
    priority: str
    tag: str
    text: str
    uid: int
    pid: int
    tid: int

    @property
    def size(self) -> int:
        return _HEADER_BYTES + len(self.tag) + len(self.text)


class Reader:
    """What was in the rings, then each new entry. `ready` is readable while some are waiting."""

    def __init__(self, replay: list[Entry]) -> None:
        self.replay = replay
        self.waiting: deque[Entry] = deque(maxlen=100_000)
        self.ready = os.eventfd(0)


class Log:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers: list[Reader] = []
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self._rings: dict[str, deque[Entry]] = {name: deque() for name in BUFFERS}
            self.used = dict.fromkeys(BUFFERS, 0)
            self.capacity = dict.fromkeys(BUFFERS, _RING_BYTES)

    def clear(self, buffer: str) -> None:
        with self._lock:
            self._rings[buffer].clear()
            self.used[buffer] = 0

    def write(self, buffer: str, priority: str, tag: str, text: str, uid: int, pid: int, tid: int) -> None:
        with self._lock:
            entry = Entry(time.time_ns(), buffer, priority, tag, text[:_MAX_TEXT], uid, pid, tid)
            self._rings[buffer].append(entry)
            self.used[buffer] += entry.size
            while self.used[buffer] > self.capacity[buffer]:
                self.used[buffer] -= self._rings[buffer].popleft().size
            for reader in self._readers:
                reader.waiting.append(entry)
                os.eventfd_write(reader.ready, 1)

    def system(self, text: str) -> None:
        self.write("system", "I", "ActivityManager", text, _SYSTEM_UID, os.getpid(), os.getpid())

    @contextlib.contextmanager
    def read(self) -> Iterator[Reader]:
        with self._lock:
            reader = Reader(sorted(entry for ring in self._rings.values() for entry in ring))
            self._readers.append(reader)
        try:
            yield reader
        finally:
            with self._lock:
                self._readers.remove(reader)
            os.close(reader.ready)
