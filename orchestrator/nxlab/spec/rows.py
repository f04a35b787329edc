"""Says what a row of the table of options can declare, and what follows from the row's key and type."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args, get_origin

from annotated_types import Ge, Gt, Le


class Place(enum.Flag):
    """An option may be given in these places."""

    SUBMIT = enum.auto()
    COMPARE = enum.auto()
    SWEEP = enum.auto()
    BISECT = enum.auto()
    EXPORT = enum.auto()
    VARY = enum.auto()  # as a key of `sweep --vary`
    SUITE = enum.auto()  # in a suite's tables of options
    SUITE_TOP = enum.auto()  # at the top of a suite, for all its jobs
    SUITE_WORKLOAD = enum.auto()  # in one of a suite's workloads
    WORKLOAD_TOML = enum.auto()  # under [defaults]


Group = Literal["Devices", "Workload", "Timing", "Quality", "Comparison", "Records"]
# `export` and `workload` are settled once there is a job, so its id stands for them. `run` is given again to
# whatever repeats the measurement, and `scores` too if scores are wanted.
Changes = Literal["export", "workload", "run", "scores"]
Form = Literal[
    "switch", "number", "time", "choice", "text", "span", "texts", "pairs", "params", "files", "path"
]


@dataclass(frozen=True, eq=False)
class Option:
    """It stands in the annotation of its key, after the type and the bounds, so mypy and pydantic read the same row."""

    group: Group
    where: Place
    help: str
    metavar: str | None = None
    changes: Changes | None = None  # None: it leaves the measurement as it is
    series: bool = False  # results at two of its values are never compared
    default: object = None  # goes into the job's plan
    otherwise: str | None = None  # says what happens without it, where `default` does not
    spelt: str | None = None  # its flag, if that is not its key with dashes and without a unit
    help_in: Mapping[Place, str] = field(default_factory=dict)  # where it means something else
    per_side: bool = False  # a comparison takes it twice, for A and then for B
    is_path: bool = False  # a person names a file, from which the client reads the value
    api_only: bool = False  # it has no flag, and no key in a file
    # These two are filled in from the table.
    key: str = ""
    annotation: Any = None

    def __post_init__(self) -> None:
        if self.series and self.changes is None:
            raise ValueError("An option that starts a series changes the measurement. Say how, in `changes`.")

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    @property
    def flag(self) -> str:
        return self.spelt or "--" + re.sub(r"_(s|ms|percent)$", "", self.key).replace("_", "-")

    @property
    def word(self) -> str:
        """Returns its flag as a name, which `--vary` takes, and which a file takes for a list's key too."""
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def file_key(self) -> str:
        """Returns its key in a TOML file, where a time carries its own unit."""
        return self.key.removesuffix("_s")

    @property
    def form(self) -> Form:
        """Says how a person writes its value."""
        origin, arguments = get_origin(self.type), get_args(self.type)
        if self.is_path:
            return "path"
        if origin is dict:
            value = get_args(arguments[1])[0] if get_origin(arguments[1]) is Annotated else arguments[1]
            return "pairs" if value is str else "params" if value is Any else "files"
        if self.type in (int, float):
            return "time" if self.key.endswith("_s") else "number"
        forms: dict[object, Form] = {bool: "switch", str: "text", Literal: "choice", list: "texts"}
        return forms.get(origin or self.type, "span")

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if self.form == "choice" else ()

    @property
    def bounds(self) -> tuple[Any, Any, bool]:
        """Returns a number's least and greatest values, and whether the least is itself refused."""
        low: object = None
        high, is_open = None, False
        for bound in get_args(self.annotation):
            if isinstance(bound, Le):
                high = bound.le
            elif isinstance(bound, Ge):
                low = bound.ge
            elif isinstance(bound, Gt):
                low, is_open = bound.gt, True
        return low, high, is_open

    @property
    def shown_default(self) -> str | None:
        if self.otherwise or self.default is None or isinstance(self.default, bool):
            return self.otherwise
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    @property
    def described(self) -> str:
        return self.help + (f"  [default: {self.shown_default}]" if self.shown_default else "")

    def help_for(self, place: Place) -> str:
        """Returns its line in `--help`. A meaning that differs has to say its own default."""
        return next((text for places, text in self.help_in.items() if place in places), self.described)

    def __get_pydantic_json_schema__(self, schema: object, handler: Any) -> dict[str, Any]:
        """Describes it in OpenAPI. The default is only told, as a client that sent it would override workload.toml."""
        return {**handler(schema), "description": self.described}
