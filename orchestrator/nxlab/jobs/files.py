"""A job's files, under the names that `--out` and `nxlab fetch` give them."""

import re
from pathlib import Path

from nxlab.jobs.kinds.mlia_check import MLIA_REPORT
from nxlab.jobs.kinds.output_checks import FIRST_ITERATION
from nxlab.jobs.kinds.session import attempt_folder
from nxlab.jobs.library import Library
from nxlab.jobs.quality import kept_outputs
from nxlab.store import attempts, checksums
from nxlab.store.artifacts import files_under
from nxlab.store.records import JobRecord, Side
from nxlab_agent.contract import CAPTURE, DEVICE_LOG, EVIDENCE, OUTPUTS

# Each name stands for its parts, joined in order; only the device log has more than one.
Files = dict[str, list[Path]]


def of_job(library: Library, job: JobRecord) -> Files:
    sides = job.sides
    files: Files = {}
    prefixes = ["a/", "b/"] if len(sides) == 2 else [""]
    for prefix, side in zip(prefixes, sides, strict=True):
        files |= {
            prefix + name: [path]
            for name, path in _of_side(library, side, whole=job.kind == "export").items()
        }
    with library.database.read() as connection:
        ended = [one for one in attempts.of_job(connection, job.id) if one.finished_at is not None]
    last = {attempt.run_id: attempt.id for attempt in ended}
    for attempt in ended:
        base = (
            f"{attempt.device['id']}/"
            if last[attempt.run_id] == attempt.id
            else f"earlier-attempts/{attempt.id}/"
        )
        launches = sorted(
            filter(Path.is_dir, attempt_folder(library.artifacts, attempt).glob("batch-*/*")), key=_in_order
        )
        evidence = files_under(attempt_folder(library.artifacts, attempt) / EVIDENCE)
        files |= {f"{base}{EVIDENCE}/{name}": [path] for name, path in evidence.items()}
        for prefix in prefixes:
            files |= {
                base + prefix + name: parts
                for name, parts in kept_outputs.files(
                    attempt_folder(library.artifacts, attempt), prefix
                ).items()
            }
            own = [folder for folder in launches if folder.name.startswith(prefix.replace("/", "-"))]
            files |= {base + prefix + name: parts for name, parts in _of_launches(own).items()}
    return files


def require_sound(library: Library, name: str, parts: list[Path]) -> None:
    blobs = library.artifacts.blobs
    for part in parts:
        if part.is_relative_to(blobs.root):
            blobs.kept(part.name, name, reread=True)
            continue
        batch = library.artifacts.jobs.joinpath(*part.relative_to(library.artifacts.jobs).parts[:3])
        checksums.require(batch, only=part)


def _of_side(library: Library, side: Side, *, whole: bool) -> dict[str, Path]:
    exported = {name: library.artifacts.blobs.path(sha256) for name, sha256 in side.export_files.items()}
    if whole:
        return exported
    is_folder = side.workload and not side.export  # the user has its export already
    files = {} if is_folder else {f"export/{name}": path for name, path in exported.items()}
    if side.workload is not None:
        workload = library.record(side.workload)
        files |= {name: library.artifacts.blobs.path(workload.files[name]) for name in workload.info.vgfs}
    return files


def _of_launches(launches: list[Path]) -> Files:
    """Puts the first outputs and the confirmed capture on top. Any others stay with their launch."""
    captures = [folder for folder in launches if (folder / CAPTURE).is_dir()]
    checked = [folder for folder in launches if folder.name.endswith(FIRST_ITERATION)] or launches
    on_top = {
        OUTPUTS: next((folder for folder in checked if (folder / OUTPUTS).is_dir()), None),
        CAPTURE: max(captures, key=lambda folder: (folder / MLIA_REPORT).exists(), default=None),
    }
    files: Files = {}
    for folder in launches:
        for name, path in files_under(folder).items():
            if name == DEVICE_LOG:
                files.setdefault(name, []).append(path)
            elif name == MLIA_REPORT or on_top.get(name.partition("/")[0]) == folder:
                files[name] = [path]
            else:
                files[f"launches/{folder.name}/{name}"] = [path]
    return files


def _in_order(folder: Path) -> tuple[int, float]:
    number = re.search(r"\d+$", folder.name)
    return int(folder.parent.name.removeprefix("batch-")), int(number[0]) if number else float("inf")
