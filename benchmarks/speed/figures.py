"""What a benchmark reports, and the means of timing that they share."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self


class InvalidError(Exception):
    """The work that was being measured went wrong, so there is no figure."""


@dataclass(frozen=True)
class Figure:
    """A figure with no target is context for the ones that have."""

    what: str
    devices: str  # virtual, simulated or none
    ours: str
    baseline: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None

    @classmethod
    def slowdown(cls, what: str, devices: str, ours_s: float, baseline_s: float, most: float | None) -> Self:
        ratio = ours_s / baseline_s
        judged = (f"at most {most:g}×", ratio <= most) if most else ("", None)
        return cls(what, devices, duration(ours_s), duration(baseline_s), f"{ratio:.2f}×", *judged)

    @classmethod
    def speedup(cls, what: str, devices: str, ours_s: float, baseline_s: float, least: float | None) -> Self:
        ratio = baseline_s / ours_s
        judged = ("less" if least == 1 else f"{least:g}× less", ratio >= least) if least else ("", None)
        result = f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}× less"
        return cls(what, devices, duration(ours_s), duration(baseline_s), result, *judged)

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        cells = self.what, self.devices, self.ours, self.baseline, self.result, self.target, verdict
        return f"| {' | '.join(cells)} |"


HEADER = "| What | Devices | nxlab | Baseline | Result | Target | |\n" + "|---" * 7 + "|"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InvalidError(otherwise)


def wall_s(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turns(rounds: int, measures: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median of each. They take turns, so that other load on the machine falls on all alike."""
    taken = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in taken) for name in measures}


def wait_until(
    condition: Callable[[], object], what: str, deadline_s: float = 600, poll_s: float = 0.05
) -> None:
    deadline = time.monotonic() + deadline_s
    while not condition():
        require(time.monotonic() < deadline, f"{what} took over {deadline_s:g} s")
        time.sleep(poll_s)
