"""Puts series and regressions into words that are the same in the terminal, in the webhook and on pages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from nxlab.documents.export import has_real_times
from nxlab.readings import ListedReading, Metric, costs, metric_of, value_of
from nxlab.report import outcome_wording, wording
from nxlab.report.wording import change, count

if TYPE_CHECKING:
    from nxlab.documents.nightly import (
        Change,
        Evidence,
        FindingSummary,
        IncidentSummary,
        Latest,
        Night,
        Point,
        Rerun,
        ScoreMove,
        Series,
        SeriesName,
    )

_Listed = Literal["measured", "regressed", "improved", "still_open", "failed", "not_run"]
TEST_HEADERS = ["test", "device", "verdict", ">change", "interval", ">launches"]
_TESTS = {
    "artifacts": "new against last good",
    "phone": "last good against its history",
    "sibling": "the same, on a sibling",
}


def minute(moment: str | None) -> str:
    return f"{moment[:10]} {moment[11:16]} UTC" if moment else "-"


def series_name(series: SeriesName) -> str:
    name = f"{series['suite']}/{series['name']}" if series["suite"] else series["name"]
    name = outcome_wording.marked(name, bool(series.get("timing_only")))
    return f"{name} on {series['model']}{' (virtual)' if series['virtual'] else ''}"


def tally(night: Night, *, zeros: bool = True) -> str:
    keys: tuple[_Listed, ...] = ("measured", "regressed", "improved", "still_open", "failed", "not_run")
    incidents = sum(one["open"] for one in night["incidents"])
    return ", ".join(
        f"{len(night[key])} {key.replace('_', ' ')}"
        for key in keys
        if night[key] or key == "measured" or (zeros and key != "still_open")
    ) + (f", {count(incidents, 'open incident')}" if incidents else "")


def standing(found: FindingSummary | IncidentSummary) -> str:
    """Gives the words that follow a regression's or an incident's name."""
    by = f" by {found['closed_by']}" if found["closed_by"] else ""
    why = f": {found['reason']}" if found["reason"] else ""
    return f" is {found['state']}{by}{why}"


def backend(series: SeriesName) -> str:
    """A series' variant names its backend, unless that is NX."""
    return dict(word.partition("=")[::2] for word in series["variant"].split()).get("backend", "nx")


def is_emulated(series: SeriesName) -> bool:
    return not has_real_times(series["kind"], backend(series))


def sensitivity(series: Series) -> str:
    found = series["sensitivity"]
    return f"sees changes from {found['least_change_percent']:.1f} %" if found else ""


def score_name(name: str, score: ListedReading | ScoreMove) -> str:
    output = f" of output {score['output']}" if score["output"] else ""
    return f"{name}{output} against {score['against']}"


def columns(results: Sequence[Point] | Sequence[Latest]) -> list[Metric]:
    """Lists the costs that any of the results has."""
    return [
        one for one in costs() if any(value_of(result["readings"], one) is not None for result in results)
    ]


def cell(result: Point | Latest, metric: Metric) -> str:
    return metric.shown(value_of(result["readings"], metric))


@dataclass(frozen=True)
class Track:
    """A track follows one metric along a series."""

    title: str
    metric: Metric
    by_point: dict[int, float]

    @property
    def heading(self) -> str:
        return self.title if self.metric.is_score else self.title[0].upper() + self.title[1:]

    def caption(self, is_emulated: bool) -> str:
        metric = self.metric
        if metric.is_score:
            return f"{'lower' if metric.higher_is_worse else 'higher'} is better"
        unit = "" if metric.unit in ("", metric.name) else f"{metric.unit}, "
        return unit + (metric.on_virtual if is_emulated else "measured")


def tracks(points: Sequence[Point]) -> list[Track]:
    """The costs come first. A later data set has tracks of its own, since its scores start afresh."""
    found: dict[str, Track] = {}
    numbers: dict[str, int] = {}
    for point in points:
        for reading in point["readings"]:
            metric = metric_of(reading["metric"])
            title = metric.title
            if "against" in reading:
                number = numbers.setdefault(reading["dataset"], len(numbers) + 1)
                title = score_name(metric.name, reading) + (f", data set {number}" if number > 1 else "")
            found.setdefault(title, Track(title, metric, {})).by_point[point["id"]] = reading["value"]
    return sorted(found.values(), key=lambda track: track.metric.is_score)


def what_moved(found: Evidence | Change) -> str:
    score = found["score"]
    return score_name(found["metric"], score) if score else found["metric"]


def how_far(found: Evidence | Change) -> str:
    score = found["score"]
    return (
        wording.score_number(found["metric"], score["difference"], "+") if score else change(found["ratio"])
    )


def value_at(evidence: Evidence, point: Point) -> str:
    """Gives the point's figure for the metric that moved."""
    name, moved = evidence["metric"], evidence["score"]
    wanted = (name, moved["output"], moved["against"]) if moved else (name, None, None)
    values = {
        (one["metric"], one.get("output"), one.get("against")): one["value"] for one in point["readings"]
    }
    return metric_of(name).shown(values.get(wanted))


def summary(series: SeriesName, evidence: Sequence[Evidence]) -> str:
    confirmed = [one for one in evidence if one["state"] == "confirmed"]
    moves = ", ".join(
        f"{what_moved(one)} {how_far(one)}{' by drift' if one['kind'] == 'drift' else ''}"
        for one in confirmed or evidence
    )
    causes = {
        f"phone {one['device']}" if cause == "phone" else cause: None
        for one in confirmed
        for cause in one["causes"]
    }
    text = f"{series_name(series)}: {moves}"
    if causes:
        return f"{text}; cause: {', '.join(causes)}"
    if watch := evidence[0]["watch"]:
        return (
            f"{text}; watching {evidence[0]['device']}: night {watch['nights']} of at least {watch['needed']}"
        )
    return text


def test_row(test: Rerun, metric: str) -> list[str]:
    """Gives a test's cells under TEST_HEADERS."""
    (low, high), nights, difference = test["interval"], test["nights"], test["difference"]
    ran = test["launches"] or nights
    moved = change(test["ratio"]) if difference is None else wording.score_number(metric, difference, "+")
    return [
        _TESTS[test["test"]] + (f", {count(nights, 'night')}" if nights else ""),
        test["device"] or "-",
        test["verdict"] if ran else "not run",
        moved if ran else "-",
        "-" if low is None or high is None else f"{change(low)} to {change(high)}",
        str(test["launches"]),
    ]
