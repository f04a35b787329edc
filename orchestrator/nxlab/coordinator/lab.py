"""The parts of one running coordinator."""

import threading
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from nxlab import settings as lab_toml
from nxlab.containers.images import Images
from nxlab.coordinator.durable import Queue
from nxlab.documents.jobs import UNFINISHED
from nxlab.export import Exporter, image_folders
from nxlab.fleet import hosts
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.virtual.devices import VirtualDevices
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.home import Home
from nxlab.inspect.sessions import ExplorerSessions
from nxlab.jobs.cancels import Cancels
from nxlab.jobs.journal import Journal
from nxlab.measurements.cycles.mlia import Mlia
from nxlab.store import ownership, schema
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab.store.tables import jobs


class Lab:
    def __init__(
        self, home: Home, database_url: str | None, *, private: bool, more_hosts: Sequence[hosts.Host] = ()
    ) -> None:
        home.create()
        self.home = home
        self.private = private
        self.settings_digest = home.settings_digest()
        self.settings = settings = lab_toml.load(home)
        self.artifacts = Artifacts(
            lab_toml.resolve(home, settings.storage.artifacts), settings.storage.min_free_mb
        )
        self.blobs = self.artifacts.blobs
        self.database = Database(database_url, home.database)
        schema.upgrade(self.database)
        ownership.claim(self.artifacts, self.database)

        self.stopping = threading.Event()
        self.rematch = threading.Event()  # set when a run or a device may have become free
        self.journal = Journal(self.database)
        self.cancels = Cancels(self.database)
        self.queue = Queue(self.database)

        folders = image_folders(settings.toolchains, home.root / "toolchains", relative_to=home.root)
        self.images = Images(settings.build, home.root / "image-logs", folders)
        self.exporter = Exporter(self.images, settings.toolchains, settings.export, self.artifacts.exports)
        self.mlia = Mlia(self.images)
        self.explorers = ExplorerSessions(self.images)
        pool = VirtualPool(home.root / "virtual", self.images)
        members = [*hosts.configured(home, settings, pool, private=private), *more_hosts]
        self.fleet = Fleet(members, self.database, settings.health, self.rematch.set)
        self.virtual = VirtualDevices(pool, self.fleet, self.database)

        # What is built on top of jobs joins in here, as jobs may not import it.
        self.on_job_finished: list[Callable[[sa.Connection, str], None]] = []  # in the same transaction
        self.needed_jobs: list[Callable[[sa.Connection], Iterable[str]]] = []  # which gc must spare
        self.needed_files: list[Callable[[sa.Connection], Iterable[str]]] = []  # likewise, by hash
        self.chores: list[Callable[[], None]] = []  # run by the leading worker, about once a second
        self.stay_up: list[Callable[[sa.Connection], bool]] = []  # reasons for a private lab not to exit

    def has_unfinished_jobs(self, *where: sa.ColumnElement[bool]) -> bool:
        with self.database.read() as connection:
            return (
                connection.scalar(sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED), *where).limit(1))
                is not None
            )
