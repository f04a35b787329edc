"""The battery, the screen, the thermal sensors and the GPU's clock."""

import contextlib
import math
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

_DEVFREQ = Path("/sys/class/devfreq/1f000000.mali")
_FULL_HZ, _FIXED_HZ, _THROTTLED_HZ, _IDLE_HZ = 900_000_000, 700_000_000, 300_000_000, 150_000_000
_CAPPED_HZ = 540_000_000
_RESTED_S = 3  # of idleness, after which the heat of work is gone
_COOLING_S = 2
_UNSEEN_COOLING_S = 60
SEVERE = 3


@dataclass
class Hardware:
    """As it is at boot."""

    fixed_performance: bool = False
    thermal_override: int | None = None
    battery_override: dict[str, int] = field(default_factory=dict)
    woken_at_s: float = -math.inf
    hot_until_s: float = -math.inf
    working: bool = False
    _spell_from_s: float = 0  # a spell is a row of launches with no rest between them
    _spell_until_s: float = -math.inf

    def begin_work(self) -> None:
        if not self.worked_s():
            self._spell_from_s = time.monotonic()
        self.working = True

    def end_work(self) -> None:
        self.working, self._spell_until_s = False, time.monotonic()

    def forget_work(self) -> None:
        self._spell_from_s, self._spell_until_s = time.monotonic(), -math.inf

    def worked_s(self) -> float:
        now = time.monotonic()
        if self.working:
            return now - self._spell_from_s
        return self._spell_until_s - self._spell_from_s if now - self._spell_until_s < _RESTED_S else 0

    def heat_up(self) -> None:
        self.hot_until_s = math.inf

    def start_cooling(self) -> None:
        self.hot_until_s = min(self.hot_until_s, time.monotonic() + _UNSEEN_COOLING_S)

    def is_hot(self) -> bool:
        return time.monotonic() < self.hot_until_s

    def read_sensors(self) -> None:
        """Cooling takes its time from the first reading, so that a slow reader does not miss the heat."""
        if self.hot_until_s < math.inf:
            self.hot_until_s = min(self.hot_until_s, time.monotonic() + _COOLING_S)

    def publish_clock(self, hot: bool, faults: Collection[str]) -> None:
        """Only where the container has a tmpfs on /sys/class. Many phones hide these files too."""
        working_hz = _THROTTLED_HZ if hot else _FIXED_HZ if self.fixed_performance else _FULL_HZ
        bounded_hz = _FIXED_HZ if self.fixed_performance and "fixed-limit" in faults else _FULL_HZ
        limit_hz = _CAPPED_HZ if "vendor-cap" in faults else bounded_hz
        files = {
            "available_frequencies": f"{_IDLE_HZ} {_THROTTLED_HZ} {_CAPPED_HZ} {_FIXED_HZ} {_FULL_HZ}",
            "cur_freq": min(working_hz, limit_hz) if self.working else _IDLE_HZ,
            "governor": "simple_ondemand",
            "max_freq": limit_hz,
            "min_freq": _IDLE_HZ,
        }
        with contextlib.suppress(OSError):
            _DEVFREQ.mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                # Whole at every moment, as the clock is read while it changes.
                (draft := _DEVFREQ / f".{threading.get_ident()}").write_text(f"{value}\n")
                draft.replace(_DEVFREQ / name)
