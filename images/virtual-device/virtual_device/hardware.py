"""The battery, the screen, the thermal sensors and the GPU's clock."""

import contextlib
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

_DEVFREQ = Path("/sys/class/devfreq/1f000000.mali")
_FULL_HZ, _FIXED_HZ, _THROTTLED_HZ = 900_000_000, 700_000_000, 300_000_000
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

    def publish_clock(self, hot: bool) -> None:
        """Only where the container has a tmpfs on /sys/class. Many phones hide these files too."""
        files = {
            "available_frequencies": f"{_THROTTLED_HZ} {_FIXED_HZ} {_FULL_HZ}",
            "cur_freq": _THROTTLED_HZ if hot else _FIXED_HZ if self.fixed_performance else _FULL_HZ,
            "governor": "simple_ondemand",
            "max_freq": _FULL_HZ,
            "min_freq": _THROTTLED_HZ,
        }
        with contextlib.suppress(OSError):
            _DEVFREQ.mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (_DEVFREQ / name).write_text(f"{value}\n")
