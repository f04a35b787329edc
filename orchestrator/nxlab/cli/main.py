"""Defines the `nxlab` command. It imports a command's file only when that is run, so `--help` is instant."""

import importlib
import io
import os
import signal
import sys

import click

from nxlab import __version__

# Section -> name -> (file, summary).
_COMMANDS = {
    "Measure": {
        "submit": ("submit", "Run a model or workload on devices."),
        "compare": ("submit", "Say whether B is slower than A."),
        "bisect": ("bisect", "Find the commit that made a model worse."),
        "sweep": ("sweep", "Run a model's variants, and mark the best trade-offs."),
        "export": ("submit", "Turn a model into a ready workload."),
        "files": ("submit", "List what a submission would upload."),
        "inspect": ("inspect", "Open a job or a model file in Model Explorer."),
        "analyze": ("layers", "Decode a capture that was made by hand."),
    },
    "Jobs": {
        "jobs": ("jobs", "List recent jobs."),
        "status": ("jobs", "Show a job's state and results."),
        "layers": ("layers", "List a job's layers, and what to change."),
        "logs": ("jobs", "Show a job's log."),
        "fetch": ("jobs", "Save a job's results and files."),
        "bundle": ("bundle", "Save what a game engine needs of a job that passed."),
        "report": ("jobs", "Write a job's page as one HTML file."),
        "cancel": ("jobs", "Stop a job."),
        "rerun": ("jobs", "Run a job again, or only its missing runs."),
    },
    "Nightlies": {
        "suite": ("suites", "Add, run and report on scheduled suites."),
        "regressions": ("regressions", "List, show, accept and dismiss regressions."),
        "incidents": ("incidents", "The same for a cause that has moved several series."),
        "published": ("team", "List and protect published names, and show their history."),
        "history": ("history", "List tracked series, and export their points."),
    },
    "Devices": {
        "devices": ("devices", "List, tag, drain and reserve devices."),
        "hosts": ("devices", "List and drain the machines that phones are on."),
        "virtual": ("devices", "Start, stop and upset virtual devices."),
        "runner": ("runners", "Register and build the programs that run models."),
    },
    "The lab": {
        "init": ("lab", "Write a starter model, workload and suite."),
        "doctor": ("lab", "Check the lab, and say how to cure what is wrong."),
        "images": ("lab", "List and build container images."),
        "serve": ("lab", "Run the lab for a team."),
        "token": ("team", "Create and revoke API tokens."),
        "audit": ("team", "Show who changed what."),
        "verify": ("team", "Check every stored file."),
        "gc": ("lab", "Remove old jobs and unused files."),
        "backup": ("lab", "Copy the lab to a folder, even while it runs."),
        "restore": ("lab", "Make a lab from a backup."),
        "stop": ("lab", "Stop the coordinator."),
        "completion": ("lab", "Print the script for shell completion."),
    },
}
_FILES = {name: file for section in _COMMANDS.values() for name, (file, _) in section.items()}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_FILES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _FILES:
            command: click.Command = getattr(
                importlib.import_module(f"nxlab.cli.{_FILES[cmd_name]}"), cmd_name
            )
            return command
        if ctx.resilient_parsing:
            return None
        from nxlab.userfiles import did_you_mean

        raise click.UsageError(f"There is no command {cmd_name!r}.{did_you_mean(cmd_name, _FILES)}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(11), summary) for name, (_, summary) in section.items()])


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="nxlab", message="%(prog)s %(version)s")
def nxlab() -> None:
    """A device lab for Arm's neural accelerator (NX).

    Exit codes: 0 passed; 1 the workload failed or regressed; 2 bad input; 3 the lab could not do it;
    4 inconclusive or partial.
    """


def main() -> None:
    # httpx would otherwise import a command line of its own, which takes as long as all the rest of it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # A script's `nxlab submit ... &` starts with SIGINT ignored, and could then never cancel its job.
    # A CI system that cancels a step sends either signal.
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe's code page may lack a name's letters
    try:
        code = nxlab.main(prog_name="nxlab", standalone_mode=False)
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except Exception as error:
        from nxlab.cli.common import refuse

        code = refuse(error, as_json="--json" in sys.argv)
    sys.exit(code or 0)
