"""A series' latest result, the points in a regression's evidence and a night's results gain their readings."""

from typing import Any

from nxlab.store.rewriting import fill, rewrite

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    rewrite("series", "latest", _list)
    rewrite("findings", "evidence", _of_evidence)
    rewrite("nights", "report", _of_night)


def _of_night(report: dict[str, Any] | None) -> None:
    for one in report["measured"] if report else ():
        _list(one)


def _of_evidence(evidence: dict[str, Any]) -> None:
    for one in evidence.values():
        _list(one["last_good"])
        _list(one["first_bad"])


def _list(result: dict[str, Any]) -> None:
    readings = [{"metric": "latency", "unit": "ms", "value": result["latency_ms"]}]
    if result["cycles"] is not None:
        readings.append({"metric": "cycles", "unit": "cycles", "value": result["cycles"]})
    for score in result.get("scores", ()):  # a night has none
        unit = "dB" if score["name"] in ("psnr", "tpsnr") else ""
        rest = {key: score[key] for key in ("value", "output", "against", "dataset")}
        readings.append({"metric": score["name"], "unit": unit, **rest})
    fill(result, readings=readings)
