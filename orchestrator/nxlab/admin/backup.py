"""Backs up or restores a lab, as `python -m nxlab.admin.backup backup|restore DIR`, and prints one JSON document.

A backup is a folder: the tables as a SQLite file whatever the lab's database, the artifacts, lab.toml, and
last a manifest with every file's hash. It holds no workflows; `membership.revive` makes them again from the tables.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from alembic.util import CommandError
from filelock import FileLock, Timeout
from pydantic import BaseModel

from nxlab import __version__, settings
from nxlab.admin import verify
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document, iso
from nxlab.documents.lab import Backup
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home
from nxlab.jobs import people
from nxlab.jobs.faults import as_lab_error
from nxlab.store import attempts, audit, checksums, copying, schema, tokens
from nxlab.store.artifacts import Artifacts, files_under
from nxlab.store.database import UNAVAILABLE, Connection, Database, StatementError, cause
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File

_MANIFEST, _TABLES, _SETTINGS, _ARTIFACTS = "backup.json", "lab.db", "lab.toml", "artifacts"
_BLOB = re.compile(rf"{_ARTIFACTS}/blobs/../[0-9a-f]{{64}}")
_LISTING = re.compile(rf"{_ARTIFACTS}/jobs/[^/]+/[^/]+/[^/]+/{checksums.LIST}")
_NEWER = "was written by a newer nxlab. Upgrade nxlab."


class _Manifest(BaseModel):
    version: str
    created_at: str
    jobs: int
    files: dict[str, str]  # each path's SHA-256


def backup(home: Home, url: str | None, folder: Path) -> Backup:
    """Copies the tables and then the files, with gc held off, so that every file that a row names is there."""
    home.require_whole()
    if not url and not home.database.exists():
        raise InputError(
            f"There is no lab in {home.root}. Set NXLAB_HOME, and NXLAB_DATABASE_URL if it has one."
        )
    artifacts = _artifacts(home, settings.load(home))
    if folder.is_relative_to(artifacts.root.resolve()):
        raise InputError(f"{folder} is inside the lab's artifact folder. Choose a place outside it.")
    with (
        contextlib.closing(Database(url, home.database)) as database,
        _new_folder(folder),
        artifacts.exclusively(),
    ):
        job_count, begun = _save_tables(database, artifacts, folder / _TABLES)
        for name, path in _worth_keeping(artifacts, begun):
            with contextlib.suppress(FileNotFoundError):  # it was set aside, or mended, a moment ago
                _copy(path, folder / _ARTIFACTS / name)
        if home.settings.exists():
            _copy(home.settings, folder / _SETTINGS)
        hashes = {name: File.of(path).sha256 for name, path in files_under(folder).items()}
        for name in _misnamed(hashes):
            if artifacts.blobs.is_sound(Path(name).name, reread=True):
                raise InputError(f"{folder / name} differs from what was written there. Use another disk.")
            aside = f"{_ARTIFACTS}/{_aside(name)}"
            (folder / aside).parent.mkdir(exist_ok=True)
            (folder / name).replace(folder / aside)
            hashes[aside] = hashes.pop(name)
        manifest = _Manifest(version=__version__, created_at=iso(time.time()), jobs=job_count, files=hashes)
        with copying.as_of_today(folder / _TABLES, artifacts) as saved:
            missing = _missing(saved, manifest, artifacts)
        (folder / _MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")
    return _document(folder, manifest, missing, [])


def restore(home: Home, url: str | None, folder: Path) -> Backup:
    """Makes a lab from a backup. A lab.toml that is already in the home is kept, since paths may differ there."""
    manifest = _verified(folder)
    home.create()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.lock, timeout=0))
        except Timeout:
            raise _occupied(f"A coordinator is running for {home.root}") from None
        database = stack.enter_context(contextlib.closing(Database(url, home.database)))
        resumed = home.restoring.exists()
        if resumed and home.restoring.read_text() not in ("", manifest.created_at):
            raise _occupied(f"{home.root} holds part of another backup")
        with database.read() as connection:
            loaded = resumed and copying.revision(connection) is not None
            if not loaded:
                _require_empty(database, connection)
        brings_settings = _SETTINGS in manifest.files and not home.settings.exists()
        artifacts = _artifacts(home, settings.load(Home(folder) if brings_settings else home))
        if not loaded:
            if artifacts.epoch_file.exists() or (not resumed and any(artifacts.jobs.iterdir())):
                raise _occupied(f"{artifacts.root} holds a lab's files")
            artifacts.require_room(0 if resumed else _size(folder, manifest))
            home.restoring.write_text(manifest.created_at)
            try:
                _copy_files(folder, manifest, artifacts)
                _load_tables(folder / _TABLES, database, artifacts, manifest)
            except Exception:  # so that another backup can be tried
                shutil.rmtree(artifacts.jobs, ignore_errors=True)
                home.restoring.unlink()
                raise
        schema.claim_folder(artifacts, database)
        if brings_settings:
            _copy(folder / _SETTINGS, draft := artifacts.scratch_root / _SETTINGS)
            shutil.move(draft, home.settings)
        with database.read(slow=True) as connection:
            missing = _missing(connection, manifest, artifacts)
            suspended = [token["name"] for token in tokens.listed(connection) if token["suspended"]]
        home.restoring.unlink()
    return _document(folder, manifest, missing, suspended)


def _copy_files(folder: Path, manifest: _Manifest, artifacts: Artifacts) -> None:
    misnamed = _misnamed(manifest.files)  # 0.1.0 backed up damaged files as they were
    for name in manifest.files:
        if name.startswith(f"{_ARTIFACTS}/"):
            inside = _aside(name) if name in misnamed else name.removeprefix(f"{_ARTIFACTS}/")
            _copy(folder / name, artifacts.root / inside)


def _misnamed(hashes: Mapping[str, str]) -> list[str]:
    return [name for name, sha256 in hashes.items() if _BLOB.fullmatch(name) and not name.endswith(sha256)]


def _aside(blob: str) -> str:
    return f"damaged/{Path(blob).name}"


def _damaged(manifest: _Manifest, folder: Path) -> list[str]:
    """Lists the files of which the lab had no sound copy when the backup was made."""
    files = manifest.files
    found = [name for name in files if name.startswith(f"{_ARTIFACTS}/damaged/")] + _misnamed(files)
    for listing in (name for name in files if _LISTING.fullmatch(name)):
        batch = listing.rpartition("/")[0]
        try:
            listed = json.loads((folder / listing).read_bytes())
            found += [f"{batch}/{name}" for name in listed if files.get(f"{batch}/{name}") != listed[name]]
        except ValueError:
            found.append(listing)
    return [name.removeprefix(f"{_ARTIFACTS}/") for name in found]


def _missing(connection: Connection, manifest: _Manifest, artifacts: Artifacts) -> list[str]:
    """Returns what the tables name and the backup does not hold, not even damaged."""
    held = {Path(name).name for name in manifest.files}
    lost = verify.named_blobs(connection, verify.references(connection)).keys() - held
    folders = {
        tuple(name.split("/")[2:4]) for name in manifest.files if name.startswith(f"{_ARTIFACTS}/jobs/")
    }
    return [
        *(artifacts.blobs.path(sha256).relative_to(artifacts.root).as_posix() for sha256 in lost),
        *(
            f"jobs/{job}/{attempt}"
            for job, attempt in attempts.passed(connection)
            if (job, attempt) not in folders
        ),
    ]


def _size(folder: Path, manifest: _Manifest) -> int:
    return sum((folder / name).stat().st_size for name in manifest.files)


def _artifacts(home: Home, lab_toml: settings.Settings) -> Artifacts:
    return Artifacts(settings.resolve(home, lab_toml.storage.artifacts), lab_toml.storage.min_free_mb)


@contextlib.contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """Makes the backup's folder, and leaves it empty if the backup fails."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Give a new one for each backup.", "conflict")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        raise


