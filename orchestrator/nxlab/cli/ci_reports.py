"""A finished job as JUnit."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from nxlab.cli.output import clean
from nxlab.documents.jobs import Error, Job, Run
from nxlab.report import outcome_wording, wording


def junit(job: Job) -> str:
    """A case for each run. One that gave no answer is an error or is skipped, never a pass."""
    suite = ElementTree.Element(
        "testsuite", name=_xml(f"nxlab {job['name']}"), id=job["id"], timestamp=job["created_at"]
    )
    properties = ElementTree.SubElement(suite, "properties")
    flags = {"virtual": str(job["virtual"]).lower(), "timing_only": str(job["timing_only"]).lower()}
    for name, value in {**job["labels"], **flags}.items():
        ElementTree.SubElement(properties, "property", name=_xml(name), value=_xml(value))
    for run, case_name in zip(job["runs"], _case_names(job["runs"]), strict=True):
        case = _case(suite, job, case_name, run["state"], run["error"])
        questions = outcome_wording.open_questions(run)
        if run["state"] == "passed" and run["verdict"] == "inconclusive":
            ElementTree.SubElement(case, "skipped", message="inconclusive").text = _xml(" ".join(questions))
        said = [outcome_wording.headline_of_runs(job, [run]), *questions, f"device: {wording.run_name(run)}"]
        ElementTree.SubElement(case, "system-out").text = _xml(
            "\n".join([*said, *_summary(run), *wording.notices([run])])
        )
    if not job["runs"] or outcome_wording.is_own_error(job):
        _case(suite, job, "publishing" if job["runs"] else "export", job["state"], job["error"])
    for count, tag in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
        ("skipped", "*/skipped"),
    ):
        suite.set(count, str(len(suite.findall(tag))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _case_names(runs: Sequence[Run]) -> Iterator[str]:
    """CI follows a case from build to build by its name, so that says what was asked for, not which phone ran it."""
    seen: Counter[str] = Counter()
    for run in runs:
        name = run["target"] or "any device"
        if name.startswith("id=") and run["device"]:
            name = run["device"]["model"] or "unknown model"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"


def _case(
    suite: ElementTree.Element, job: Job, name: str, state: str, error: Error | None
) -> ElementTree.Element:
    case = ElementTree.SubElement(suite, "testcase", classname=_xml(job["name"]), name=_xml(name))
    if state != "passed":
        kind, message = (f"{error['kind']}.{error['code']}", error["message"]) if error else (state, state)
        ElementTree.SubElement(
            case, "failure" if state == "failed" else "error", type=kind, message=_xml(message)
        ).text = _xml(message)  # GitLab shows only the text
    return case


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", clean(text))


def _summary(run: Run) -> Iterator[str]:
    if run["comparison"]:
        for metric, verdict, a, b, change, interval, _ in map(
            wording.verdict_row, run["comparison"]["results"]
        ):
            yield f"{metric}: {verdict}; {a} to {b}, {change} ({interval})"
    elif run["latency_ms"]:
        yield f"latency: {wording.latency(run['latency_ms'])}"
        if run["cycles"]:
            yield f"NX cycles: {wording.cycles(run['cycles'])}"
    if run["latency_ms"]:
        yield f"output: {wording.output_state(run)}"
    if quality := run["quality"]:
        yield from (wording.score_line(score, quality) for score in quality["scores"])
