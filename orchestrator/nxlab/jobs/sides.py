"""One subject of a job, as the lab has resolved it so far. A comparison has two."""

from typing import Any

from pydantic import BaseModel

from nxlab.store.tables import Row


class RunnerPin(BaseModel):
    name: str
    apk: str
    layer: str | None


class Side(BaseModel):
    name: str
    subject: dict[str, Any]  # documents.requests.Subject, as it was sent
    runner: RunnerPin | None  # None: the app that the device has
    workload: str | None = None  # None until it has been exported
    source: str | None = None  # a hash of the files that it was made from, whatever the toolchain
    input_shapes: dict[str, list[int]] = {}
    notes: list[str] = []
    export: dict[str, Any] | None = None  # documents.export.ExportReport
    export_files: dict[str, str] = {}


def sides_of(job: Row) -> list[Side]:
    return [Side.model_validate(side) for side in job.sides]


def stored(sides: list[Side]) -> list[dict[str, Any]]:
    return [side.model_dump(mode="json") for side in sides]
