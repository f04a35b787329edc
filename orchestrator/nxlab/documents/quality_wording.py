"""Scores in words, the same in the terminal, in reports and on pages."""

from collections.abc import Iterator

from nxlab.documents.jobs import MetricVerdict
from nxlab.documents.quality import IN_DECIBELS, FrameScores, Quality, Score

_BLOCKS = "▁▂▃▄▅▆▇█"
_BLOCKS_ACROSS = 40
_AGAINST = {"target": "the targets", "float": "the float model"}


def number(name: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.2f} dB" if name in IN_DECIBELS else f"{value:{sign}.4f}"


def title(score: Score | FrameScores, quality: Quality) -> str:
    several = any(one["output"] for one in quality["scores"])
    output = f" of output {score['output']}" if several else ""
    return f"{score['name']}{output} against {_AGAINST[score['against']]}"


def score_line(score: Score, quality: Quality) -> str:
    own = "" if score["float"] is None else f" (float model: {number(score['name'], score['float'])})"
    return f"{title(score, quality)}: {number(score['name'], score['value'])}{own}"


def extent(quality: Quality, frames: list[FrameScores] | None) -> str:
    return f"{quality['samples']} {'frame' if frames else 'sample'}{'s' * (quality['samples'] != 1)}"


def main_courses(frames: list[FrameScores] | None) -> list[FrameScores]:
    """For each output and reference, the one score that best shows error building up."""
    chosen: dict[tuple[int, str], FrameScores] = {}
    for one in sorted(frames or (), key=lambda one: (one["output"], one["name"] != "psnr")):
        chosen.setdefault((one["output"], one["against"]), one)
    return list(chosen.values())


def facts(quality: Quality | None, frames: list[FrameScores] | None = None) -> Iterator[tuple[str, str]]:
    """Labelled lines; only the first of a group has its label."""
    if quality:
        yield "quality", f"on {extent(quality, frames)}"
        yield from (("", score_line(score, quality)) for score in quality["scores"])
        for n, one in enumerate(main_courses(frames)):
            yield "" if n else "by frame", f"{along(one)}  {title(one, quality)}"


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


def least_effects(results: list[MetricVerdict]) -> str:
    said = [
        f"{one['metric']} {one['least_effect']:g}{' dB' * (one['metric'] in IN_DECIBELS)}"
        for one in results
        if "against" in one
    ]
    return (
        f"Scores are means over the samples. Least effects: {', '.join(dict.fromkeys(said))}." if said else ""
    )


def fall(result: MetricVerdict) -> str:
    name = result["metric"]
    return f"{metric_name(result)} from {number(name, result['a'])} to {number(name, result['b'])}"


def along(frames: FrameScores) -> str:
    """A score's course over a sequence, as a line of blocks. Higher is larger."""
    values, name = frames["values"], frames["name"]
    shown = values[:: -(-len(values) // _BLOCKS_ACROSS)]
    low, high = min(values), max(values)
    blocks = "".join(
        _BLOCKS[round((len(_BLOCKS) - 1) * (value - low) / (high - low or 1))] for value in shown
    )
    return f"{number(name, values[0])} {blocks} {number(name, values[-1])}"


def rows(quality: Quality) -> list[list[str]]:
    """Under HEADERS."""
    return [
        [
            title(one, quality),
            number(one["name"], one["value"]),
            number(one["name"], one["float"]),
            str(one["worst_sample"]),
        ]
        for one in quality["scores"]
    ]


HEADERS = ["score", ">device", ">float model", ">worst sample"]
