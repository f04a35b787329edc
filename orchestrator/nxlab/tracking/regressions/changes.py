"""How far each series' latest point is from its baseline. It is for dashboards, and is no verdict."""

import statistics

from nxlab.readings import Metric, costs
from nxlab.stats.baseline import LEVEL_STARTS, PHONE_STARTS
from nxlab.store import regressions, series
from nxlab.store.database import Connection
from nxlab.store.nightly_records import PointRecord

_BASELINE_POINTS = 20


def refresh(connection: Connection, series_id: str) -> None:
    ratios: dict[str, float] = {}
    for point in series.last_timely_points(connection, series_id, 1):
        for metric in costs():
            if (value := _value(point, metric)) and (baseline := _baseline(connection, point, metric)):
                ratios[metric.name] = value / baseline
    series.set_changes(connection, series_id, ratios)


def _baseline(connection: Connection, point: PointRecord, metric: Metric) -> float | None:
    """The median of the level's earlier points or, while a regression is open, of those before it."""
    kin = series.kin(connection, point.series_id)  # so that changed conditions do not hide a slowdown
    last_good = [
        evidence["last_good"]["id"]
        for one in regressions.open_of(connection, *kin)
        if one.direction == "regressed"
        and (evidence := one.evidence.get(metric.name))
        and evidence["state"] != "cleared"
    ]
    window = series.timely_window(connection, kin, min([point.id, *last_good]), _BASELINE_POINTS, [])

    def starts_level(one: PointRecord) -> bool:
        mark = one.marks.get(metric.name)
        return mark in LEVEL_STARTS or (mark in PHONE_STARTS and one.device == point.device)

    start = max((n for n, one in enumerate(window) if starts_level(one)), default=0)
    level = [one for one in window[start:] if _value(one, metric)]
    if metric.sampled_by == "capture":  # an operator that leaves NX takes its cycles with it
        level = [one for one in level if one.provenance.get("off_nx") == point.provenance.get("off_nx")]
    earlier = [one for one in level if one.id != point.id] or level
    # Phones of one model differ by a few per cent, which is no change.
    values = [
        _value(one, metric) for one in [one for one in earlier if one.device == point.device] or earlier
    ]
    return statistics.median(values) if values else None


def _value(point: PointRecord, metric: Metric) -> float:
    """0 if it has none to go by."""
    reading = point.readings.get(metric.name)
    return reading.value if reading and not reading.disputed else 0
