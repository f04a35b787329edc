"""Brings a database to today's schema, and ties it to its artifact folder."""

import contextlib
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from nxlab.errors import Fault, InputError, LabError
from nxlab.store import lab, tables
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import UNAVAILABLE, Connection, Database, cause


def alembic_config(connection: sa.Connection, artifacts: Artifacts | None = None) -> Config:
    """With `artifacts`, the migrations also see to the files of jobs in flight."""
    config = Config(attributes={"connection": connection, "jobs_folder": artifacts and artifacts.jobs})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def upgrade(database: Database, artifacts: Artifacts | None = None, marker: Path | None = None) -> None:
    """The file `marker` exists from when the database has answered until it is migrated."""
    try:
        with contextlib.ExitStack() as after, database.write() as connection:
            if marker:
                marker.touch(0o600)
                after.callback(marker.unlink, missing_ok=True)
            command.upgrade(alembic_config(connection, artifacts), "head")
            if connection.scalar(sa.select(tables.lab.c.epoch)) is None:
                connection.execute(tables.lab.insert().values(epoch=lab.new_epoch(), fence=0))
    except CommandError as error:
        message = (
            f"{database.name} was written by a newer nxlab ({error}). Upgrade nxlab; the lab is unchanged."
        )
        raise LabError(Fault.LAB, "newer-database", message) from error
    except (*UNAVAILABLE, sa.exc.DatabaseError) as error:
        cure = (
            "Check that it is running, and NXLAB_DATABASE_URL."
            if database.shared
            else "Restore a backup if it is damaged."
        )
        message = f"Cannot open {database.name}: {cause(error)}. {cure}"
        raise LabError(Fault.LAB, "no-database", message) from error


def claim_folder(artifacts: Artifacts, database: Database) -> None:
    with database.write() as connection:
        epoch = check_folder(artifacts, database, connection)
        if not _owner(artifacts):
            artifacts.epoch_file.write_text(epoch + "\n")


def check_folder(artifacts: Artifacts, database: Database, connection: Connection) -> str:
    """Refuses another lab's folder, which gc would empty, and returns this lab's epoch."""
    epoch = lab.epoch(connection)
    owner, where = _owner(artifacts), database.name
    if owner not in ("", epoch):
        raise InputError(
            f"{artifacts.root} holds the files of a lab whose database is not {where}. Set NXLAB_DATABASE_URL as "
            "it is for that lab. To start afresh, remove that folder or use another NXLAB_HOME.",
            "other-lab",
        )
    if not owner and database.shared and lab.all_workers(connection):
        raise InputError(
            f"{artifacts.root} is not the artifact folder of the lab in {where}. All its workers must share one: "
            "set [storage] artifacts in lab.toml. If that folder is lost, restore a backup.",
            "other-lab",
        )
    return epoch


def _owner(artifacts: Artifacts) -> str:
    return artifacts.epoch_file.read_text().strip() if artifacts.epoch_file.exists() else ""
