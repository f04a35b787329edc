"""A finished job or sweep as Markdown, fit for a pull request."""

import re
from collections.abc import Iterable, Sequence

from nxlab.cli.output import clean
from nxlab.documents.jobs import Job, Run
from nxlab.documents.sweeps import Sweep
from nxlab.report import layer_wording, outcome_wording, sweep_table, wording

_TOP = 5
_TOP_ADVICE = 3


def of_job(job: Job) -> str:
    """The first line is the verdict. Of a comparison, only what moved or is undecided follows."""
    blocks = [
        f"### nxlab: {_text(job['name'])}: **{outcome_wording.of_job(job)}**: {_text(outcome_wording.headline(job))}"
    ]
    # Scores are not to be read without what is known against their data set.
    is_scored = any(run["quality"] for run in job["runs"])
    doubts = outcome_wording.with_notes(job) if is_scored else outcome_wording.warnings(job)
    blocks += _quoted([*wording.notices(job["runs"]), *doubts])
    if job["kind"] == "run" and job["runs"]:
        blocks.append(
            _table(["device", "state", "latency", "NX cycles", "output"], map(_run_row, job["runs"]))
        )
    for run in job["runs"]:
        details = [_text(run["error"]["message"])] if run["error"] else []
        details += map(_text, outcome_wording.open_questions(run))
        details += _moved(run) if run["comparison"] else _breakdown(run)
        if details:
            blocks += [f"#### {_text(wording.run_name(run))}: {outcome_wording.of_run(run)}", *details]
    if job["error"] and outcome_wording.is_own_error(job):
        blocks.append(_text(job["error"]["message"]))
    labels = "".join(f", {key}={value}" for key, value in job["labels"].items())
    return "\n\n".join([*blocks, _text(f"Job {job['id']}{labels}")]) + "\n"


def of_sweep(sweep: Sweep) -> str:
    best = dict.fromkeys(sweep_table.variant_name(one["variant"]) for one in sweep["results"] if one["best"])
    summary = f": best trade-offs are {', '.join(best)}" if best else ""
    blocks = [f"### nxlab: {_text(sweep['name'])}: **{sweep['state']}**{_text(summary)}"]
    blocks += _quoted([*sweep_table.notices(sweep), *sweep_table.warnings(sweep)])
    for title, group in sweep_table.by_model(sweep["results"]).items():
        table = _table(sweep_table.headers(group), (sweep_table.cells(one, group) for one in group))
        blocks += [f"#### {_text(title)}", table, _text(sweep_table.legend(group))]
    blocks += [_text(f"{names}: {error}") for names, error in sweep_table.failures(sweep)]
    return "\n\n".join(filter(None, [*blocks, sweep["id"]])) + "\n"


def _run_row(run: Run) -> list[str]:
    latency, cycles = run["latency_ms"], run["cycles"]
    return [
        wording.run_name(run),
        run["state"],
        wording.latency(latency) if latency else "-",
        wording.cycles(cycles) if cycles else "-",
        wording.output_state(run) if latency else "-",
    ]


def _moved(run: Run) -> list[str]:
    comparison, blocks = run["comparison"], []
    assert comparison is not None
    if moved := [result for result in comparison["results"] if result["verdict"] != "same"]:
        blocks.append(_table(wording.VERDICT_HEADERS, map(wording.verdict_row, moved)))
    if comparison["layers"]:
        blocks.append(_table(wording.MOVE_HEADERS, map(wording.move_row, comparison["layers"][:_TOP])))
    if not (comparison["a"]["outputs"]["passed"] and run["outputs"]["passed"]):
        states = wording.output_state(comparison["a"]), wording.output_state(run)
        blocks.append("Output of A: {}. Output of B: {}.".format(*states))
    return blocks


def _breakdown(run: Run) -> list[str]:
    blocks = []
    if (quality := run["quality"]) and quality["scores"]:
        blocks.append(_listed(wording.score_line(score, quality) for score in quality["scores"]))
    if cycles := run["cycles"]:
        headers = [f">cycles ({cycles['source']})", *layer_wording.LAYER_HEADERS[1:]]
        blocks.append(_table(headers, map(layer_wording.layer_row, layer_wording.rows(cycles)[:_TOP])))
    if advice := run["advice"]:
        blocks.append(_listed(f"{one['layer']}: {one['message']}" for one in advice[:_TOP_ADVICE]))
    return blocks


def _quoted(lines: Iterable[str]) -> list[str]:
    return [f"> {_text(line)}" for line in lines]


def _listed(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if header.startswith(">") else "---" for header in headers]
    names = [_text(header.removeprefix(">")) for header in headers]
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [names, rule, *(map(_text, row) for row in rows)]
    )


def _text(text: str) -> str:
    """Escapes text so that it cannot form markup, HTML, a table cell or a mention."""
    flat = " ".join(clean(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", flat).replace("@", "@&#8203;")