def _save_tables(database: Database, artifacts: Artifacts, path: Path) -> tuple[int, set[tuple[str, str]]]:
    """Returns the number of jobs, and each attempt's job and id."""
    with database.read(slow=True) as source:
        if copying.revision(source) is None:
            raise InputError(f"There is no lab in {database.name}. Check NXLAB_HOME and NXLAB_DATABASE_URL.")
        schema.check_folder(artifacts, database, source)
        try:
            return copying.save(source, path)
        except CommandError as error:
            raise InputError(f"{database.name} {_NEWER}") from error


def _worth_keeping(artifacts: Artifacts, begun: set[tuple[str, str]]) -> Iterator[tuple[str, Path]]:
    passing = (artifacts.jobs, artifacts.exports, artifacts.scratch_root)
    kept = [path for path in artifacts.root.iterdir() if path.is_dir() and path not in passing]
    for job in sorted({job for job, _ in begun}):
        # An attempt that began after the tables were read is left out: the restored lab would give its id to
        # another, perhaps on another phone, and take these files for that one's. All else is kept.
        folders = sorted((artifacts.jobs / job).glob("*"))
        kept += [one for one in folders if (job, one.name) in begun or not one.name.startswith(f"{job}-")]
    for folder in kept:
        for path in files_under(folder).values():
            yield path.relative_to(artifacts.root).as_posix(), path


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)  # without its mode, which an earlier release left open


