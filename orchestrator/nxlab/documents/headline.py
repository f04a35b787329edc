"""A result's first line: what was established, and what was not."""

from collections.abc import Iterator, Sequence

from nxlab.documents import outcome_wording, quality_wording, wording
from nxlab.documents.checks import OUTPUTS, QUALITY, Check
from nxlab.documents.jobs import Job, MetricVerdict, Run

_WORST_FIRST = ("regressed", "inconclusive", "improved", "same")
_SPEED = {
    "regressed": "slower",
    "inconclusive": "speed undecided",
    "improved": "faster",
    "same": "same speed",
}
_QUALITY = {
    "regressed": "worse quality",
    "inconclusive": "quality undecided",
    "improved": "better quality",
    "same": "same quality",
}
_UNMET = {
    "holder": "not shown to be as good as what holds its tag",
    "steady": "outputs differ between launches",
    "budget": "over --max-latency",
    "sustain": "overheated",
    "capture": "no NX cycles",
    "mlia": "cycles not confirmed",
}


def of_job(job: Job) -> str:
    return of_runs(job, job["runs"])


def of_runs(job: Job, runs: Sequence[Run]) -> str:
    """Over several devices, it says the worst."""
    measured = [run for run in runs if run["latency_ms"]]
    if not measured:
        if job["finished_at"] is None:
            return "Nothing is measured yet."
        return "Exported; not run." if job["state"] == "passed" else "Nothing was measured."
    checks = [one for run in measured for one in run["checks"]]
    parts = [*(_compared if job["kind"] == "compare" else _timed)(job, measured, checks)]
    parts += dict.fromkeys(
        _UNMET[one["name"]] for one in checks if one["name"] in _UNMET and one["result"] != "held"
    )
    if missing := len(runs) - len(measured):
        parts.append(f"no result from {wording.count(missing, 'device')}")
    line = "; ".join(filter(None, parts))
    return f"{line[0].upper()}{line[1:]}."


def _timed(job: Job, runs: Sequence[Run], checks: Sequence[Check]) -> Iterator[str]:
    yield "timed"
    yield _quality(job, checks)
    yield _expected(runs) or f"output {wording.output_state(runs[0])}"
    slowest = max((run["latency_ms"] for run in runs if run["latency_ms"]), key=lambda one: one["median"])
    yield f"{wording.ms(slowest['median'])} {slowest['source']}{' at worst' if runs[1:] else ''}"
    if (quality := runs[0]["quality"]) and quality["scores"]:
        where = f" on {wording.run_name(runs[0])}" if runs[1:] else ""
        yield quality_wording.score_line(quality["scores"][0], quality) + where


def _compared(job: Job, runs: Sequence[Run], checks: Sequence[Check]) -> Iterator[str]:
    rows = [row for run in runs if run["comparison"] for row in run["comparison"]["results"]]
    outputs = [row for row in rows if row["metric"] == OUTPUTS]
    is_changed = any(row["changed"] for row in outputs)
    yield _worst([row for row in rows if row["metric"] in ("latency", "cycles")], _SPEED)
    yield "outputs changed" if is_changed else "same outputs" if outputs else "outputs not compared"
    # Two different models may each be true to their own float model, so such a score tells only of a fall.
    scores = [
        row
        for row in rows
        if row.get("against") == "target" or ("against" in row and row["verdict"] != "same")
    ]
    own = _quality(job, checks)
    if any(one["name"] == QUALITY and one["result"] == "failed" for one in checks):
        yield own
    elif any(row["verdict"] == "inconclusive" for row in outputs) and not any(
        row["verdict"] == "regressed" for row in scores
    ):
        yield "whether for better or worse is not known"
    else:
        yield _worst(scores, _QUALITY) or own or ("" if outputs else "quality not judged")
    if job["subjects"][0]["timing_only"] and not job["timing_only"]:
        yield "A was timing only, so its quality was never judged"
    yield _expected(runs)


def _quality(job: Job, checks: Sequence[Check]) -> str:
    own = [one for one in checks if one["name"] == QUALITY]
    if any(one["result"] == "failed" for one in own):
        return "quality NOT good enough"
    if job["timing_only"]:
        return f"quality not judged ({outcome_wording.TIMING_ONLY})"
    held = list(dict.fromkeys(one["samples"] for one in own if one["result"] == "held"))
    if any(one["result"] == "not-made" for one in own):
        return "quality not judged" + (" in full" if held else "")
    return f"quality holds on {' and '.join(held[:2])}" if held else ""


def _expected(runs: Sequence[Run]) -> str:
    sides = [side for run in runs for side in ([run["comparison"]["a"], run] if run["comparison"] else [run])]
    if any(side["outputs"]["passed"] is False for side in sides):
        return "WRONG output"
    return "output unchecked" if any(side["outputs"]["passed"] is None for side in sides) else ""


def _worst(results: Sequence[MetricVerdict], words: dict[str, str]) -> str:
    """The worst verdict among the metrics and devices, with its largest change."""
    if not results:
        return ""
    worst = min(
        results, key=lambda result: (_WORST_FIRST.index(result["verdict"]), -abs((result["ratio"] or 1) - 1))
    )
    metric, _, _, _, change, *_ = wording.verdict_row(worst)
    moved = worst["verdict"] in ("regressed", "improved")
    return words[worst["verdict"]] + (f" ({metric} {change})" if moved else "")
