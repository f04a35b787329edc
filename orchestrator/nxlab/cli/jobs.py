"""These commands work on existing jobs: jobs, status, logs, fetch, cancel, rerun and report."""

from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import click

from nxlab.cli import following, output, sweep_view
from nxlab.cli.common import PATH, Duration, connect, json_option, pairs, write_text
from nxlab.cli.following import Keep
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.jobs import Event, Events, JobKind, JobList, JobState
from nxlab.documents.sweeps import SWEEP_PREFIX
from nxlab.report import outcome_wording, wording


def _local(moment: str, form: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime(form)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option("--state", type=click.Choice(get_args(JobState)))
@click.option("--user")
@click.option("--name", help="The whole name.")
@click.option(
    "--search", metavar="WORDS", help="Each is a part of the name, the user or a label, or starts the id."
)
@click.option("--kind", type=click.Choice(get_args(JobKind)))
@click.option("--commit", metavar="HASH", help="A commit, or its start.")
@click.option("--label", "labels", metavar="K=V", multiple=True)
@click.option("--since", "within_s", type=Duration(), metavar="TIME", help="Submitted in the last 2h, say.")
@click.option(
    "--parent", metavar="ID", help="Only the jobs of this sweep, night or bisection, or this job's reruns."
)
@click.option("--before", metavar="JOB", help="Only older ones than this.")
@json_option
def jobs(as_json: bool, **filters: Any) -> None:
    """List recent jobs, the newest first."""
    filters["labels"] = pairs("--label", "KEY=VALUE", filters["labels"])
    filtered = any(value for key, value in filters.items() if key != "limit")
    output.report(connect().jobs(**filters), as_json, lambda found: _show_jobs(found, filtered))


def _show_jobs(document: JobList, filtered: bool) -> None:
    if not document["jobs"]:
        output.line("No job matches." if filtered else "No jobs. Start one with `nxlab submit PATH`.")
        return
    rows: list[list[output.Cell]] = [
        [
            job["id"],
            output.state(outcome_wording.of_job(job)),
            outcome_wording.marked(job["name"], job["timing_only"])
            + "".join(f" on {name}" for name in outcome_wording.other_backends(job))
            + (" (export)" if job["kind"] == "export" else " (virtual)" if job["virtual"] else ""),
            outcome_wording.listed_quality(job),
            outcome_wording.listed_latency(job),
            outcome_wording.listed_cycles(job),
            outcome_wording.commit(job["labels"]),
            job["user"],
            _local(job["created_at"], "%Y-%m-%d %H:%M"),
            outcome_wording.part_of(job),
        ]
        for job in document["jobs"]
    ]
    headers = [
        "job",
        "outcome",
        "name",
        ">quality",
        ">latency",
        ">NX cycles",
        "commit",
        "user",
        "submitted",
        "part of",
    ]
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    output.table([headers[at] for at in kept], [[row[at] for at in kept] for row in rows])
    if any(job["virtual"] and job["figures"] for job in document["jobs"]):
        output.line(
            ("A virtual job's times are emulated or the host's, and its cycles are synthetic.", "yellow")
        )


@click.command()
@click.argument("job")
@click.option("--wait", is_flag=True, help="Follow it until it ends.")
@following.keep_options
def status(job: str, wait: bool, **keeping: Any) -> int:
    """Show JOB's state and results. For a job that has ended, the exit code is the job's.

    Here and in fetch, report and cancel, JOB may be a sweep.
    """
    keep, client = Keep(**keeping), connect()
    if job.startswith(SWEEP_PREFIX):
        sweep = client.sweep_status(job)
        return sweep_view.finish(client, sweep_view.follow(client, sweep) if wait else sweep, keep)
    return following.finish(client, following.watch(client, job) if wait else client.job(job), keep)


@click.command()
@click.argument("job")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@json_option
def logs(job: str, follow: bool, as_json: bool) -> None:
    """Show JOB's log. The phone's own log is among the files that `nxlab fetch` saves."""
    client = connect()
    events: list[Event] = []

    def take(page: Events) -> None:
        events.extend(page["events"])
        for event in [] if as_json else page["events"]:
            click.echo(output.clean(f"{_local(event['at'], '%H:%M:%S')} {wording.event_line(event)}"))

    if follow:
        client.wait(job, take)
    while (page := client.events(job, events[-1]["id"] if events else 0))["events"]:
        take(page)
    if as_json:
        output.print_json({**page, "events": events})


@click.command()
@click.argument("job")
@click.option("--out", type=PATH, metavar="DIR", required=True)
@json_option
def fetch(job: str, out: Path, as_json: bool) -> None:
    """Save JOB's result.json, VGF, outputs, captures, profiles and device logs."""
    client = connect()
    sweep = client.sweep_status(job) if job.startswith(SWEEP_PREFIX) else None
    written = sweep_view.save(client, sweep, out) if sweep else client.fetch(job, out)
    document = {**(sweep or client.job(job)), "files": [str(path) for path in written]}
    output.report(document, as_json, lambda _: output.line(f"Saved {len(written)} files in {out}"))


@click.command()
@click.argument("job")
@json_option
def cancel(job: str, as_json: bool) -> None:
    """Stop JOB, and wait until its devices have been restored."""
    client = connect()
    if job.startswith(SWEEP_PREFIX):
        sweep_view.cancel(client, job, as_json)
        return
    ended = client.wait(client.cancel(job)["id"])
    output.report(ended, as_json, lambda job: output.line(following.after_cancel(job)))


@click.command()
@click.argument("job")
@click.option("--missing", is_flag=True, help="Complete this same job: only the runs that gave no result.")
@following.detach_option
@following.keep_options
def rerun(job: str, missing: bool, **keeping: Any) -> int:
    """Run JOB again, with the same workload, runner and options."""
    keep, client = Keep(**keeping), connect()
    if keep.out:
        earlier = client.job(job)
        keep.require_free(
            client, [{"job": job}] * len(earlier["subjects"]), exporting=earlier["kind"] == "export"
        )
    return following.see_through(client, lambda: client.rerun(job, missing=missing), keep)


@click.command()
@click.argument("job")
@click.option("--out", type=PATH, metavar="FILE", required=True)
@json_option
def report(job: str, out: Path, as_json: bool) -> None:
    """Write JOB's page as one HTML file that needs no lab and no network."""
    client = connect()
    write_text(out, client.sweep_report(job) if job.startswith(SWEEP_PREFIX) else client.report(job))
    document = {"schema_version": SCHEMA_VERSION, "file": str(out)}
    output.report(document, as_json, lambda _: output.line(f"Wrote {out}"))
