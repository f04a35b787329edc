"""Writes the pages of the reference that come from the code. `make docs` runs it, and a test holds them current."""

import ast
import inspect
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast, get_args, get_type_hints

import click
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nxlab import readings
from nxlab.cli.main import nxlab
from nxlab.home import Home
from nxlab.server.api import app, gate
from nxlab.server.coordinator.lab import Lab
from nxlab.server.metrics.collector import LabCollector
from nxlab.settings import Settings
from nxlab.spec import files

FOLDER = Path(__file__).parent / "reference"
_NOTICE = "<!-- docs/generate.py wrote this page from the code. Edit the code, and run `make docs`. -->"
_ROLES = {gate.Viewer: "viewer", gate.Submitter: "submitter", gate.Admin: "admin"}


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |"
        for line in lines
    )


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "This is what `--help` prints for each command. A job may be named by the start of its id. "
        "Times are seconds, or take a unit: `90`, `30m`, `2h`, `7d`. "
        'For shell completion, put `eval "$(nxlab completion bash)"` in `~/.bashrc`; zsh and fish work too.'
    )
    yield from _help(click.Context(nxlab, info_name="nxlab", terminal_width=100, **nxlab.context_settings))


def _help(context: click.Context) -> Iterator[str]:
    if context.parent:
        yield f"{'#' * len(context.command_path.split())} {context.command_path}"
    yield f"```text\n{context.get_help()}\n```"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                yield from _help(click.Context(command, context, name))


def options() -> Iterator[str]:
    yield "# Options"
    yield (
        "An option has a flag on the command line, and a key in the API, the Python client and TOML files. "
        "In Python, those of the group Workload go to `Client.subject`, as do `dataset` and `feed`."
    )
    yield files.reference().replace("### ", "## ").strip()


def lab_toml() -> Iterator[str]:
    yield "# lab.toml"
    yield (
        "`$NXLAB_HOME/lab.toml` is optional, and so is each table in it. Unknown keys are refused, and paths "
        "are relative to the file. A key that ends in `_s` is in seconds, and one that ends in `_c` in °C."
    )
    yield from _settings(Settings)
    for name, field in Settings.model_fields.items():
        if section := _section(field):
            yield f"## [{name}{'.NAME' if field.default == {} else ''}]"
            yield from _settings(section)


def _section(field: FieldInfo) -> type[BaseModel] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)), None)


def _settings(section: type[BaseModel]) -> Iterator[str]:
    meanings = {
        ast.unparse(field.target): str(text.value.value)
        for kind in section.__mro__[: section.__mro__.index(BaseModel)]
        for field, text in pairwise(cast(ast.ClassDef, ast.parse(inspect.getsource(kind)).body[0]).body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(text, ast.Expr)
        and isinstance(text.value, ast.Constant)
    }
    yield inspect.getdoc(section) or ""
    yield _table(
        ["Key", "Default", "Meaning"],
        (
            [f"`{name}`", _default(name, field), meanings[name]]
            for name, field in section.model_fields.items()
            if section is not Settings or not _section(field)
        ),
    )


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    if field.default_factory or name == "at_once":  # these depend on the machine, as their meanings say
        return ""
    return "" if field.default is None else f"`{json.dumps(field.default, default=str)}`"


def routes() -> Iterator[str]:
    yield "# Routes"
    yield (
        "Each route needs a token with at least the [role](../lab/team.md#tokens-and-roles) that is shown. "
        "`GET /api/v1/openapi.json` describes the requests and answers, and [the API](api.md) says how to begin."
    )
    served = app.create(cast(Lab, SimpleNamespace(database=None)), print)
    listed: list[Any] = [route for route in iter_route_contexts(served.routes) if hasattr(route, "dependant")]
    yield _table(
        ["Route", "Role", "What it does"],
        (
            [f"`{method} {route.path}`", _role(route.endpoint), inspect.getdoc(route.endpoint) or ""]
            for route in sorted(listed, key=lambda route: (not route.path.startswith("/api/"), route.path))
            if not route.path.startswith("/actions/")  # only the pages' own forms can post to these
            for method in sorted(route.methods)
        ),
    )


def _role(endpoint: Callable[..., object]) -> str:
    hints = list(get_type_hints(endpoint, include_extras=True).values())
    return next((role for hint, role in _ROLES.items() if hint in hints), "")


def metrics() -> Iterator[str]:
    yield "# Metrics"
    yield "## What a run measures"
    yield "Each of these is listed in a run's `readings`, judged by `compare`, and tracked in a series."
    yield _table(
        ["Metric", "Unit", "Worse when", "Sampled in each"],
        (
            [f"`{one.name}`", one.unit, "higher" if one.higher_is_worse else "lower", one.sampled_by]
            for one in readings.METRICS.values()
        ),
    )
    yield "## What Prometheus gets"
    yield "[Monitoring](../lab/monitoring.md#reading-the-metrics) gives the labels, and says how to read these."
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Home(Path(folder)), None, private=False)
        families = list(LabCollector(lab).collect())
        lab.database.close()
    yield _table(
        ["Metric", "Type", "Meaning"],
        sorted(
            [f"`{one.name}{'_total' if one.type == 'counter' else ''}`", one.type, one.documentation]
            for one in families
        ),
    )


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__.replace('_', '-')}.md": "\n\n".join([_NOTICE, *page()]) + "\n"
        for page in (commands, options, lab_toml, routes, metrics)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
