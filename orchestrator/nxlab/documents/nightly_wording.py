"""Series and regressions in words, the same in the terminal, in the webhook and on pages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nxlab.documents.wording import change

if TYPE_CHECKING:
    from nxlab.documents.nightly import Evidence, Rerun, SeriesName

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
    return f"{name} on {series['model']}{' (virtual)' if series['virtual'] else ''}"


def summary(series: SeriesName, evidence: Sequence[Evidence]) -> str:
    confirmed = [one for one in evidence if one["state"] == "confirmed"]
    moves = ", ".join(
        f"{one['metric']} {change(one['ratio'])}{' by drift' if one['kind'] == 'drift' else ''}"
        for one in confirmed or evidence
    )
    causes = {
        f"phone {one['device']}" if cause == "phone" else cause: None
        for one in confirmed
        for cause in one["causes"]
    }
    return f"{series_name(series)}: {moves}" + (f"; cause: {', '.join(causes)}" if causes else "")


def test_row(test: Rerun) -> list[str]:
    """Under TEST_HEADERS."""
    low, high = test["interval"]
    return [
        _TESTS[test["test"]],
        test["device"] or "-",
        test["verdict"] if test["launches"] else "not run",
        change(test["ratio"]) if test["launches"] else "-",
        "-" if low is None or high is None else f"{change(low)} to {change(high)}",
        str(test["launches"]),
    ]
