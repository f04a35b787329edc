"""Says how a job ended: in one word, in a headline that tells what was established, and in a list of jobs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from nxlab.documents.checks import OUTPUTS, QUALITY, Check, Error
from nxlab.documents.jobs import Job, JobSummary, ListedJob, Measurement, MetricVerdict, Run
from nxlab.readings import costs, metric_of
from nxlab.report import wording

TIMING_ONLY = "timing only"
# These are findings about the model, and nothing broke.
_FINDINGS = {
    "regressed": "regressed",
    "too-slow": "over budget",
    "overheated": "overheated",
    "wrong-output": "wrong output",
    "unchecked": "unchecked",
    "unsteady-output": "unsteady output",
    "not-judged": "not published",
    "forbidden": "refused",
    "low-score": "low score",
    "partial-delegation": "partly delegated",
}
_OUTPUT = re.compile(r"\boutput_\d+\b(?![.\w]\w)")
_MAX_NAMED = 3
_SYNTHETIC = "synthetic: these counters come from a virtual device and were not measured"
CHECK_HEADERS = ["verdict", "compared", "on", "found"]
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
_COMMIT_CHARS = 8
_TELLING = ("top1", "psnr", "ssim")
_PARENTS = {
    "variant": "{}",
    "cell": "night {}",
    "baseline": "night {}",
    "confirmation": "confirming {}",
    "bisection": "bisection {}",
    "rerun": "rerun of {}",
}


def of_job(job: JobSummary) -> str:
    """A comparison that ran to its end is known by its verdict."""
    if job["state"] == "passed" and job["over_budget"]:
        return "over budget"
    return job["verdict"] if job["verdict"] and _is_judged(job["state"], job["error"]) else job["state"]


def of_run(run: Run) -> str:
    return run["verdict"] if run["verdict"] and _is_judged(run["state"], run["error"]) else run["state"]


def _is_judged(state: str, error: Error | None) -> bool:
    return state == "passed" or (error is not None and error["code"] == "regressed")


def marked(name: str, timing_only: bool) -> str:
    """Marks a job's name, or a published one, if its quality was not judged."""
    return f"{name} ({TIMING_ONLY})" if timing_only else name


def is_own_error(job: Job) -> bool:
    """Says whether the job failed before or after its runs, so that none of them shows why."""
    return job["error"] is not None and all(run["error"] != job["error"] for run in job["runs"])


def open_questions(run: Run) -> list[str]:
    """Says what could not be established, with the cure. The run's error has those that failed it."""
    lacking = [one for one in run["checks"] if one["result"] == "not-made" and one["needed_for"] != "nothing"]
    return [] if run["error"] else list(dict.fromkeys(one["message"] for one in lacking))


def check_row(check: Check) -> list[str]:
    """Gives a check's cells under CHECK_HEADERS."""
    return [check["result"].replace("-", " "), check["compared"], check["samples"], check["message"]]


def fault(error: Error) -> str:
    return _FINDINGS.get(error["code"], f"{error['kind']} fault")


def warnings(job: Job) -> list[str]:
    """What is said of several outputs alike is said once."""
    groups: dict[str, list[str]] = defaultdict(list)
    for message in wording.warnings(job):
        groups[_OUTPUT.sub("", message, count=1)].append(message)
    return [_merged(messages) for messages in groups.values()]


def with_notes(job: Job) -> list[str]:
    """Lists the warnings and then the subjects' notes, for a summary that has no other place for those."""
    notes = (note for subject in job["subjects"] for note in subject["notes"])
    return list(dict.fromkeys([*warnings(job), *notes]))


def _merged(messages: list[str]) -> str:
    others = [found[0] for message in messages[1:] if (found := _OUTPUT.search(message))]
    return messages[0] + (f" The same goes for {_names(others, 'output')}." if others else "")


