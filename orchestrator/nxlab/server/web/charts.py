"""Where things go in the pages' SVG charts. The templates draw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_TICKS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    decimals: int

    @classmethod
    def over(cls, values: Sequence[float]) -> "Axis":
        """Round ticks around the values, which may all be equal."""
        low, high = min(values), max(values)
        # At least 2 % wide, so that noise in the last digit does not look like a change.
        margin = max((high - low) * 0.08, max(abs(low), abs(high)) * 0.01) or 1.0
        rough = (high - low + 2 * margin) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        first, last = math.floor((low - margin) / step), math.ceil((high + margin) / step)
        first = max(first, 0) if low >= 0 else first
        ticks = [n * step for n in range(first, last + 1)]
        return cls(ticks[0], ticks[-1], ticks, max(0, -math.floor(math.log10(step))))

    def at(self, value: float) -> float:
        """In percent of the axis."""
        return round(100 * (value - self.low) / (self.high - self.low), 3)

    def label(self, tick: float) -> str:
        return f"{tick:,.{self.decimals}f}"


@dataclass(frozen=True)
class Share:
    name: str
    cycles: float
    percent: float


def counter_shares(counters: dict[str, float], total: float, suffix: str, most: int = 10) -> list[Share]:
    """The largest counters of one kind. Units work at once, so the shares do not add up to 100."""
    named = {name.removesuffix("_cycles"): value for name, value in counters.items()}
    chosen = [(value, name) for name, value in named.items() if name.endswith(suffix) and name != "nx_active"]
    return [
        Share(name.removesuffix(suffix), value, 100 * value / total)
        for value, name in sorted(chosen, reverse=True)[:most]
        if value
    ]
