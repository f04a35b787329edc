"""--param NAME=VALUE."""

import json
import tomllib
from collections.abc import Sequence
from typing import Any

import click

from nxlab.cli.common import pairs

param_option = click.option(
    "--param", "params", metavar="NAME=VALUE", multiple=True, help="Pass this keyword to the model's build()."
)


def param_value(text: str) -> Any:
    """A TOML value, or else the text. What JSON cannot carry, such as a date, stays text too."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        return text
    return value


def read_params(given: Sequence[str]) -> dict[str, Any]:
    return {name.strip(): param_value(text) for name, text in pairs("--param", "NAME=VALUE", given).items()}
