"""The commands that show a regression again, and find its commit. `job` is the bad point's.

The lab knows the files that options named only by their own names, so a path may need completing.
"""

import json
import shlex
from collections.abc import Iterable, Iterator

from nxlab.readings import MetricKey, score_key
from nxlab.stats.sequential import DEFAULT_MIN_EFFECT
from nxlab.store.nightly_records import PointRecord, SeriesRecord
from nxlab.store.records import JobRecord

_Option = tuple[str, object]  # None leaves it out, and True is a flag


def compare(
    series: SeriesRecord, key: MetricKey, good: PointRecord, bad: PointRecord, job: JobRecord | None
) -> str:
    settles = job and job.plan and job.plan.get("settle")  # the default, which --warmup would switch off
    runners = [one.provenance["runner_name"] for one in (good, bad)]
    given: list[_Option] = [
        ("device", f"id={bad.device}"),
        ("repeat", series.options["repeat"]),
        ("warmup", None if settles else series.options["warmup"]),
        ("statistics-mode", series.options["statistics_mode"]),
        ("sustain", series.options.get("sustain_s")),
        *_judging(series, key, job),
        *(("runner", name) for name in dict.fromkeys(runners) if all(runners)),
    ]
    return _line(["compare", good.job_id, bad.job_id], given)


def bisect(
    series: SeriesRecord, key: MetricKey, good: PointRecord, bad: PointRecord, job: JobRecord | None
) -> str | None:
    """To run from the repository's root. None unless the points name two commits."""
    old, new, source = good.labels.get("commit"), bad.labels.get("commit"), bad.labels.get("source")
    if (
        not (old and new and source and job)
        or old == new
        or good.provenance["model"] == bad.provenance["model"]
    ):
        return None
    subject, options = job.sides[0].subject, job.options
    path = f"./{source}" + (f":{subject['function']}" if "function" in subject else "")
    given: list[_Option] = [
        ("good", old),
        ("bad", new),
        ("device", f"id={bad.device}"),
        ("precision", subject.get("precision")),
        ("toolchain", subject.get("toolchain")),
        ("runner", subject.get("runner")),
        ("requirements", "requirements.txt" if subject.get("requirements") else None),
        *(("shape", shape) for shape in subject.get("shapes", ())),
        *(("param", f"{name}={_toml(value)}") for name, value in subject.get("params", {}).items()),
        *(
            (option, f"{uid}={file['name']}" if uid else file["name"])
            for option, files in (("input", subject.get("inputs")), ("replace", subject.get("replace")))
            for uid, file in (files or {}).items()
        ),
        ("calibration", subject["calibration"]["name"] if "calibration" in subject else None),
        ("repeat", options.get("repeat")),
        ("warmup", options.get("warmup")),
        ("statistics-mode", options.get("statistics_mode")),
        ("sustain", options.get("sustain_s")),
        *_judging(series, key, job),
    ]
    return _line(["bisect", path], given)


def _judging(series: SeriesRecord, key: MetricKey, job: JobRecord | None) -> Iterator[_Option]:
    """Without these, the command could call the same what the series called a regression."""
    if series.min_effect_percent != 100 * DEFAULT_MIN_EFFECT:
        yield "min-effect", series.min_effect_percent
    if job is None:
        return
    side, options = job.sides[0], job.options
    yield "dataset", side.subject["dataset"]["name"] if "dataset" in side.subject else None
    yield from (("feed", feed) for feed in side.subject.get("feed", ()))
    # A past job's own dataset() is used only if a score is asked for.
    moved = [f"{score.name}:{score.output}"] if (score := score_key(key)) and side.dataset_files else []
    yield from (("score", name) for name in options.get("scores") or moved)
    yield "score-range", options.get("score_range")
    yield "timing-only", options.get("timing_only") or None
    yield "timeout", options.get("timeout_s")
    yield "no-capture", None if options.get("capture", True) else True


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))


def _line(words: list[str], given: Iterable[_Option]) -> str:
    for option, value in given:
        if value is not None:
            words += [f"--{option}"] if value is True else [f"--{option}", str(value)]
    return shlex.join(["nxlab", *words])
