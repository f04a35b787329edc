"""The options that say how a model is built: --param, --requirements and --calibration."""

import json
import tomllib
from collections.abc import Sequence
from typing import Any

import click

from nxlab.cli import output
from nxlab.cli.common import pairs, together

param_option = click.option(
    "--param", "params", metavar="NAME=VALUE", multiple=True, help="Pass this keyword to the model's build()."
)
model_options = together(
    param_option,
    click.option("--requirements", metavar="FILE", help="Add these pip packages to the toolchain."),
    click.option("--calibration", metavar="PATH", help="Quantise on these samples, laid out as a data set."),
)


def take_model_options(given: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of `given`, as arguments of `Client.subject`."""
    files = {key: given.pop(key) for key in ("requirements", "calibration")}
    return {"params": read_params(given.pop("params")), **files}


def param_value(text: str) -> Any:
    """A TOML value, or else the text. What JSON cannot carry, such as a date, stays text too."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        if text.strip() in ("True", "False"):
            output.warn(f"{text} is passed as text, which Python takes for true. Write {text.lower()}.")
        return text
    return value


def read_params(given: Sequence[str]) -> dict[str, Any]:
    return {name.strip(): param_value(text) for name, text in pairs("--param", "NAME=VALUE", given).items()}
