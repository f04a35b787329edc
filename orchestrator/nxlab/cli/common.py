"""Holds what many commands share: options, the connection to the lab, exit codes and refusals."""

import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from nxlab.cli import output
from nxlab.client import Client
from nxlab.client.own_files import require_replaceable
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED, JobSummary
from nxlab.documents.lab import BUILD_OUTPUT
from nxlab.errors import InputError, LabError
from nxlab.userfiles import in_seconds

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
PASSED, FAILED, BAD_INPUT, LAB_FAILED, UNDECIDED = range(5)


def connect() -> Client:
    client = click.get_current_context().with_resource(Client(progress=_progress))
    output.note(f"lab: {client.location}")
    return client


def _progress(line: str) -> None:
    """A build's own output is shown only at a terminal. It has a log, and a failure quotes its end."""
    if sys.stderr.isatty() or not line.startswith(BUILD_OUTPUT):
        output.note(line)


def runs_alone(context: click.Context, as_json: bool) -> bool:
    """Says whether a group was given no subcommand. If it was given one, a --json before that is passed on."""
    if context.invoked_subcommand is not None:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
    return context.invoked_subcommand is None


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def pairs(option: str, form: str, given: Sequence[str]) -> dict[str, str]:
    result: dict[str, str] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise InputError(f"{option} {item!r} is not {form}.")
        if result.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key!r} twice. Keep one.")
    return result


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = 0.0
        with contextlib.suppress(ValueError):
            seconds = in_seconds(str(value))
        if not seconds:
            self.fail(f"{value!r} is not a time above zero, such as 90, 30m or 2h.", param, ctx)
        return seconds


@contextlib.contextmanager
def interrupt_put_off() -> Iterator[None]:
    """Holds one interrupt back until the end, so that work which the lab has just accepted can be cancelled."""
    names, came = (signal.SIGINT, signal.SIGTERM), list[int]()

    def note(number: int, _: object) -> None:
        if came:
            raise KeyboardInterrupt
        came.append(number)

    before = [signal.signal(name, note) for name in names]
    try:
        yield
    finally:
        for name, handler in zip(names, before, strict=True):
            signal.signal(name, handler)
    if came:
        raise KeyboardInterrupt


def require_writable(path: Path, *, is_folder: bool) -> None:
    """Refuses a place that cannot be written, before device time is spent. A file must be new, or nxlab's own."""
    existing = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
    folder_wanted = existing != path or is_folder
    if existing.is_dir() != folder_wanted or not os.access(existing, os.W_OK):
        raise InputError(
            f"Cannot write {path}: {existing} is not a writable {'folder' if folder_wanted else 'file'}."
        )
    if not (is_folder or _is_stream(path)):
        require_replaceable(path)


def write_text(path: Path, content: str) -> None:
    require_writable(path, is_folder=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if _is_stream(path) else "w", encoding="utf-8") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _is_stream(path: Path) -> bool:
    """Other programs write to these too, so a report goes after what they hold."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return path in map(Path, filter(None, ("/dev/stdout", "/dev/stderr", summary)))


def _code_of(kind: str) -> int:
    return {"input": BAD_INPUT, "workload": FAILED}.get(kind, LAB_FAILED)


def exit_code(job: JobSummary) -> int:
    state, error = job["state"], job["error"]
    if state in UNFINISHED:
        return PASSED
    if state == "passed":
        return UNDECIDED if job["verdict"] == "inconclusive" else PASSED
    if state == "error":
        return _code_of(error["kind"] if error else "lab")
    return FAILED if state == "failed" else UNDECIDED


def refuse(error: Exception, *, as_json: bool) -> int:
    if isinstance(error, click.ClickException):
        error.show(usage := io.StringIO())
        output.note(usage.getvalue().rstrip())  # cleaned, as it may quote an argument
        refusal: LabError = InputError(error.format_message(), "usage")
    elif isinstance(error, LabError):
        output.warn(error.message, "error")
        refusal = error
    else:
        raise error
    if as_json:
        output.print_json({"schema_version": SCHEMA_VERSION, "error": error_document(refusal)})
    return _code_of(refusal.kind)
