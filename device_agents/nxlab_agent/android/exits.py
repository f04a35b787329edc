"""Reads `dumpsys activity exit-info`, which says why an app's process ended."""

import re
from dataclasses import dataclass

_ENTRY = re.compile(r"\bpid=(\d{1,9})\b.*?\breason=(\d{1,3}) \((.*?)\)(?=\s).*?\bstatus=(-?\d{1,9})", re.S)
SIGKILL = 9  # Android's, whatever this machine has
_SIGNALED, _LOW_MEMORY, _USER_REQUESTED = 2, 3, 10
_FIRST_OTHER_KILL = 8  # ApplicationExitInfo's reasons from here on are all the system's or a person's doing


@dataclass(frozen=True)
class Exit:
    reason: int
    name: str
    status: int

    @property
    def is_force_stop(self) -> bool:
        return self.reason == _USER_REQUESTED

    @property
    def is_kill(self) -> bool:
        """As opposed to a crash or an exit of its own."""
        if self.reason == _SIGNALED:
            return self.status == SIGKILL
        return self.reason == _LOW_MEMORY or self.reason >= _FIRST_OTHER_KILL


def parse_exits(text: str) -> dict[int, Exit]:
    """By pid. The latest comes first in the dump, and wins. Never raises."""
    found = (_ENTRY.search(entry[:1000]) for entry in reversed(text.split("ApplicationExitInfo #")[1:]))
    return {int(m[1]): Exit(int(m[2]), m[3], int(m[4])) for m in found if m}
