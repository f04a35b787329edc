"""Gives the tables of suite files and of workload.toml their options' keys, and writes the reference's table."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from nxlab.names import CONTROL_CHARACTER
from nxlab.spec.options import OPTIONS, written_in
from nxlab.spec.rows import Group, Option, Place
from nxlab.userfiles import in_seconds

T = TypeVar("T")
Model = TypeVar("Model", bound="Table")

_PLACES = {
    Place.SUBMIT: "submit",
    Place.COMPARE: "compare",
    Place.SWEEP: "sweep",
    Place.BISECT: "bisect",
    Place.EXPORT: "export",
    Place.VARY: "`--vary`",
    Place.SUITE: "a suite's `options`",
    Place.SUITE_TOP: "a suite's top",
    Place.SUITE_WORKLOAD: "a suite's workload",
    Place.WORKLOAD_TOML: "workload.toml",
}


def _file_name(value: str) -> str:
    if CONTROL_CHARACTER.search(value):
        raise ValueError("It holds a control character")
    return value


_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Several = Annotated[list[T], _ONE_OR_MORE]
FileName = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_file_name)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    def given(self, place: Place) -> dict[str, Any]:
        """Returns the options that the file sets here, by their keys in the API."""
        values = {option.key: getattr(self, option.file_key) for option in written_in(place)}
        return {key: value for key, value in values.items() if value is not None}


def with_options(place: Place) -> Callable[[type[Model]], type[Model]]:
    """Adds to a table a key for each option that may be written in `place`."""

    def add(table: type[Model]) -> type[Model]:
        fields: dict[str, Any] = {option.file_key: _field(option) for option in written_in(place)}
        return create_model(table.__name__, __base__=table, __module__=table.__module__, **fields)

    return add


def _field(option: Option) -> tuple[Any, Any]:
    written = {
        "time": Annotated[option.annotation, BeforeValidator(in_seconds)],
        "texts": Annotated[option.annotation, _ONE_OR_MORE],
        "files": dict[str, FileName],
        "path": FileName,
    }.get(option.form, option.annotation)
    names = AliasChoices(option.file_key, option.word) if option.form == "texts" else None
    return cast(Any, written) | None, Field(None, validation_alias=names)


def reference() -> str:
    """Returns a Markdown table of options for each group, each under a heading of the third level."""
    head = ["| Flag | Key | Meaning | Values | Default | Where |", "|---|---|---|---|---|---|"]
    parts = (
        [f"### {group}", "", *head, *(_row(one) for one in OPTIONS.values() if one.group == group)]
        for group in get_args(Group)
    )
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def _row(option: Option) -> str:
    flag = "" if option.api_only else f"`{' '.join(filter(None, [option.flag, option.metavar]))}`"
    key = f"`{option.key}`"
    in_files = option.where & (Place.SUITE | Place.SUITE_TOP | Place.SUITE_WORKLOAD | Place.WORKLOAD_TOML)
    if in_files and option.file_key != option.key:
        key += f"; in files `{option.file_key}`"
    meaning = [option.help]
    for places, text in option.help_in.items():
        named = " and ".join(_PLACES[place] for place in places)
        meaning.append(f"The flag: {text}" if Place.SUBMIT in places else f"In {named}: {text}")
    meaning += ["Another value starts another series."] if option.series else []
    where = "API only" if option.api_only else ", ".join(_PLACES[place] for place in option.where)
    cells = [flag, key, " ".join(meaning), _values(option), option.shown_default or "", where]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _values(option: Option) -> str:
    low, high, is_open = option.bounds
    if low is None or high is None:
        return ", ".join(option.choices)
    unit = " s" if option.form == "time" else ""
    return f"over {low:,.10g}, to {high:,.10g}{unit}" if is_open else f"{low:,.10g} to {high:,.10g}{unit}"
