"""Follows a job to its end, then shows and saves it."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import (
    PATH,
    exit_code,
    interrupt_put_off,
    json_option,
    require_writable,
    together,
    write_text,
)
from nxlab.client import Client
from nxlab.documents.jobs import UNFINISHED, Events, Job
from nxlab.documents.lab import BUILD_OUTPUT
from nxlab.errors import InputError
from nxlab.report import jobs, junit, markdown, outcome_wording, terminal, wording
from nxlab.report.blocks import Report
from nxlab.spec.options import Subject

INTERRUPTED = 130

keep_options = together(
    click.option(
        "--out", type=PATH, metavar="DIR", help="Save result.json, outputs, captures and logs here."
    ),
    click.option("--junit", type=PATH, metavar="FILE", help="Write a JUnit report."),
    click.option(
        "--markdown", type=PATH, metavar="FILE", help="Write a Markdown report, fit for a pull request."
    ),
    json_option,
)
detach_option = click.option("--detach", is_flag=True, help="Print the job's id and return at once.")


@dataclass(frozen=True)
class Keep:
    as_json: bool
    out: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    detach: bool = False

    def __post_init__(self) -> None:
        """Checks that the output paths can be written, before any device time is spent."""
        places = [path for path in (self.out, self.junit, self.markdown) if path]
        if self.detach and places:
            raise InputError(
                "With --detach there is nothing to save yet. Use `nxlab status JOB --wait --out DIR` later."
            )
        for path in places:
            require_writable(path, is_folder=path is self.out)

    def require_free(self, client: Client, subjects: Sequence[Subject], *, exporting: bool = False) -> None:
        """Checks that the files of a job of these subjects would replace none of the user's."""
        if self.out:
            client.require_free(self.out, subjects, exporting=exporting)

    def write_for_ci(self, report: Callable[[], Report]) -> None:
        if self.junit:
            write_text(self.junit, junit.text(report()))
        if self.markdown:
            write_text(self.markdown, markdown.text(report()))


def see_through(client: Client, create: Callable[[], Job], keep: Keep) -> int:
    """Starts a job and follows it. Ctrl-C or SIGTERM cancels it."""
    job = None
    try:
        with interrupt_put_off():
            job = create()
        if keep.detach:
            output.report(job, keep.as_json, lambda job: click.echo(job["id"]))
            output.note(f"Follow it with: nxlab status {job['id']} --wait")
            return 0
        output.note(f"job {job['id']}: {job['name']}")
        return finish(client, follow(client, job["id"]), keep)
    except KeyboardInterrupt:
        if job is None:
            raise
        output.note(
            f"\nCancelling job {job['id']} and restoring its devices. Press Ctrl-C again not to wait."
        )
        try:
            job = client.wait(client.cancel(job["id"])["id"])
            output.note(after_cancel(job))
        except KeyboardInterrupt:
            output.note(f"\nJob {job['id']} may still be ending. See `nxlab status {job['id']}`.")
        if keep.as_json:
            output.print_json(job)
        return INTERRUPTED


def after_cancel(job: Job) -> str:
    ended = "was cancelled" if job["state"] == "cancelled" else f"had already ended: {job['state']}"
    return f"Job {job['id']} {ended}."


def watch(client: Client, job_id: str) -> Job:
    """Follows a job that was started earlier, so Ctrl-C leaves it alone."""
    try:
        return follow(client, job_id)
    except KeyboardInterrupt:
        output.note(f"\nJob {job_id} goes on. `nxlab cancel {job_id}` stops it.")
        raise


def follow(client: Client, job_id: str, *, brief: bool = False) -> Job:
    """With `brief`, piped output says only why the job waits."""
    with _live() if sys.stderr.isatty() else contextlib.nullcontext(_plain(brief)) as show:
        return client.wait(job_id, show)


def finish(client: Client, job: Job, keep: Keep) -> int:
    if job["state"] in UNFINISHED and (keep.out or keep.junit or keep.markdown):
        raise InputError(f"Job {job['id']} is still {job['state']}, so there is nothing to save. Add --wait.")
    if not keep.as_json:
        terminal.show(jobs.report(job))
    keep.write_for_ci(lambda: jobs.report(job))
    if keep.out:
        output.note(f"Saved {len(client.fetch(job['id'], keep.out))} files in {keep.out}")
    if keep.as_json:
        for warning in outcome_wording.warnings(job):
            output.warn(warning)
        output.print_json(job)
    return exit_code(job)


def _plain(brief: bool) -> Callable[[Events], None]:
    told: set[str] = set()

    def show(page: Events) -> None:
        for event in page["events"]:
            if not (brief or event["text"].startswith(BUILD_OUTPUT)):
                output.note(wording.event_line(event))
        for reason in page["waiting"]:
            if reason not in told:
                output.note(f"waiting: {reason}")
        told.clear()
        told.update(page["waiting"])

    return show


@contextlib.contextmanager
def _live() -> Iterator[Callable[[Events], None]]:
    """Shows the latest line of the job and of each device. `nxlab logs` has them all."""
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        words,
        console=output.console(stderr=True),
        transient=True,
        expand=True,
    ) as bars:
        tasks = {"": bars.add_task("queued")}

        def show(page: Events) -> None:
            for event in page["events"]:
                if (key := event["device"] or "") not in tasks:
                    tasks[key] = bars.add_task("")
                bars.update(
                    tasks[key], description=output.clean(wording.event_line(event)).partition("\n")[0]
                )
            if page["waiting"] or len(tasks) > 1:
                waiting = "waiting: " + "; ".join(page["waiting"]) if page["waiting"] else page["state"]
                bars.update(tasks[""], description=output.clean(waiting))

        yield show
