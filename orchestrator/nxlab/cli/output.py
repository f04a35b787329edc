"""Commands print through this module. Results go to standard output, and all else to standard error."""

import json
from collections.abc import Callable
from typing import TypeVar

import click

from nxlab.report.blocks import clean as clean
from nxlab.report.terminal import Cell as Cell
from nxlab.report.terminal import console as console
from nxlab.report.terminal import line as line
from nxlab.report.terminal import state as state
from nxlab.report.terminal import table as table
from nxlab.report.terminal import text as text

T = TypeVar("T")


def note(message: str) -> None:
    click.echo(clean(message), err=True)


def warn(message: str, label: str = "warning") -> None:
    console(stderr=True).print(
        text((f"{label}: ", "bold red" if label == "error" else "bold yellow"), message), soft_wrap=True
    )


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def report(document: T, as_json: bool, show: Callable[[T], None]) -> None:
    if as_json:
        print_json(document)
    else:
        show(document)
