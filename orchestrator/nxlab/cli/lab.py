"""These commands set up and keep a lab: init, serve, stop, doctor, gc, backup, restore, images and completion."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import cast

import click
from click.shell_completion import get_completion_class

from nxlab.cli import output
from nxlab.cli.common import LAB_FAILED, PASSED, PATH, UNDECIDED, connect, json_option, runs_alone
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_from
from nxlab.documents.lab import Backup, Checkup, Collected, Diagnosis, Images
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home, bundled, require_lab
from nxlab.limits import in_units
from nxlab.report import wording


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8470, show_default=True)
@click.option(
    "--plain-http", is_flag=True, help="Listen off loopback with no TLS, so that tokens cross in the clear."
)
def serve(host: str, port: int, plain_http: bool) -> None:
    """Run the lab in NXLAB_HOME for a team, in the foreground. Every route but health needs a token."""
    require_lab()
    arguments = [host, str(port), *["--plain-http"] * plain_http]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "nxlab.server.api", *arguments])


@click.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the coordinator. Unfinished jobs resume when it next starts; virtual devices stay."""
    info = connect().stop()
    busy = bool(info and info["busy"])
    message = (
        "Stopped." + " Unfinished jobs resume when it next starts." * busy if info else "It was not running."
    )
    document = {"schema_version": SCHEMA_VERSION, "stopped": info is not None, "unfinished_jobs": busy}
    output.report(document, as_json, lambda _: output.line(message))


@click.command()
@click.option("--phone", metavar="DEVICE", help="Try each step of a run on this phone instead.")
@click.option("--bundle", type=PATH, metavar="FILE", help="With --phone: save all that it showed, as a zip.")
@json_option
def doctor(phone: str | None, bundle: Path | None, as_json: bool) -> int:
    """Check Docker, adb, images, the runner and each device, and give the cure for each failure."""
    if phone is not None:
        checkup = connect().check_phone(phone, bundle)
        output.report(checkup, as_json, lambda _: _show_checkup(checkup, bundle))
        return PASSED if checkup["ok"] else LAB_FAILED
    if bundle:
        raise click.UsageError("--bundle needs --phone DEVICE. `nxlab devices` lists them.")
    diagnosis = connect().doctor()
    output.report(diagnosis, as_json, _show_checks)
    return PASSED if diagnosis["ok"] else LAB_FAILED


def _show_checkup(checkup: Checkup, path: Path | None) -> None:
    _show_checks(checkup)
    if bundle := checkup["bundle"]:
        output.line(f"Saved {wording.count(len(bundle['files']), 'file')} in {path}. It holds:")
        for part in bundle["holds"]:
            output.line(f"  - {part}")
        output.line(f"{bundle['masked']} Look through it before you share it.")


def _show_checks(diagnosis: Diagnosis) -> None:
    rows: list[list[output.Cell]] = []
    for check in diagnosis["checks"]:
        rows.append(
            [
                output.state({True: "ok", False: "FAIL", None: "note"}[check["ok"]]),
                check["name"],
                check["detail"],
            ]
        )
        if check["cure"]:
            rows.append(["", "", (check["cure"], "cyan")])
    output.table(["", "", ""], rows)


@click.command()
@click.option(
    "--keep-days", type=click.FloatRange(0, 100_000), metavar="N", help="[default: lab.toml's, or 90]"
)
@click.option(
    "--max-gb",
    type=click.FloatRange(0, 1e9),
    metavar="N",
    help="Also remove the oldest jobs until the rest fit.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
def gc(keep_days: float | None, max_gb: float | None, dry_run: bool, as_json: bool) -> None:
    """Remove old jobs and unused files, but nothing that a published name, a baseline or a regression needs."""
    output.report(connect().gc(keep_days, dry_run=dry_run, max_gb=max_gb), as_json, _show_collected)


def _show_collected(done: Collected) -> None:
    verb = "Would remove" if done["dry_run"] else "Removed"
    jobs, files = wording.count(done["jobs"], "job"), wording.count(done["files"], "file")
    output.line(f"{verb} {jobs} and {files}, {in_units(done['bytes'])} in all.")
    if done["held_back"]:
        output.warn(done["held_back"])


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def backup(folder: Path, as_json: bool) -> int:
    """Copy the lab in NXLAB_HOME to a new folder: its database, files and lab.toml. It may be running."""
    done = _run_backup("backup", folder)
    output.report(done, as_json, lambda _: output.line(f"Saved {_contents(done)} to {folder}."))
    return _exit_code(done)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def restore(folder: Path, as_json: bool) -> int:
    """Make a lab in NXLAB_HOME from a backup. It overwrites no lab; unfinished jobs go on when it starts."""
    done = _run_backup("restore", folder)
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


def _run_backup(action: str, folder: Path) -> Backup:
    """Backs up or restores in another process, since that works on the lab's files and not through its API."""
    if os.environ.get("NXLAB_URL"):
        raise InputError(
            f"`nxlab {action}` runs on the lab's own machine. There, unset NXLAB_URL and set NXLAB_HOME."
        )
    require_lab()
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


def _show_images(document: Images) -> None:
    rows = [
        [
            image["name"],
            {True: "built", False: "not built", None: "no Docker"}[image["built"]],
            in_units(image["size_bytes"]) if image["size_bytes"] else "-",
            ", ".join(f"{name} {version}" for name, version in image["pins"].items()),
        ]
        for image in document["images"]
    ]
    output.table(["image", "state", ">size", "pins"], rows)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def images(context: click.Context, as_json: bool) -> None:
    """List the lab's images, with their pins and sizes. Each is built when it is first needed."""
    if runs_alone(context, as_json):
        output.report(connect().images(), as_json, _show_images)


@images.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@json_option
def build(names: tuple[str, ...], as_json: bool) -> None:
    """Build these images now, unless they are built."""
    client = connect()
    documents = [client.build_image(name) for name in names]
    output.report(documents[-1], as_json, _show_images)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the completion script for SHELL. In ~/.bashrc: eval "$(nxlab completion bash)"."""
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "nxlab", "_NXLAB_COMPLETE").source())


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@json_option
def init(folder: Path, as_json: bool) -> None:
    """Write a starter model, workload and suite into DIR. Nothing is overwritten."""
    examples = bundled("examples")
    sources = {
        "model.py": examples / "models" / "conv_int8.py",
        "suite.toml": examples / "starter-suite.toml",
    }
    for path in sorted((examples / "sharpen").rglob("*")):
        if path.is_file() and path.suffix not in (".py", ".pyc"):
            sources[f"workload/{path.relative_to(examples / 'sharpen').as_posix()}"] = path
    if taken := [name for name in sources if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / taken[0]} exists, so nothing was written. Choose another folder.")
    try:
        for name, source in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from error
    document = {"schema_version": SCHEMA_VERSION, "files": [str(folder / name) for name in sources]}
    output.report(document, as_json, lambda _: _next_steps(folder))


def _next_steps(folder: Path) -> None:
    workload, model, suite = (
        shlex.quote(str(folder / name)) for name in ("workload", "model.py", "suite.toml")
    )
    output.line(f"Wrote a workload, a model and a suite in {folder}. With a phone, leave out --virtual.")
    steps = [
        [f"nxlab submit {workload} --virtual 1", "run a ready workload"],
        [f"nxlab submit {model} --virtual 1", "export a PyTorch model, then run it"],
        [f"nxlab suite add {suite}", "run both every night"],
    ]
    output.table(["", ""], steps, indent=2)
