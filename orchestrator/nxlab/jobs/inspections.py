"""`nxlab inspect`: what to show in Model Explorer, for a job or for uploaded files."""

from pathlib import Path, PurePosixPath

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Inspection
from nxlab.documents.requests import InspectRequest
from nxlab.documents.results import Cycles
from nxlab.errors import InputError
from nxlab.inspect.explorer import ExplorerSessions, check_names
from nxlab.jobs import naming, views
from nxlab.jobs.files import of_job
from nxlab.jobs.library import Library
from nxlab.runtimes.executorch.raw import PTE
from nxlab.runtimes.executorch.timing import ETDUMP
from nxlab.store.records import JobRecord
from nxlab_agent.contract import Progress

Named = list[tuple[str, Path]]

_ETRECORD = "model.etrecord"


def start(
    library: Library, explorers: ExplorerSessions, request: InspectRequest, owner: str, progress: Progress
) -> Inspection:
    if ("job" in request) == ("files" in request):
        raise InputError("Name either one job or some files to inspect.")
    notes: list[str] = []
    if "job" in request:
        files, cycles = _of_job(library, request["job"], request.get("device"), notes)
    elif "device" in request:
        raise InputError("--device chooses among a job's runs, so it does not go with files.")
    else:
        cycles = None
        files = [
            (one["name"], library.artifacts.blobs.file(one["sha256"], one["name"]).path)
            for one in request["files"]
        ]
    names = [PurePosixPath(name).name for name, _ in files]
    check_names(names)
    with library.artifacts.scratch() as scratch:
        links = [scratch / str(number) / name for number, name in enumerate(names)]
        for link, (_, path) in zip(links, files, strict=True):
            link.parent.mkdir()
            link.symlink_to(path.resolve())
        layers, synthetic = (cycles["layers"], cycles["source"] == "synthetic") if cycles else ([], False)
        key, session = explorers.open(owner, links, layers, progress, synthetic=synthetic)
    return {"schema_version": SCHEMA_VERSION, "id": key, "path": session.path, "notes": notes + session.notes}


def _of_job(library: Library, name: str, device: str | None, notes: list[str]) -> tuple[Named, Cycles | None]:
    with library.database.read() as connection:
        job = naming.job_called(connection, name)
        runs = views.document(connection, job)["runs"]
    *others, side = job.sides
    if others:
        notes.append("This is side B of the comparison.")
    if side.workload is None:
        raise InputError(f"Job {job.id} has no VGF: its export has not ended, or failed. See `nxlab status`.")
    workload = library.get(side.workload)
    files = [(f"{vgf.removesuffix('.vgf')}.vgf", workload.files[vgf].path) for vgf in workload.info.vgfs]
    if workload.info.backend != "nx":
        files += _of_program(library, job, workload.files[PTE].path, device, notes)
        if not any(run["cycles"] for run in runs):
            return files, None
    if not files:
        raise InputError(f"Job {job.id} runs no VGF, so it has no graph to show.")

    counted = {run["device"]["id"]: run["cycles"] for run in runs if run["device"] and run["cycles"]}
    if device is not None and device not in counted:
        raise InputError(
            f"Job {job.id} has no cycles from {device!r}. It has: {', '.join(counted) or 'none'}."
        )
    if not counted:
        notes.append("The job has no cycles, so the graph is not coloured.")
        return files, None
    device = device or next(iter(counted))
    more = " --device chooses another." if len(counted) > 1 else ""
    notes.append(f"Cycles are {counted[device]['source']}, from {device}.{more}")
    return files, counted[device]


def _of_program(library: Library, job: JobRecord, pte: Path, device: str | None, notes: list[str]) -> Named:
    """An ETDump's times can be laid only over the ETRecord, which is a part of the job's export."""
    if not (record := job.sides[-1].export_files.get(_ETRECORD)):
        notes.append(
            "The job has no ETRecord, so the graph shows no times. Submit the model itself for them."
        )
        return [(PTE, pte)]
    side = "b/" if job.sides[1:] else ""
    dumps = {
        name.partition("/")[0]: parts[0]
        for name, parts in of_job(library, job).items()
        if name.partition("/")[2].startswith(f"{side}launches/") and name.endswith(f"/{ETDUMP}")
    }
    if device is not None and device not in dumps:
        raise InputError(f"Job {job.id} has no ETDump from {device!r}. It has: {', '.join(dumps) or 'none'}.")
    files = [(_ETRECORD, library.artifacts.blobs.kept(record, _ETRECORD).path)]
    if not dumps:
        notes.append("The job traced no launch, so the graph shows no times.")
        return files
    device = device or next(iter(dumps))
    notes.append(f"Times are of a traced launch on {device}, with its warm-up.")
    return [*files, (ETDUMP, dumps[device])]
