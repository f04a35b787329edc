"""A job in the terminal."""

from collections.abc import Iterator

from nxlab.cli import layer_view, output
from nxlab.cli.output import Cell
from nxlab.documents.jobs import Comparison, Job, JobSubject, Measurement, Run
from nxlab.documents.results import Advice, Cycles
from nxlab.report import layer_wording, outcome_wording, wording

_TOP = 5
_TOP_ADVICE = 3
_INDENT = 2
_LABEL_CHARS = len("conditions")  # at least, so that the blocks of one run line up


def show(job: Job) -> None:
    outcome = outcome_wording.of_job(job)
    output.line(output.state(outcome), ": ", (outcome_wording.headline(job), "bold"))
    output.line()
    for label, subject in zip(
        ("A ", "B ") if job["kind"] == "compare" else ("",), job["subjects"], strict=True
    ):
        _subject(label, subject, job)
    advised: set[tuple[str, str]] = set()
    for run in job["runs"]:
        _run(run, job, advised)
    for notice in wording.notices(job["runs"]):
        output.line((notice, "yellow"))
    for warning in outcome_wording.warnings(job):
        output.line(("warning: ", "bold yellow"), warning)
    verdict: list[Cell] = []
    if job["verdict"] not in (None, outcome):
        verdict = ["; verdict: ", output.state(str(job["verdict"]))]
    published = (
        f"; published as {outcome_wording.marked(job['published'], job['timing_only'])}"
        if job["published"]
        else ""
    )
    judged = ": " if outcome == job["verdict"] else " "
    output.line(f"Job {job['id']} ({job['name']}){judged}", output.state(outcome), *verdict, published)
    if job["over_budget"]:
        output.line(job["over_budget"])
    if job["error"] and outcome_wording.is_own_error(job):
        output.line((f"{outcome_wording.fault(job['error'])}: ", "red"), job["error"]["message"])
    for question in dict.fromkeys(one for run in job["runs"] for one in outcome_wording.open_questions(run)):
        output.line(question)


def _subject(label: str, subject: JobSubject, job: Job) -> None:
    rows: list[tuple[str, Cell]] = [
        *(wording.export_facts(subject["export"]) if subject["export"] else ()),
        *(("note", note) for note in subject["notes"]),
    ]
    if job["kind"] == "export" and subject["export"]:
        rows += _advice(subject["export"].get("advice", []), None, job)
    if rows or label:
        output.line(
            (label + outcome_wording.marked(subject["title"], subject["timing_only"]), "bold"),
            f"  runner {subject['runner']}" if subject["runner"] else "",
        )
        _facts(rows)
        output.line()


def _run(run: Run, job: Job, advised: set[tuple[str, str]]) -> None:
    """`advised` is what was said for the devices above, and is not said again."""
    output.line((wording.run_name(run), "bold"), "  ", output.state(outcome_wording.of_run(run)))
    rows: list[tuple[str, Cell]] = []
    if run["waiting"]:
        rows.append(("waiting", run["waiting"]))
    for attempt in run["attempts"]:
        if (error := attempt["error"]) and (attempt is not run["attempts"][-1] or error != run["error"]):
            rows.append(
                (f"attempt {attempt['number']}", (f"on {attempt['device']}: {error['message']}", "dim"))
            )
    if run["error"]:
        rows.append((outcome_wording.fault(run["error"]), (run["error"]["message"], "red")))
    if run["comparison"]:
        _facts(rows)
        _comparison(run["comparison"])
    else:
        _facts([*rows, *_measurement(run)])
        if run["cycles"]:
            layers(run["cycles"])
        if not advised.issuperset(
            top := {(one["rule"], one["layer"]) for one in run["advice"][:_TOP_ADVICE]}
        ):
            advised |= top
            _facts(_advice(run["advice"], run["cycles"], job))
    output.line()


def _advice(advice: list[Advice], cycles: Cycles | None, job: Job) -> list[tuple[str, Cell]]:
    rows = layer_view.advice(advice[:_TOP_ADVICE], cycles)
    if rest := advice[_TOP_ADVICE:]:
        rows.append(("", (layer_wording.more_advice(len(rest), job["id"]), "dim")))
    return rows


def _measurement(result: Measurement) -> Iterator[tuple[str, Cell]]:
    if result["latency_ms"] is None:
        return
    yield "latency", (wording.latency(result["latency_ms"]), "bold")
    for n, dispatch in enumerate(result["dispatches"] if result["dispatches"][1:] else ()):
        yield "" if n else "dispatches", f"{wording.ms(dispatch['median_ms']):>10}  {dispatch['name']}"
    if start_up := wording.start_up(result):
        yield "start-up", start_up
    yield from _outputs("output", result)
    yield from wording.quality_facts(result["quality"], result["frames"])
    yield from wording.condition_facts(result)
    if result["conditions"]:
        yield "conditions", (wording.main_conditions(result["conditions"]), "dim")
    yield from (("note", note) for note in outcome_wording.notes([result]))
    if result["cycles"]:
        yield "NX cycles", (wording.cycles(result["cycles"]), "bold")


def _outputs(label: str, result: Measurement) -> Iterator[tuple[str, Cell]]:
    passed, state = result["outputs"]["passed"], wording.output_state(result)
    if passed is None and not result["outputs"]["checks"]:
        yield label, (f"{state}: no output is saved", "yellow")
    elif passed is None:
        yield label, (f"{state}: put the right values in the workload's expected/ folder", "yellow")
    else:
        source = ": it matches expected/" if state == "correct" else ""
        yield label, (state + source, "green" if passed else "bold red")
    yield from (("", line) for line in outcome_wording.output_checks(result))


def layers(cycles: Cycles) -> None:
    layer_view.costliest(cycles, _TOP, indent=2 * _INDENT)


def _comparison(comparison: Comparison) -> None:
    rows = [wording.verdict_row(result) for result in comparison["results"]]
    output.table(
        wording.VERDICT_HEADERS, [[row[0], output.state(row[1]), *row[2:]] for row in rows], indent=_INDENT
    )
    if least := wording.least_effects(comparison["results"]):
        output.line(" " * _INDENT, (least, "dim"))
    if comparison["layers"]:
        output.line()
        output.table(
            wording.MOVE_HEADERS, map(wording.move_row, comparison["layers"][: 2 * _TOP]), indent=_INDENT
        )
    output.line()
    a, b = comparison["a"], comparison["b"]
    conditions = ("conditions", (wording.main_conditions(b["conditions"]), "dim"))
    notes = [("note", note) for note in outcome_wording.notes([a, b])]
    sides = [
        (f"{label} of {name}" if label else "", text)
        for name, side in (("A", a), ("B", b))
        for label, text in wording.condition_facts(side)
        if label != "warm-up"
    ]
    _facts([*sides, *_outputs("output of A", a), *_outputs("output of B", b), conditions, *notes])


def _facts(rows: list[tuple[str, Cell]]) -> None:
    if rows:
        cells = [[(label.ljust(_LABEL_CHARS), "dim"), value] for label, value in rows]
        output.table(["", ""], cells, indent=_INDENT)
