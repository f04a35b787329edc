"""A finished job as JUnit and as Markdown."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from nxlab.cli.output import clean
from nxlab.documents import wording
from nxlab.documents.jobs import Error, Job, Run

_TOP = 10


def junit(job: Job) -> str:
    """A case for each run. One that gave no answer is an error or is skipped, never a pass."""
    suite = ElementTree.Element(
        "testsuite", name=_xml(f"nxlab {job['name']}"), id=job["id"], timestamp=job["created_at"]
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {**job["labels"], "virtual": str(job["virtual"]).lower()}.items():
        ElementTree.SubElement(properties, "property", name=_xml(name), value=_xml(value))
    for run, case_name in zip(job["runs"], _case_names(job["runs"]), strict=True):
        case = _case(suite, job, case_name, run["state"], run["error"])
        verdicts = [result["verdict"] for result in run["comparison"]["results"]] if run["comparison"] else []
        if run["state"] == "passed" and "inconclusive" in verdicts:
            ElementTree.SubElement(case, "skipped", message="inconclusive")
        ElementTree.SubElement(case, "system-out").text = _xml(
            "\n".join([f"device: {wording.run_name(run)}", *_summary(run), *wording.notices([run])])
        )
    if not job["runs"]:
        _case(suite, job, "export", job["state"], job["error"])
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


def markdown(job: Job) -> str:
    verdict = f", {job['verdict']}" if job["verdict"] else ""
    blocks = [f"### nxlab: {_text(job['name'])}: **{job['state']}**{verdict}"]
    blocks += [f"> {_text(notice)}" for notice in (*wording.notices(job["runs"]), *wording.warnings(job))]
    if job["kind"] == "run" and job["runs"]:
        blocks.append(
            _table(["device", "state", "latency", "NX cycles", "output"], map(_run_row, job["runs"]))
        )
    for run in job["runs"]:
        blocks += _details(run)
    if job["error"] and not job["runs"]:
        blocks.append(_text(job["error"]["message"]))
    labels = "".join(f", {key}={value}" for key, value in job["labels"].items())
    return "\n\n".join([*blocks, _text(f"Job {job['id']}{labels}")]) + "\n"


def _run_row(run: Run) -> list[str]:
    latency, cycles = run["latency_ms"], run["cycles"]
    return [
        wording.run_name(run),
        run["state"],
        wording.latency(latency) if latency else "-",
        wording.cycles(cycles) if cycles else "-",
        wording.output_state(run) if latency else "-",
    ]


def _details(run: Run) -> list[str]:
    blocks = [_text(run["error"]["message"])] if run["error"] else []
    if comparison := run["comparison"]:
        blocks.append(_table(wording.VERDICT_HEADERS, map(wording.verdict_row, comparison["results"])))
        if comparison["layers"]:
            blocks.append(_table(wording.MOVE_HEADERS, map(wording.move_row, comparison["layers"][:_TOP])))
        blocks.append(
            f"Output of A: {wording.output_state(comparison['a'])}. Output of B: {wording.output_state(run)}."
        )
    elif cycles := run["cycles"]:
        rows = [[f"{layer['cycles']:,.0f}", layer["name"]] for layer in cycles["layers"][:_TOP]]
        blocks.append(_table([f">cycles ({cycles['source']})", "costliest layers"], rows))
    return [f"#### {_text(wording.run_name(run))}: {run['state']}", *blocks] if blocks else []


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if header.startswith(">") else "---" for header in headers]
    lines = [
        [header.removeprefix(">") for header in headers],
        rule,
        *([_text(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Escapes text so that it cannot form markup, HTML, a table cell or a mention."""
    flat = " ".join(clean(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", flat).replace("@", "@&#8203;")
