"""Removes what an earlier export left in a folder, so that two exports' files do not mix."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nxlab_agent.archives import is_confined

if TYPE_CHECKING:
    from nxlab.documents.jobs import Job

_OF_ANY = ("export.log", "model.tosa", "model.vgf")
_OF_A_FAILURE = ("failure.json", "graph.txt", "model.mlir", "partition_*.tosa")
_OF_A_SUCCESS = ("export.json", "scenario.json", "workload.toml", "model.pte", "model.etrecord", "model.etdp")


def remove_earlier(job: "Job", result: Path) -> None:
    """Only the names that the job in `result` wrote. A run leaves an export alone: it may be what is run."""
    with contextlib.suppress(ValueError, LookupError, TypeError):  # not a result of ours
        earlier = json.loads(result.read_bytes())
        if (earlier["kind"] == "export") != (job["kind"] == "export"):
            return
        subjects = earlier["subjects"]
        places = ["a/export", "b/export"] if subjects[1:] else ["" if job["kind"] == "export" else "export"]
        for place, subject in zip(places, subjects, strict=True):
            for path in list(_files(result.parent / place, subject["export"])):
                # The model that has just failed to export may be one of them.
                if not (job["state"] != "passed" and _is_source(path, job)):
                    path.unlink()


def _files(folder: Path, report: Any) -> Iterator[Path]:
    if not (folder / "export.log").is_file():
        return
    names = {*_OF_ANY, *(_OF_A_SUCCESS if report else _OF_A_FAILURE)}
    if report:
        names |= {tensor["file"] for tensor in report["inputs"]}
        names |= {f"{top}/{tensor['file']}" for tensor in report["outputs"] for top in ("expected", "float")}
    # A file that is newer than the result was not written with it.
    written = next(
        above / "result.json" for above in (folder, *folder.parents) if (above / "result.json").exists()
    )
    for name in filter(is_confined, names):
        for path in folder.glob(name):
            if path.is_file() and written.stat().st_mtime - path.stat().st_mtime >= 0:
                yield path


def _is_source(path: Path, job: "Job") -> bool:
    return path.suffix in (".tosa", ".pte", ".etrecord") and path.stem in {
        one["name"] for one in job["subjects"]
    }
