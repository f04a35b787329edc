"""`nxlab init` writes a starter model, workload and suite."""

import os
import shlex
from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, json_option
from nxlab.documents import SCHEMA_VERSION
from nxlab.errors import InputError
from nxlab.home import bundled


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
