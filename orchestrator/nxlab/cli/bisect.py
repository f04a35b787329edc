"""`bisect` finds the commit that made a model worse."""

from pathlib import Path
from typing import Any

import click

from nxlab.cli import output
from nxlab.cli.common import PASSED, UNDECIDED, connect, json_option
from nxlab.cli.options import JobCommand
from nxlab.cli.submit import job_options, subjects_of
from nxlab.documents.jobs import Bisection, BisectStep
from nxlab.report import wording
from nxlab.spec.rows import Place

# A bisection resumes by a hash of its options, in which these count even when they are left out. Never add to them.
_HASHED_UNSET: dict[str, Any] = {
    **dict.fromkeys(
        ("device", "each", "virtual", "priority", "queue_timeout_s", "name", "launches", "repeat")
    ),
    **dict.fromkeys(("warmup", "sustain_s", "timeout_s", "statistics_mode", "mlia", "timing_only", "scores")),
    **dict.fromkeys(
        ("require_scores", "score_range", "samples_per_launch", "max_latency_ms", "max_launches")
    ),
    **{"min_effect_percent": None, "max_time_s": None, "capture": True, "require_check": False, "labels": {}},
}
_CANDIDATES_SHOWN = 20


@click.command(cls=JobCommand, place=Place.BISECT)
@click.argument("path")
@click.option("--good", metavar="REV", required=True, help="A commit from before the change.")
@click.option("--bad", metavar="REV", required=True, help="A later commit that has it.")
@json_option
def bisect(path: str, good: str, bad: str, as_json: bool, **given: Any) -> int:
    """Find the commit that made PATH's latency, cycles or a score worse, by comparisons on the lab's devices.

    It works in a clone, so your checkout is never touched. If it is interrupted, the same command resumes it.
    The exit code is 0 if it names one commit, and 4 if it does not.
    """
    options: dict[str, Any] = _HASHED_UNSET | job_options(given)
    client = connect()
    try:
        found = client.bisect(
            path,
            good,
            bad,
            subject=lambda copy: subjects_of(client, [str(copy)], given)[0],
            params=given["params"],
            on_step=_tell,
            **options,
        )
    except KeyboardInterrupt:
        output.note("\nThe job that was running is cancelled. Repeat the command to resume.")
        raise
    output.report(found, as_json, lambda found: _show(found, Path(path)))
    return PASSED if found["culprit"] else UNDECIDED


def _tell(step: BisectStep) -> None:
    output.note(f"{step['commit'][:10]}: {step['verdict']}" + (f" ({step['note']})" if step["note"] else ""))


def _show(found: Bisection, path: Path) -> None:
    titles, ends, candidates = found["titles"], found["steps"][0], found["candidates"]
    output.table(
        ["commit", "against", "verdict", "job", "title"],
        (
            [
                one["commit"][:10],
                one["against"][:10],
                output.state(one["verdict"]),
                one["job"] or "-",
                titles[one["commit"]],
            ]
            for one in found["steps"]
        ),
    )
    output.line()
    for result in found["change"]:
        values = [wording.metric_value(result, value) for value in (result["a"], result["b"])]
        output.line(f"{wording.metric_name(result)} on {result['device_model']}: {' to '.join(values)}")
    if culprit := found["culprit"]:
        output.line("The commit is ", (culprit, "bold"), f": {titles[culprit]}")
    elif candidates:
        output.line(f"It cannot be told which of these {len(candidates)} commits made {path} worse:")
        output.table(["", ""], ([one[:10], titles[one]] for one in candidates[:_CANDIDATES_SHOWN]), indent=2)
        if len(candidates) > _CANDIDATES_SHOWN:
            output.line("  --json lists the rest.")
    elif ends["verdict"] in ("inconclusive", "regressed"):
        output.line(
            f"No metric is clearly worse at --bad, so there is nothing to search. {ends['note'] or ''}"
        )
    else:
        output.line(f"{path} is no worse at --bad than at --good, so there is nothing to search.")
