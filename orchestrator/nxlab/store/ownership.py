"""Ties an artifact folder to its database. gc would empty a folder that another database's jobs live in."""

from nxlab.errors import InputError
from nxlab.store import lab
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Connection, Database


def claim(artifacts: Artifacts, database: Database) -> None:
    with database.write() as connection:
        epoch = check(artifacts, database, connection)
        if not _owner(artifacts):
            artifacts.epoch_file.write_text(epoch + "\n")


def check(artifacts: Artifacts, database: Database, connection: Connection) -> str:
    """Returns the lab's epoch."""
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
