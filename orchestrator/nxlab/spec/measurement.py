"""Reads off the table what a job measures: its plan, its series, the same measurement again, and its command line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

from nxlab.spec.options import OF_JOBS, OF_SUBJECTS, OPTIONS, Options, Subject
from nxlab.spec.rows import Changes, Option, Place

Values = Mapping[str, Any]  # by the options' keys: a subject, a job's options, a plan, or several of them

# Stored series ids and cell keys name these even at their defaults. No other option may be named so, or adding it
# would end every series.
_NAMED_AT_DEFAULT = ("repeat", "warmup", "statistics_mode")


def with_defaults(options: Options, from_workload: Values) -> dict[str, Any]:
    """Starts a plan. An option wins over workload.toml, which wins over its row's default."""
    given = {key: option.default for key, option in OF_JOBS.items()} | dict(from_workload) | dict(options)
    return {
        key: given[key]
        for key, option in OF_JOBS.items()
        if given[key] is not None
        and (option.default is not None or option.series or Place.WORKLOAD_TOML in option.where)
    }


def planned(plan: Values, key: str) -> Any:
    """Returns an option's value in a plan. A job that was planned before the option existed has its default."""
    return plan.get(key, OF_JOBS[key].default)


def naming(values: Values) -> dict[str, Any]:
    """Returns those of `values` that tell one series from another, in the table's order."""
    return {
        key: values[key]
        for key, option in OPTIONS.items()
        if option.series
        and values.get(key) not in (None, [], ())
        and (key in _NAMED_AT_DEFAULT or values[key] != option.default)
        and values[key] is not (False if option.default is None else None)  # a switch that is left off
    }


def series_options(subject: Subject, plan: Values) -> dict[str, Any]:
    """Returns what names a job's series. `subject` is as it was made, and times count in whole seconds."""
    named = naming({**subject, **plan})
    return {key: round(value) if OPTIONS[key].form == "time" else value for key, value in named.items()}


def again(values: Values, *, scored: bool) -> tuple[Subject, Options]:
    """Returns what a job must be given, besides a past job's id, to measure as that one did.

    `values` are the past job's subject, options and plan, merged in that order.
    """
    wanted = ("run", "scores") if scored else ("run",)
    subject, options = (
        {key: values[key] for key, option in table.items() if option.changes in wanted and key in values}
        for table in (OF_SUBJECTS, OF_JOBS)
    )
    return cast(Subject, subject), cast(Options, options)


def changing(values: Values, *kinds: Changes) -> dict[str, Any]:
    return {key: values[key] for key, option in OPTIONS.items() if option.changes in kinds and key in values}


def flags(values: Values) -> list[str]:
    """Returns the words of a command line that gives `values`. The lab knows a file only by its own name."""
    return [
        word
        for key, option in OPTIONS.items()
        if values.get(key) is not None and not option.api_only
        for word in _words(option, values[key])
    ]


def _words(option: Option, value: Any) -> Iterator[str]:
    if option.form == "switch":
        yield from (flag for flag in option.flag.split("/") if flag.startswith("--no-") != value)
        return
    for text in _texts(option, value):
        yield from (option.flag, text)


def _texts(option: Option, value: Any) -> list[str]:
    match option.form:
        case "texts":
            return list(value)
        case "pairs":
            return [f"{name}={text}" for name, text in value.items()]
        case "params":
            as_toml = json.JSONEncoder(ensure_ascii=False, separators=(", ", " = ")).encode
            return [f"{name}={as_toml(one)}" for name, one in value.items()]
        case "files":
            return [f"{uid}={file['name']}" if uid else file["name"] for uid, file in value.items()]
        case "path":
            return [value["name"] if isinstance(value, dict) else f"{option.key}.txt"] if value else []
    return [str(value)]
