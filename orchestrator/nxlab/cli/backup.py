"""backup and restore. They work on the lab's files, so they run beside it and not through its API."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import cast

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, json_option
from nxlab.cli.refusals import PASSED, UNDECIDED
from nxlab.documents.convert import error_from
from nxlab.documents.lab import Backup
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home
from nxlab.limits import in_units
from nxlab.report import wording


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def backup(folder: Path, as_json: bool) -> int:
    """Copy the lab in NXLAB_HOME to a new folder: its database, files and lab.toml. It may be running."""
    done = _run("backup", folder)
    output.report(done, as_json, lambda _: output.line(f"Saved {_contents(done)} to {folder}."))
    return _exit_code(done)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def restore(folder: Path, as_json: bool) -> int:
    """Make a lab in NXLAB_HOME from a backup. It overwrites no lab; unfinished jobs go on when it starts."""
    done = _run("restore", folder)
    output.report(
        done, as_json, lambda _: output.line(f"Restored {_contents(done)}, as of {done['created_at']}.")
    )
    if names := done["suspended_tokens"]:
        output.warn(
            f"These tokens are suspended, as any may have been revoked since the backup: {', '.join(names)}. "
            "Let each work again with `nxlab token resume NAME`, or revoke it."
        )
    return _exit_code(done)


def _exit_code(done: Backup) -> int:
    if not done["damaged"]:
        return PASSED
    files = wording.count(len(done["damaged"]), "damaged or missing file")
    output.warn(f"The backup has no sound copy of {files}. `nxlab verify` names them.")
    return UNDECIDED


def _contents(done: Backup) -> str:
    jobs, files = wording.count(done["jobs"], "job"), wording.count(done["files"], "file")
    return f"{jobs} and {files} ({in_units(done['bytes'])})"


def _run(action: str, folder: Path) -> Backup:
    if os.environ.get("NXLAB_URL"):
        raise InputError(
            f"`nxlab {action}` runs on the lab's own machine. There, unset NXLAB_URL and set NXLAB_HOME."
        )
    output.note(f"lab: {Home.from_environment().root}")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "nxlab.admin.backup", action, folder], stdout=subprocess.PIPE
    )
    if done.returncode:
        raise LabError(
            Fault.LAB, "internal", f"The {action} stopped part-way, with status {done.returncode}."
        )
    document = json.loads(done.stdout)
    if "error" in document:
        raise error_from(document["error"])
    return cast(Backup, document)
