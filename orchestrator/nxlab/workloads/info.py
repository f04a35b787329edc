"""Reads workload.toml, and declares what the lab keeps about a prepared workload."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from nxlab import limits
from nxlab.documents.export import NX_BACKENDS, Backend
from nxlab.errors import InputError
from nxlab.names import CONTROL_CHARACTER
from nxlab.spec.files import Table, with_options
from nxlab.spec.rows import Place
from nxlab.userfiles import load_toml

BUFFER = "buffer"  # the format of an output that is plain bytes


class Tolerance(Table):
    """Every bound that is given must hold. With none, integers must be exact and floats very close."""

    max_error: Annotated[float, Field(ge=0)] | None = None
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    min_psnr_db: Annotated[float, Field(gt=0)] | None = None


@with_options(Place.WORKLOAD_TOML)
class Defaults(Table):
    pass


class Settings(Table):
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    capture: tuple[int, int] | None = None
    tolerance: Tolerance = Tolerance()
    output_tolerances: dict[str, Tolerance] = Field(default_factory=dict)
    defaults: Defaults = Defaults()

    @model_validator(mode="before")
    @classmethod
    def _split_tolerances(cls, document: Any) -> Any:
        """[tolerance."<dst>"] tables sit among the bounds of [tolerance]."""
        if "output_tolerances" in document:
            raise ValueError("Unknown key 'output_tolerances'. Did you mean 'tolerance'?")
        table = document.get("tolerance")
        if not isinstance(table, dict):
            return document
        outputs = {key: value for key, value in table.items() if isinstance(value, dict)}
        for key, value in outputs.items():
            if inner := next((name for name in value if isinstance(value[name], dict)), None):
                raise ValueError(f'A name with a dot needs quotes: [tolerance."{key}.{inner}"]')
        bounds = {key: value for key, value in table.items() if key not in outputs}
        return {**document, "tolerance": bounds, "output_tolerances": outputs}

    @field_validator("name")
    @classmethod
    def _one_line(cls, name: str | None) -> str | None:
        if name is not None and (not name.strip() or CONTROL_CHARACTER.search(name)):
            raise ValueError("It should be text on one line")
        return name and unicodedata.normalize("NFC", name.strip())

    @field_validator("capture", mode="before")
    @classmethod
    def _parse_range(cls, written: object) -> tuple[int, int]:
        found = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?", str(written), re.ASCII)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError('It should be one iteration or a rising range, counted from 0, such as "5-9"')
        first, last = int(found[1]), int(found[2] or found[1])
        if last >= limits.MAX_ITERATIONS or last - first >= limits.MAX_CAPTURED_DISPATCHES:
            raise ValueError(
                f"The limit is {limits.MAX_CAPTURED_DISPATCHES} of the first {limits.MAX_ITERATIONS} iterations"
            )
        return first, last

    def canonical(self) -> str:
        """Writes the same TOML however the settings were written, and nothing if none is set."""
        top = {"name": self.name, "capture": self.capture and "{}-{}".format(*self.capture)}
        tables = [("", top), ("[tolerance]\n", self.tolerance.model_dump())]
        for dst, tolerance in sorted(self.output_tolerances.items()):
            tables.append((f"[tolerance.{_literal(dst)}]\n", tolerance.model_dump()))
        tables.append(("[defaults]\n", self.defaults.model_dump()))
        parts = []
        for header, table in tables:
            lines = [f"{key} = {_literal(value)}\n" for key, value in table.items() if value is not None]
            if lines or header.startswith("[tolerance."):
                parts.append(header + "".join(lines))
        return "\n".join(parts)


def load_settings(path: Path, name: str) -> Settings:
    try:
        return load_toml(path, Settings, name)
    except InputError as error:
        # `output_tolerances` is internal: messages name the key as the file spells it.
        message = error.message.replace("output_tolerances.", "tolerance.").replace("output_tolerances, ", "")
        raise InputError(message) from None


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class WorkloadInfo(BaseModel):
    name: str | None = None
    backend: Backend = "nx"  # all but the first run a .pte
    shipped: list[str] = []  # the paths that a device needs, scenario.json among them
    outputs: list[str] = []  # each dst
    saved: list[str] | None = None  # the files that the program writes for them, where those have other names
    output_formats: dict[str, str] = {}  # by dst: a Vulkan format, or BUFFER
    vgfs: list[str] = []  # one per dispatch command, in order
    input_shapes: dict[str, list[int]] = {}  # by uid
    graph_dispatches: int = 0  # graph segments run in one iteration; with none, no capture is possible
    pipelines: int | None = None  # that a capture must hold; None if some command may add its own
    # Whether an iteration can read what the one before it wrote: "declared" if the scenario says so.
    carried_state: Literal["none", "possible", "declared"] = "none"
    tolerance: Tolerance = Tolerance()
    output_tolerances: dict[str, Tolerance] = {}  # by dst, in place of `tolerance`
    capture: tuple[int, int] | None = None  # the first and last iteration to capture, from 0
    defaults: Defaults = Defaults()
    notes: list[str] = []

    @property
    def needs_nx(self) -> bool:
        return self.backend in NX_BACKENDS
