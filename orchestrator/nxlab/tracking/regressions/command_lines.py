"""Writes the commands that show a regression again, and that find its commit. `job` is always the bad point's.

The lab knows the files that options named only by their own names, so a path may need completing.
"""

import shlex
from typing import Any

from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT, MetricKey, score_key
from nxlab.spec import measurement
from nxlab.store.nightly_records import PointRecord, SeriesRecord
from nxlab.store.records import JobRecord


def compare(
    series: SeriesRecord, key: MetricKey, good: PointRecord, bad: PointRecord, job: JobRecord | None
) -> str:
    given = measurement.changing(series.options, "run") | _judging(series, key, bad, job)
    if job and job.plan and job.plan.get("settle"):  # the default, which --warmup would switch off
        del given["warmup"]
    runners = [one.provenance["runner_name"] for one in (good, bad)]
    each = [
        word
        for name in dict.fromkeys(runners)
        if all(runners)
        for word in measurement.flags({"runner": name})
    ]
    return shlex.join(["nxlab", "compare", good.job_id, bad.job_id, *measurement.flags(given), *each])


def bisect(
    series: SeriesRecord, key: MetricKey, good: PointRecord, bad: PointRecord, job: JobRecord | None
) -> str | None:
    """Returns a command to run from the repository's root, or None unless the points name two commits."""
    old, new, source = good.labels.get("commit"), bad.labels.get("commit"), bad.labels.get("source")
    if (
        not (old and new and source and job)
        or old == new
        or good.provenance["model"] == bad.provenance["model"]
    ):
        return None
    subject = job.sides[0].subject
    path = f"./{source}" + (f":{subject['function']}" if "function" in subject else "")
    given = measurement.changing(subject, "export", "workload") | _judging(series, key, bad, job)
    return shlex.join(["nxlab", "bisect", path, "--good", old, "--bad", new, *measurement.flags(given)])


def _judging(series: SeriesRecord, key: MetricKey, bad: PointRecord, job: JobRecord | None) -> dict[str, Any]:
    """Without these options, the command could call the same what the series called a regression."""
    given: dict[str, Any] = {"device": f"id={bad.device}"}
    if series.min_effect_percent != DEFAULT_MIN_EFFECT_PERCENT:
        given["min_effect_percent"] = series.min_effect_percent
    if job is None:
        return given
    given |= measurement.changing({**job.sides[0].subject, **job.options}, "run", "scores")
    # A past job's own dataset() is used only if a score is asked for.
    if (score := score_key(key)) and job.sides[0].dataset_files and not given.get("scores"):
        given["scores"] = [f"{score.name}:{score.output}"]
    return given
