"""How a job or a run ended, in the word that its reader wants. The JSON's states and codes are unchanged."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nxlab.documents import wording
from nxlab.documents.checks import Check
from nxlab.documents.jobs import Error, Job, JobSummary, Measurement, Run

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
}
_OUTPUT = re.compile(r"\boutput_\d+\b(?![.\w]\w)")
_MAX_NAMED = 3
_SYNTHETIC = "synthetic: these counters come from a virtual device and were not measured"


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
    """A job's name or a published one, which says so if its quality was not judged."""
    return f"{name} ({TIMING_ONLY})" if timing_only else name


def is_own_error(job: Job) -> bool:
    """Says whether the job failed before or after its runs, so that none of them shows why."""
    return job["error"] is not None and all(run["error"] != job["error"] for run in job["runs"])


def open_questions(run: Run) -> list[str]:
    """What could not be established, with the cure. The run's error has those that failed it."""
    lacking = [one for one in run["checks"] if one["result"] == "not-made" and one["needed_for"] != "nothing"]
    return [] if run["error"] else list(dict.fromkeys(one["message"] for one in lacking))


def check_row(check: Check) -> list[str]:
    """Under CHECK_HEADERS."""
    return [check["result"].replace("-", " "), check["compared"], check["samples"], check["message"]]


CHECK_HEADERS = ["verdict", "compared", "on", "found"]


def fault(error: Error) -> str:
    return _FINDINGS.get(error["code"], f"{error['kind']} fault")


def warnings(job: Job) -> list[str]:
    """What is said of several outputs alike is said once."""
    groups: dict[str, list[str]] = defaultdict(list)
    for message in wording.warnings(job):
        groups[_OUTPUT.sub("", message, count=1)].append(message)
    return [_merged(messages) for messages in groups.values()]


def with_notes(job: Job) -> list[str]:
    """The warnings, and the notes on the subjects, for a summary that has no other place for those."""
    notes = (note for subject in job["subjects"] for note in subject["notes"])
    return list(dict.fromkeys([*warnings(job), *notes]))


def _merged(messages: list[str]) -> str:
    others = [found[0] for message in messages[1:] if (found := _OUTPUT.search(message))]
    return messages[0] + (f" The same goes for {_names(others, 'output')}." if others else "")


def output_checks(result: Measurement) -> list[str]:
    """Each failure in full; outputs that fared alike share a line, as do many that passed."""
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
    """Without a virtual device's own warning, which the notice beside every result repeats."""
    said = dict.fromkeys(note for result in results for note in wording.notes(result))
    return [note for note in said if note != _SYNTHETIC]
