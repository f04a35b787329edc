"""Backup and restore: `python -m nxlab.admin.backup backup|restore DIR`, which prints one JSON document.

A backup is a folder: the tables as a SQLite file whatever the lab's database, the artifacts, lab.toml, and
last a manifest with every file's hash. It holds no workflows; `revival` makes them again from the tables.
"""

import contextlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from alembic.util import CommandError
from filelock import FileLock, Timeout
from pydantic import BaseModel

from nxlab import __version__, settings
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document, iso
from nxlab.documents.lab import Backup
from nxlab.errors import InputError
from nxlab.home import Home
from nxlab.jobs.faults import as_lab_error
from nxlab.store import copying, ownership
from nxlab.store.artifacts import Artifacts, files_under
from nxlab.store.database import Connection, Database
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File

_MANIFEST, _TABLES, _SETTINGS, _ARTIFACTS = "backup.json", "lab.db", "lab.toml", "artifacts"
_NEWER = "was written by a newer nxlab. Upgrade nxlab."


class _Manifest(BaseModel):
    version: str
    created_at: str
    jobs: int
    files: dict[str, str]  # each path's SHA-256


def backup(home: Home, url: str | None, folder: Path) -> Backup:
    """Files are copied after the tables, with gc held off, so all that a row names is there."""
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
        job_count, attempts = _save_tables(database, artifacts, folder / _TABLES)
        for name, path in _worth_keeping(artifacts, attempts):
            _copy(path, folder / _ARTIFACTS / name)
        if home.settings.exists():
            _copy(home.settings, folder / _SETTINGS)
        hashes = {name: File.of(path).sha256 for name, path in files_under(folder).items()}
        manifest = _Manifest(version=__version__, created_at=iso(time.time()), jobs=job_count, files=hashes)
        (folder / _MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")
    return _document(folder, manifest)


def restore(home: Home, url: str | None, folder: Path) -> Backup:
    """A lab.toml that is already in the home stands, since paths and hosts may differ there."""
    manifest = _verified(folder)
    home.create()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.lock, timeout=0))
        except Timeout:
            raise _occupied(f"A coordinator is running for {home.root}") from None
        database = stack.enter_context(contextlib.closing(Database(url, home.database)))
        with database.read() as connection:
            _require_empty(database, connection)
        brings_settings = _SETTINGS in manifest.files and not home.settings.exists()
        artifacts = _artifacts(home, settings.load(Home(folder) if brings_settings else home))
        if artifacts.epoch_file.exists() or any(artifacts.jobs.iterdir()):
            raise _occupied(f"{artifacts.root} holds a lab's files")
        artifacts.require_room(_document(folder, manifest)["bytes"])
        try:
            for name in manifest.files:
                if name.startswith(f"{_ARTIFACTS}/"):
                    _copy(folder / name, artifacts.root / name.removeprefix(f"{_ARTIFACTS}/"))
            _load_tables(folder / _TABLES, database)
        except BaseException:
            shutil.rmtree(artifacts.jobs, ignore_errors=True)  # so that it can be tried again
            raise
        ownership.claim(artifacts, database)
        if brings_settings:
            _copy(folder / _SETTINGS, home.settings)
    return _document(folder, manifest)


def _artifacts(home: Home, lab_toml: settings.Settings) -> Artifacts:
    return Artifacts(settings.resolve(home, lab_toml.storage.artifacts), lab_toml.storage.min_free_mb)


@contextlib.contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """It is left empty if the backup fails."""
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


def _save_tables(database: Database, artifacts: Artifacts, path: Path) -> tuple[int, set[str]]:
    """Returns the number of jobs, and the attempts' folders."""
    with database.read(slow=True) as source:
        if copying.revision(source) is None:
            raise InputError(f"There is no lab in {database.name}. Check NXLAB_HOME and NXLAB_DATABASE_URL.")
        ownership.check(artifacts, database, source)
        try:
            job_count, attempts = copying.save(source, path)
        except CommandError as error:
            raise InputError(f"{database.name} {_NEWER}") from error
    return job_count, {f"{job}/{attempt}" for job, attempt in attempts}


def _worth_keeping(artifacts: Artifacts, attempts: set[str]) -> Iterator[tuple[str, Path]]:
    # An attempt that began after the tables were read is left out: the restored lab would give its id to
    # another, perhaps on another phone, and take these files for that one's.
    passing = (artifacts.jobs, artifacts.exports, artifacts.scratch_root)
    kept = [path for path in artifacts.root.iterdir() if path.is_dir() and path not in passing]
    for folder in (*kept, *(artifacts.jobs / attempt for attempt in sorted(attempts))):
        for path in files_under(folder).values():
            yield path.relative_to(artifacts.root).as_posix(), path


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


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


def _load_tables(path: Path, database: Database) -> None:
    with database.write() as connection:
        _require_empty(database, connection)
        try:
            copying.restore(path, connection)
        except CommandError as error:
            raise InputError(f"The backup {path.parent} {_NEWER}") from error


def _require_empty(database: Database, connection: Connection) -> None:
    if copying.revision(connection) is not None:
        raise _occupied(f"{database.name} already holds a lab")


def _occupied(what: str) -> InputError:
    cure = "Restore into a new NXLAB_HOME, with an empty database and artifact folder."
    return InputError(f"{what}, and a restore overwrites nothing. {cure}", "conflict")


def _document(folder: Path, manifest: _Manifest) -> Backup:
    return {
        "schema_version": SCHEMA_VERSION,
        "folder": str(folder),
        "created_at": manifest.created_at,
        "jobs": manifest.jobs,
        "files": len(manifest.files),
        "bytes": sum((folder / name).stat().st_size for name in manifest.files),
    }


def main(action: str, folder: str) -> object:
    work = {"backup": backup, "restore": restore}[action]
    try:
        return work(
            Home.from_environment(), os.environ.get("NXLAB_DATABASE_URL") or None, Path(folder).resolve()
        )
    except OSError as error:
        message = f"The {action} failed at {error.filename or folder}: {error.strerror}. Put that right, and try again."
        return {"error": error_document(InputError(message))}
    except Exception as error:
        return {"error": error_document(as_lab_error(error))}


if __name__ == "__main__":
    json.dump(main(*sys.argv[1:]), sys.stdout)
