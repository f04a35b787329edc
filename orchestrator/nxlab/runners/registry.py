"""The lab's registered runners. A name always means the same bytes."""

import time
from pathlib import PurePosixPath

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import iso
from nxlab.documents.lab import Runner
from nxlab.documents.requests import UploadedFile
from nxlab.errors import InputError
from nxlab.jobs.sides import RunnerPin
from nxlab.names import check_name
from nxlab.runners import files as runner_files
from nxlab.store import tables
from nxlab.store.tables import Row, runners
from nxlab.userfiles import did_you_mean


def add(
    lab: Lab,
    name: str | None,
    product: UploadedFile,
    layer: UploadedFile | None,
    *,
    revision: str | None = None,
    image: str | None = None,
) -> None:
    """The first runner becomes the default. No later one does, until somebody says so."""
    path = lab.blobs.file(product["sha256"], product["name"]).path
    installable = image is None or product["name"].lower().endswith(".apk")
    if installable:
        runner_files.check_apk(path, product["name"])
    layer_sha256 = layer and runner_files.store_layer(lab.artifacts, layer)
    name = check_name("runner name", name) if name else f"runner-{product['sha256'][:8]}"
    with lab.database.write() as connection:
        if existing := connection.execute(sa.select(runners).where(runners.c.name == name)).first():
            if (existing.sha256, existing.layer_sha256) != (product["sha256"], layer_sha256):
                message = f"The runner {name!r} exists, with other files. Choose another --name, or remove it first."
                raise InputError(message, "conflict")
            return
        first = connection.scalar(sa.select(runners.c.name).where(runners.c.installable)) is None
        connection.execute(
            runners.insert().values(
                name=name,
                file=PurePosixPath(product["name"]).name,
                sha256=product["sha256"],
                layer_sha256=layer_sha256,
                installable=installable,
                revision=revision,
                image=image,
                created_at=time.time(),
            )
        )
        if first and installable:
            set_default(connection, name)


def set_default(connection: sa.Connection, name: str) -> None:
    connection.execute(tables.lab.update().values(default_runner=_installable(connection, name).name))


def remove(connection: sa.Connection, name: str) -> None:
    connection.execute(runners.delete().where(runners.c.name == get(connection, name).name))
    if _default(connection) == name:
        if connection.scalar(sa.select(runners.c.name).where(runners.c.installable)):
            raise InputError(
                f"{name} is the default runner. Choose another with `nxlab runner default`.", "conflict"
            )
        connection.execute(tables.lab.update().values(default_runner=None))


def pin(connection: sa.Connection, name: str | None) -> RunnerPin | None:
    """Fixed at submission, so that a change of default never changes a job that is waiting."""
    if (name := name or _default(connection)) is None:
        return None
    row = _installable(connection, name)
    return RunnerPin(name=row.name, apk=row.sha256, layer=row.layer_sha256)


def documents(connection: sa.Connection) -> list[Runner]:
    default = _default(connection)
    return [
        {
            "name": row.name,
            "default": row.name == default,
            "file": row.file,
            "sha256": row.sha256,
            "layer_sha256": row.layer_sha256,
            "installable": row.installable,
            "revision": row.revision,
            "image": row.image,
            "created_at": iso(row.created_at),
        }
        for row in connection.execute(sa.select(runners).order_by(runners.c.created_at))
    ]


def get(connection: sa.Connection, name: str) -> Row:
    if row := connection.execute(sa.select(runners).where(runners.c.name == name)).first():
        return row
    hint = did_you_mean(name, list(connection.scalars(sa.select(runners.c.name))))
    raise InputError(f"There is no runner {name!r}.{hint} `nxlab runner list` shows them.", "not-found")


def _installable(connection: sa.Connection, name: str) -> Row:
    row = get(connection, name)
    if not row.installable:
        raise InputError(f"The runner {name} is {row.file}, which is not an APK, so no phone can install it.")
    return row


def _default(connection: sa.Connection) -> str | None:
    name: str | None = connection.scalar(sa.select(tables.lab.c.default_runner))
    return name
