"""Series and regressions in words, the same in the terminal, in the webhook and on pages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nxlab.readings import METRICS
from nxlab.report import outcome_wording, wording
from nxlab.report.wording import change, count, ms

if TYPE_CHECKING:
    from nxlab.documents.nightly import Change, Evidence, Point, Rerun, ScoreMove, SeriesName, TrackedScore

TEST_HEADERS = ["test", "device", "verdict", ">change", "interval", ">launches"]
_TESTS = {
    "artifacts": "new against last good",
    "phone": "last good against its history",
    "sibling": "the same, on a sibling",
}


def minute(moment: str) -> str:
    return f"{moment[:10]} {moment[11:16]} UTC"


def cycles(total: float | None) -> str:
    return "-" if total is None else f"{total:,.0f}"


def series_name(series: SeriesName) -> str:
    name = f"{series['suite']}/{series['name']}" if series["suite"] else series["name"]
    name = outcome_wording.marked(name, bool(series.get("timing_only")))
    return f"{name} on {series['model']}{' (virtual)' if series['virtual'] else ''}"


def score_name(name: str, score: TrackedScore | ScoreMove) -> str:
    output = f" of output {score['output']}" if score["output"] else ""
    return f"{name}{output} against {score['against']}"


def score_value(score: TrackedScore) -> str:
    return wording.score_number(score["name"], score["value"])


def better(score: TrackedScore) -> str:
    return f"{'lower' if METRICS[score['name']].higher_is_worse else 'higher'} is better"


def score_tracks(points: Sequence[Point]) -> dict[str, list[tuple[Point, TrackedScore]]]:
    """Each score's points, by title. A later data set has a track of its own, since it starts afresh."""
    tracks: dict[str, list[tuple[Point, TrackedScore]]] = {}
    numbers: dict[str, int] = {}
    for point in points:
        for score in point["scores"]:
            number = numbers.setdefault(score["dataset"], len(numbers) + 1)
            title = score_name(score["name"], score) + (f", data set {number}" if number > 1 else "")
            tracks.setdefault(title, []).append((point, score))
    return tracks


def what_moved(found: Evidence | Change) -> str:
    score = found["score"]
    return score_name(found["metric"], score) if score else found["metric"]


def how_far(found: Evidence | Change) -> str:
    score = found["score"]
    return (
        wording.score_number(found["metric"], score["difference"], "+") if score else change(found["ratio"])
    )


def value_at(evidence: Evidence, point: Point) -> str:
    """The point's figure for the metric that moved."""
    if not (moved := evidence["score"]):
        return ms(point["latency_ms"]) if evidence["metric"] == "latency" else cycles(point["cycles"])
    wanted = evidence["metric"], moved["output"], moved["against"]
    alike = (one for one in point["scores"] if (one["name"], one["output"], one["against"]) == wanted)
    return score_value(next(alike))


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


def test_row(test: Rerun, metric: str = "") -> list[str]:
    """Under TEST_HEADERS."""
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
