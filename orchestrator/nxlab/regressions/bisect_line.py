"""The `nxlab bisect` command that would find a regression's commit."""

import json
import shlex

from nxlab.store.nightly_records import PointRecord
from nxlab.store.records import JobRecord


def between(good: PointRecord, bad: PointRecord, job: JobRecord | None) -> str | None:
    """To run from the repository's root. None unless the points name two commits. `job` is the bad point's."""
    old, new, source = good.labels.get("commit"), bad.labels.get("commit"), bad.labels.get("source")
    if (
        not (old and new and source and job)
        or old == new
        or good.provenance["model"] == bad.provenance["model"]
    ):
        return None
    subject, options = job.sides[0].subject, job.options
    path = f"./{source}" + (f":{subject['function']}" if "function" in subject else "")
    given: list[tuple[str, object]] = [
        ("good", old),
        ("bad", new),
        ("device", f"id={bad.device}"),
        ("precision", subject.get("precision")),
        ("toolchain", subject.get("toolchain")),
        *(("shape", shape) for shape in subject.get("shapes", ())),
        *(("param", f"{name}={json.dumps(value)}") for name, value in subject.get("params", {}).items()),
        ("dataset", subject["dataset"]["name"] if "dataset" in subject else None),
        ("calibration", subject["calibration"]["name"] if "calibration" in subject else None),
        *(("feed", feed) for feed in subject.get("feed", ())),
        *(("score", score) for score in options.get("scores", ())),
        ("repeat", options.get("repeat")),
        ("warmup", options.get("warmup")),
        ("statistics-mode", options.get("statistics_mode")),
        ("sustain", options.get("sustain_s")),
    ]
    words = [word for option, value in given if value is not None for word in (f"--{option}", str(value))]
    return shlex.join(["nxlab", "bisect", path, *words])
