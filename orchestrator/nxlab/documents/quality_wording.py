"""Scores in words, the same in the terminal, in reports and on pages."""

from collections.abc import Iterator

from nxlab.documents.jobs import MetricVerdict
from nxlab.documents.quality import IN_DECIBELS, Quality, Score

_AGAINST = {"target": "the targets", "float": "the float model"}


def number(name: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.2f} dB" if name in IN_DECIBELS else f"{value:{sign}.4f}"


def title(score: Score, quality: Quality) -> str:
    several = any(one["output"] for one in quality["scores"])
    output = f" of output {score['output']}" if several else ""
    return f"{score['name']}{output} against {_AGAINST[score['against']]}"


def score_line(score: Score, quality: Quality) -> str:
    own = "" if score["float"] is None else f" (float model: {number(score['name'], score['float'])})"
    return f"{title(score, quality)}: {number(score['name'], score['value'])}{own}"


def facts(quality: Quality | None) -> Iterator[tuple[str, str]]:
    """Labelled lines; only the first has its label."""
    if quality:
        yield "quality", f"over {quality['samples']} sample{'s' * (quality['samples'] != 1)}"
        yield from (("", score_line(score, quality)) for score in quality["scores"])


def metric_name(result: MetricVerdict) -> str:
    output = f" of output {result['output']}" if result["output"] else ""
    return f"{result['metric']}{output} against {result['against']}"


def verdict_row(result: MetricVerdict) -> list[str]:
    """A score's row of a comparison, under wording.VERDICT_HEADERS."""
    name, (low, high) = result["metric"], result["difference_interval"]
    return [
        metric_name(result),
        result["verdict"],
        number(name, result["a"]),
        number(name, result["b"]),
        number(name, result["difference"], "+"),
        "-" if low is None or high is None else f"{number(name, low, '+')} to {number(name, high, '+')}",
        f"{result['launches']} sample{'s' * (result['launches'] != 1)}",
    ]
