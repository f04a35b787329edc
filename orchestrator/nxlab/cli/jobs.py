"""jobs, status, logs, fetch, cancel, rerun and report."""

from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import click

from nxlab.cli import following, output
from nxlab.cli.common import PATH, connect, json_option, write_text
from nxlab.cli.following import Keep
from nxlab.documents import SCHEMA_VERSION, wording
from nxlab.documents.jobs import Event, Events, JobList, JobState


def _local(moment: str, form: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime(form)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option("--state", type=click.Choice(get_args(JobState)))
@click.option("--user")
@click.option("--name")
@json_option
def jobs(as_json: bool, **filters: Any) -> None:
    """List recent jobs, the newest first."""
    output.report(connect().jobs(**filters), as_json, _show_jobs)


def _show_jobs(document: JobList) -> None:
    if not document["jobs"]:
        output.line("No jobs. Start one with `nxlab submit PATH`.")
        return
    rows: list[list[output.Cell]] = [
        [
            job["id"],
            output.state(job["state"]),
            job["kind"] + (f": {job['verdict']}" if job["verdict"] else ""),
            job["name"] + (" (virtual)" if job["virtual"] else ""),
            job["user"],
            _local(job["created_at"], "%Y-%m-%d %H:%M"),
        ]
        for job in document["jobs"]
    ]
    output.table(["job", "state", "kind", "name", "user", "submitted"], rows)


@click.command()
@click.argument("job")
@click.option("--wait", is_flag=True, help="Follow it until it ends.")
@following.keep_options
def status(job: str, wait: bool, **keeping: Any) -> int:
    """Show JOB's state and results. For a job that has ended, the exit code is the job's."""
    keep, client = Keep(**keeping), connect()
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
    written = client.fetch(job, out)
    document = {**client.job(job), "files": [str(path) for path in written]}
    output.report(document, as_json, lambda _: output.line(f"Saved {len(written)} files in {out}"))


@click.command()
@click.argument("job")
@json_option
def cancel(job: str, as_json: bool) -> None:
    """Stop JOB, and wait until its devices have been restored."""
    client = connect()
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
    return following.see_through(client, client.rerun(job, missing=missing), keep)


@click.command()
@click.argument("job")
@click.option("--out", type=PATH, metavar="FILE", required=True)
@json_option
def report(job: str, out: Path, as_json: bool) -> None:
    """Write JOB's page as one HTML file that needs no lab and no network."""
    write_text(out, connect().report(job))
    document = {"schema_version": SCHEMA_VERSION, "file": str(out)}
    output.report(document, as_json, lambda _: output.line(f"Wrote {out}"))
