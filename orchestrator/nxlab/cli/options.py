"""Makes the flags of the options in `nxlab.spec`, and shows them by group in `--help`."""

import functools
import json
import os
import tomllib
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click

from nxlab.cli import output
from nxlab.cli.common import Duration, F, pairs
from nxlab.errors import InputError
from nxlab.spec.options import OPTIONS, written_in
from nxlab.spec.rows import Group, Option, Place

_REPEATED = ("texts", "pairs", "params", "files")


class JobCommand(click.Command):
    """It takes every option that is allowed in `place`. One that is left out is passed as None."""

    def __init__(self, *arguments: Any, place: Place, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._grouped = {
            option: click.Option([option.flag, option.key], **_settings(option, place))
            for option in written_in(place)
        }
        self.params += self._grouped.values()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = [
            one
            for one in self.get_params(ctx)
            if isinstance(one, click.Option) and one not in self._grouped.values()
        ]
        sections = {"Options": [record for one in own if (record := one.get_help_record(ctx))]}
        sections |= {group: [] for group in get_args(Group)}
        for option, flag in self._grouped.items():
            if record := flag.get_help_record(ctx):
                sections[option.group].append((record[0], flag.help or ""))  # without click's own ranges
        width = max(len(name) for records in sections.values() for name, _ in records)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), text) for name, text in records])


def one_option(key: str) -> Callable[[F], F]:
    """Gives a single flag to a command that starts no job."""
    return click.option(OPTIONS[key].flag, key, **_settings(OPTIONS[key], Place.SUBMIT))


def _settings(option: Option, place: Place) -> dict[str, Any]:
    settings: dict[str, Any] = {"help": option.help_for(place), "metavar": option.metavar}
    if option.form == "switch":
        only_off = {"flag_value": False} if option.flag.startswith("--no-") else {}
        return settings | {"is_flag": True, "default": None} | only_off
    return settings | {
        "type": _type(option),
        "multiple": option.form in _REPEATED or (option.per_side and place != Place.EXPORT),
        "callback": functools.partial(_read, option),
    }


def _type(option: Option) -> Any:
    low, high, is_open = option.bounds
    match option.form:
        case "number":
            return (click.IntRange if option.type is int else click.FloatRange)(low, high, is_open)
        case "time":
            return Duration()
        case "choice":
            return click.Choice(option.choices, case_sensitive=False)
        case "span":
            return _span_or_ends
    return str


def _span_or_ends(written: str) -> float | str:
    """The lab checks either form."""
    return written if ":" in written else float(written)


def _read(option: Option, _context: click.Context, _flag: click.Parameter, given: Any) -> Any:
    """Returns the value as the client takes it."""
    if given is None or given == ():
        return None
    low, high, is_open = option.bounds
    match option.form:
        case "time" if high and not low <= given <= high:
            least = "at most" if is_open else f"from {low:g}s to"
            raise click.BadParameter(f"It should be {least} {high / 3600:g}h.")
        case "params":
            named = pairs(option.flag, str(option.metavar), given)
            return {name.strip(): param_value(text) for name, text in named.items()}
        case "files" if str(option.metavar).startswith("["):
            return _files_named_or_not(option, given)
        case "pairs" | "files":
            return pairs(option.flag, str(option.metavar), given)
    return list(given) if isinstance(given, tuple) else given


def _files_named_or_not(option: Option, given: Sequence[str]) -> dict[str, str]:
    """One file may come without a name, and gets "". A file's own name may hold = too."""
    bare = {item for item in given if os.path.exists(item) or "=" not in item}
    if len(bare) > 1:
        flag, word = option.flag, option.word
        raise InputError(
            f"With several {flag}, say which {word} each file is for: {flag} {word.upper()}=FILE."
        )
    named = pairs(option.flag, str(option.metavar), [item for item in given if item not in bare])
    return {uid.strip(): path for uid, path in named.items()} | ({"": bare.pop()} if bare else {})


def param_value(text: str) -> Any:
    """Returns a TOML value, or else the text. What JSON cannot carry, such as a date, stays text too."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        if text.strip() in ("True", "False"):
            output.warn(f"{text} is passed as text, which Python takes for true. Write {text.lower()}.")
        return text
    return value
