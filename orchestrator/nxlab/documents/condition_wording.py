"""Warm-up, sustained runs and operators off NX in words, which say only what was observed."""

from collections.abc import Iterator

from nxlab.documents import placement
from nxlab.documents.conditions import Sustained, Warmup
from nxlab.documents.jobs import Measurement
from nxlab.documents.results import Latency

# In the order in which they stand for NX, which is part of the GPU. An NPU is another part of the chip.
SENSOR_NAMES = {"gpu": "GPU", "npu": "NPU", "skin": "skin", "battery": "battery"}
_LEAST_FOR_SLOWING = 3  # windows: an opening one, and two slow ones


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{round(seconds, 1):g} s"


def warmup(value: Warmup) -> str:
    why = {True: "until times settled", False: "the most allowed; times had NOT settled", None: "as given"}
    return f"{value['iterations']:,} iteration{'s' * (value['iterations'] != 1)}, {why[value['settled']]}"


def budgeted_ms(latency: Latency, sustained: Sustained | None) -> float:
    """What --max-latency bounds. Each sample of sustained runs is one run's worst window."""
    return latency["max"] if sustained else latency["median"]


def slowing(value: Sustained) -> str:
    after_s = value["slowed_after_s"]
    if len(value["series"]) < _LEAST_FOR_SLOWING:
        return "too few windows to tell if it slowed"
    return "no lasting slowdown" if after_s is None else f"slowed after {duration(after_s)}"


def length(value: Sustained) -> str:
    stopped = ", stopped at the safe temperature" if value["ended"] == "unsafe" else ""
    return f"{duration(value['series'][-1]['at_s'])}{stopped}"


def temperatures(value: Sustained) -> str | None:
    known = [window["temperature_c"] for window in value["series"] if window["temperature_c"] is not None]
    if not known or not value["sensor"]:
        return None
    return f"{SENSOR_NAMES[value['sensor']]} {known[0]:.1f} °C at first, {max(known):.1f} °C at most"


def sustained(value: Sustained) -> str:
    parts = [
        f"{length(value)}: stability {100 * value['stability']:.1f} %",
        slowing(value),
        temperatures(value),
        f"busy {100 * value['busy']:.0f} % of the time",
    ]
    return "; ".join(filter(None, parts))


def sparkline(values: list[float], width: int = 60) -> str:
    """From zero, so that noise does not look like throttling. A column is the highest of what it covers."""
    step = -(-len(values) // width)
    columns = [max(values[at : at + step]) for at in range(0, len(values), step)]
    return "".join("▁▂▃▄▅▆▇█"[max(0, round(8 * value / max(columns)) - 1)] for value in columns)


def facts(result: Measurement) -> Iterator[tuple[str, str]]:
    """Yields labelled lines."""
    if found := result["warmup"]:
        yield "warm-up", warmup(found)
    if run := result["sustained"]:
        latencies_ms = [window["latency_ms"] for window in run["series"]]
        yield "sustained", sustained(run)
        yield (
            "",
            f"{sparkline(latencies_ms)} from {min(latencies_ms):.4g} ms; the latency is the worst window's",
        )
    if operators := result["off_nx"]:
        yield "off NX", f"{placement.listed(operators)}; in the latency, and not in the cycles"