def output_checks(result: Measurement) -> list[str]:
    """Gives each failure in full. Outputs that fared alike share a line, as do many that passed."""
    checks = result["outputs"]["checks"]
    passed = [check for check in checks if check["passed"]]
    varied = len({check["message"] for check in passed}) > 2
    groups: dict[str, list[str]] = defaultdict(list)
    for check in checks:
        groups["within tolerance" if varied and check["passed"] else check["message"]].append(check["name"])
    return [f"{_names(names, 'output')}: {message}" for message, names in groups.items()]


def _names(names: list[str], noun: str) -> str:
    if len(names) <= _MAX_NAMED:
        return ", ".join(names)
    return f"{names[0]} and {wording.count(len(names) - 1, 'more ' + noun)}"


def notes(results: Iterable[Measurement]) -> list[str]:
    """Lists notes, but not a virtual device's own warning, which the notice beside every result repeats."""
    said = dict.fromkeys(note for result in results for note in wording.notes(result))
    return [note for note in said if note != _SYNTHETIC]


def headline(job: Job) -> str:
    return headline_of_runs(job, job["runs"])


def headline_of_runs(job: Job, runs: Sequence[Run]) -> str:
    """Over several devices, it says the worst."""
    measured = [run for run in runs if run["latency_ms"]]
    if not measured:
        if job["finished_at"] is None:
            return "Nothing is measured yet."
        return "Exported; not run." if job["state"] == "passed" else "Nothing was measured."
    checks = [one for run in measured for one in run["checks"]]
    parts = [*(_compared if job["kind"] == "compare" else _timed)(job, measured, checks)]
    parts += dict.fromkeys(
        _UNMET[one["name"]]
        for one in checks
        if one["name"] in _UNMET and one["result"] != "held" and one["code"] != "partial-delegation"
    )
    if missing := len(runs) - len(measured):
        parts.append(f"no result from {wording.count(missing, 'device')}")
    line = "; ".join(filter(None, parts))
    return f"{line[0].upper()}{line[1:]}."


def _timed(job: Job, runs: Sequence[Run], checks: Sequence[Check]) -> Iterator[str]:
    yield "timed in part" if runs[0]["left_out"] else "timed"
    yield _quality(job, checks)
    yield _expected(runs) or f"output {wording.output_state(runs[0])}"
    slowest = max((run["latency_ms"] for run in runs if run["latency_ms"]), key=lambda one: one["median"])
    yield f"{wording.ms(slowest['median'])} {slowest['source']}{' at worst' if runs[1:] else ''}{_how(runs[0])}"
    if (quality := runs[0]["quality"]) and quality["scores"]:
        where = f" on {wording.run_name(runs[0])}" if runs[1:] else ""
        yield wording.score_line(quality["scores"][0], quality) + where


def _how(run: Run) -> str:
    """A figure is of the whole model on NX, unless this says otherwise."""
    if run["left_out"]:
        return f", without {wording.count(len(run['left_out']), 'operator')} left to the CPU"
    return f" on {run['backend']}" if run["backend"] != "nx" else ""


def _compared(job: Job, runs: Sequence[Run], checks: Sequence[Check]) -> Iterator[str]:
    rows = [row for run in runs if run["comparison"] for row in run["comparison"]["results"]]
    outputs = [row for row in rows if row["metric"] == OUTPUTS]
    if (backends := dict.fromkeys(one["backend"] for one in reversed(job["subjects"]))).keys() != {"nx"}:
        yield f"on {' against '.join(backends)}"
    if runs[0]["left_out"]:
        yield "partitions only"
    is_changed = any(row["changed"] for row in outputs)
    yield _worst([row for row in rows if metric_of(row["metric"]).is_speed], _SPEED)
    for metric in (one for one in costs() if not one.is_speed):
        moved = [row for row in rows if row["metric"] == metric.name and row["verdict"] != "same"]
        if worst := _worst_row(moved):
            is_decided = worst["verdict"] != "inconclusive"
            yield f"{metric.title} {wording.change(worst['ratio']) if is_decided else 'undecided'}"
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
        yield "whether for better or worse is not known" if is_changed else "these samples prove little"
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
        return f"quality not judged ({TIMING_ONLY})"
    held = list(dict.fromkeys(one["samples"] for one in own if one["result"] == "held"))
    if any(one["result"] == "not-made" for one in own):
        return "quality not judged" + (" in full" if held else "")
    return f"quality holds on {' and '.join(held[:2])}" if held else ""