def _verified(folder: Path) -> _Manifest:
    try:
        manifest = _Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        message = f"{folder} has no readable {_MANIFEST}. Give a folder that `nxlab backup` finished writing."
        raise InputError(message) from error
    for name in {_TABLES, *manifest.files}:
        path = folder / name
        inside = is_confined(name) and is_confined(name.removeprefix(f"{_ARTIFACTS}/"))
        if not (inside and path.is_file() and File.of(path).sha256 == manifest.files.get(name)):
            raise InputError(f"The backup {folder} is damaged: {name!r} is missing or changed. Use another.")
    return manifest


def _load_tables(path: Path, database: Database, artifacts: Artifacts, manifest: _Manifest) -> None:
    with database.write() as connection:
        _require_empty(database, connection)
        try:
            copying.restore(path, connection, artifacts)
        except CommandError as error:
            raise InputError(f"The backup {path.parent} {_NEWER}") from error
        audit.add(
            connection, people.lab_owner(), "lab.restore", str(path.parent), {"as_of": manifest.created_at}
        )


def _require_empty(database: Database, connection: Connection) -> None:
    if copying.revision(connection) is not None:
        raise _occupied(f"{database.name} already holds a lab")


def _occupied(what: str) -> InputError:
    cure = "Restore into a new NXLAB_HOME, with an empty database and artifact folder."
    return InputError(f"{what}, and a restore overwrites nothing. {cure}", "conflict")


def _document(folder: Path, manifest: _Manifest, missing: list[str], suspended: list[str]) -> Backup:
    return {
        "schema_version": SCHEMA_VERSION,
        "folder": str(folder),
        "created_at": manifest.created_at,
        "jobs": manifest.jobs,
        "files": len(manifest.files),
        "bytes": _size(folder, manifest),
        "damaged": sorted([*_damaged(manifest, folder), *missing]),
        "suspended_tokens": suspended,
    }


def main(action: str, folder: str) -> object:
    os.umask(0o077)  # the folder may exist already, and be open to others
    work = {"backup": backup, "restore": restore}[action]
    try:
        return work(
            Home.from_environment(), os.environ.get("NXLAB_DATABASE_URL") or None, Path(folder).resolve()
        )
    except OSError as error:
        message = f"The {action} failed at {error.filename or folder}: {error.strerror}. Put that right, and try again."
        return {"error": error_document(InputError(message))}
    except UNAVAILABLE as error:
        return {"error": error_document(as_lab_error(error))}
    except StatementError as error:
        message = f"The lab's database is damaged: {cause(error)}. Restore a backup into a new NXLAB_HOME."
        return {"error": error_document(LabError(Fault.LAB, "database-error", message))}
    except Exception as error:
        return {"error": error_document(as_lab_error(error))}


if __name__ == "__main__":
    json.dump(main(*sys.argv[1:]), sys.stdout)
