"""The names that a job's saved files can have, as patterns: before it runs, and in a folder with no list."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nxlab_agent.contract import CAPTURE, DEVICE_LOG, EVIDENCE, OUTPUTS

if TYPE_CHECKING:
    from nxlab.documents.requests import Subject

RESULT = "result.json"
OF_A_SWEEP = (RESULT, "sweep.csv", "report.html")
_OF_ANY_EXPORT = ("export.log", "model.tosa", "model.vgf")
_OF_A_FAILED_EXPORT = ("failure.json", "graph.txt", "model.mlir", "partition_*.tosa")
_OF_A_PASSED_EXPORT = (
    *("export.json", "scenario.json", "workload.toml", "model.pte", "model.etrecord", "model.etdp"),
    *("input_[0-9]*.npy", "expected/output_[0-9]*.npy", "float/output_[0-9]*.npy", "float/input_[0-9]*.npy"),
)
_OF_AN_EXPORT = (*_OF_ANY_EXPORT, *_OF_A_FAILED_EXPORT, *_OF_A_PASSED_EXPORT)
_OF_A_DEVICE = (
    *(DEVICE_LOG, "mlia-output.json"),
    *(f"{folder}/**/*" for folder in (OUTPUTS, CAPTURE, EVIDENCE, "launches", "quality")),
)


def sides(count: int) -> list[str]:
    return ["a/", "b/"] if count == 2 else [""]


def foreseen(subjects: Sequence["Subject"], devices: Iterable[str], *, exporting: bool) -> Iterator[str]:
    """What a job of these subjects may save. A subject that the lab already has is taken for a model."""
    from nxlab.client.jobs import needs_export

    yield RESULT
    if exporting:
        yield from _OF_AN_EXPORT
        return
    for side, subject in zip(sides(len(subjects)), subjects, strict=True):
        if "upload" not in subject or needs_export(subject):
            yield from (f"{side}export/{name}" for name in _OF_AN_EXPORT)
            yield f"{side}model.vgf"
        else:
            graphs = (name for name in subject["upload"]["files"] if name.lower().endswith(".vgf"))
            yield from (side + glob.escape(name) for name in graphs)
    yield from _of_devices(devices)


def of_result(job: Any) -> Iterator[str]:
    """What the job in a result.json saved, apart from the graphs of a workload that came ready."""
    for side, subject in zip(sides(len(job["subjects"])), job["subjects"], strict=True):
        place = "" if job["kind"] == "export" else f"{side}export/"
        names = _OF_A_PASSED_EXPORT if subject["export"] else _OF_A_FAILED_EXPORT
        yield from (place + name for name in (*_OF_ANY_EXPORT, *names))
    attempts = [attempt for run in job["runs"] for attempt in run["attempts"]]
    yield from _of_devices(attempt["device"] for attempt in attempts)
    yield from (f"earlier-attempts/{glob.escape(attempt['id'])}/**/*" for attempt in attempts)


def _of_devices(devices: Iterable[str]) -> Iterator[str]:
    for device in devices:
        for side in ("", *sides(2)):
            yield from (f"{glob.escape(device)}/{side}{name}" for name in _OF_A_DEVICE)