def _expected(runs: Sequence[Run]) -> str:
    sides = [side for run in runs for side in ([run["comparison"]["a"], run] if run["comparison"] else [run])]
    if any(side["outputs"]["passed"] is False for side in sides):
        return "WRONG output"
    return "output unchecked" if any(side["outputs"]["passed"] is None for side in sides) else ""


def _worst_row(rows: Sequence[MetricVerdict]) -> MetricVerdict | None:
    return min(
        rows,
        key=lambda row: (_WORST_FIRST.index(row["verdict"]), -abs((row["ratio"] or 1) - 1)),
        default=None,
    )


def _worst(results: Sequence[MetricVerdict], words: dict[str, str]) -> str:
    """Names the worst verdict among the metrics and devices, with its largest change."""
    if not (worst := _worst_row(results)):
        return ""
    metric, _, _, _, change, *_ = wording.verdict_row(worst)
    moved = worst["verdict"] in ("regressed", "improved")
    return words[worst["verdict"]] + (f" ({metric} {change})" if moved else "")


def listed_latency(job: ListedJob) -> str:
    in_part = any(one["in_part"] for one in job["figures"])
    return _span([one["latency_ms"] for one in job["figures"]], wording.ms) + " in part" * in_part


def listed_cycles(job: ListedJob) -> str:
    return _span([one["cycles"] for one in job["figures"] if one["cycles"] is not None], "{:,.0f}".format)


def listed_quality(job: ListedJob) -> str:
    """Gives the score that says most. One against the float model says so, as it tells nothing of the targets."""
    scores = [score for one in job["figures"] for score in one["scores"]]
    if not scores:
        return "not judged" if job["timing_only"] and job["figures"] else ""
    chosen = min(scores, key=lambda one: telling(one["name"], one["output"], one["against"]))
    values = [
        one["value"]
        for one in scores
        if (one["name"], one["output"], one["against"])
        == (chosen["name"], chosen["output"], chosen["against"])
    ]
    figures = _span(values, lambda value: wording.score_number(chosen["name"], value))
    return f"{chosen['name']} {figures}{' to float' if chosen['against'] == 'float' else ''}"


def telling(name: str, output: int, against: str) -> tuple[bool, int, int]:
    """Sorts scores so that the one to show in a list comes first."""
    return against != "target", output, [*_TELLING, name].index(name)


def other_backends(job: ListedJob) -> list[str]:
    return sorted({one["backend"] for one in job["figures"]} - {"nx"})


def part_of(job: JobSummary) -> str:
    return _PARENTS[job["role"]].format(job["parent"]) if job["role"] and job["parent"] else ""


def _span(values: Sequence[float], spelt: Callable[[float], str]) -> str:
    """Over several devices, it gives the least and the most."""
    return " – ".join(dict.fromkeys(map(spelt, (min(values), max(values))))) if values else ""


def commit(labels: Mapping[str, str]) -> str:
    """A + marks changes that were not committed."""
    dirty = "commit" in labels and labels.get("dirty", "").lower() not in ("", "no", "false", "0")
    return labels.get("commit", "")[:_COMMIT_CHARS] + "+" * dirty


def variants(listed: Sequence[str]) -> list[str]:
    """Gives each series' variant without the settings that all of them share, which tell none apart."""
    parts = [variant.split() for variant in listed]
    shared = set.intersection(*map(set, parts)) if parts else set()
    return [" ".join(word for word in words if "=" not in word or word not in shared) for words in parts]
