"""Builds the parts of one coordinator, and hands each what it needs. Only the API and the worker see the whole."""

import threading
from collections.abc import Sequence

from nxlab import settings as lab_toml
from nxlab.admin.doctor import Doctor
from nxlab.admin.phone_doctor import PhoneDoctor
from nxlab.admin.retention import Retention
from nxlab.admin.verify import Verifier
from nxlab.containers.images import Images
from nxlab.cycles.mlia import Mlia
from nxlab.export.exporter import Exporter
from nxlab.export.settings import image_folders
from nxlab.fleet import hosts
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.recovery import Recovery
from nxlab.fleet.virtual.devices import VirtualDevices
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.home import Home
from nxlab.inspect.explorer import ExplorerSessions
from nxlab.jobs.allowances import Allowances
from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.journal import Journal
from nxlab.jobs.kinds.mlia_check import MliaChecker
from nxlab.jobs.kinds.session import Sessions
from nxlab.jobs.library import Library
from nxlab.jobs.states import Transitions
from nxlab.jobs.submit.preparation import Preparer
from nxlab.jobs.submit.subjects import Subjects
from nxlab.jobs.submit.submission import Submissions
from nxlab.jobs.workflows import Cancels
from nxlab.runners.linked import PteRunners
from nxlab.runtimes.scenario.reference import ReferenceRunner
from nxlab.server.coordinator import nightly
from nxlab.server.coordinator.durable import Durable
from nxlab.store import schema
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab.tracking.regressions.confirmations import Confirmations
from nxlab.tracking.suites.nights import Nights


class Lab:
    def __init__(
        self, home: Home, database_url: str | None, *, private: bool, more_hosts: Sequence[hosts.Host] = ()
    ) -> None:
        home.create()
        home.require_whole()
        self.home = home
        self.private = private
        self.settings_digest = home.settings_digest()
        self.settings = settings = lab_toml.load(home)
        self.stopping = threading.Event()
        self.rematch = rematch = threading.Event()  # set when a run or a device may have become free

        self.artifacts = artifacts = Artifacts(
            lab_toml.resolve(home, settings.storage.artifacts), settings.storage.min_free_mb
        )
        self.blobs = artifacts.blobs
        self.database = database = Database(database_url, home.database)
        schema.upgrade(database, artifacts, home.upgrading)
        schema.claim_folder(artifacts, database)
        self.durable = Durable(database, settings.export.at_once)

        folders = image_folders(settings.toolchains, home.root / "toolchains", relative_to=home.root)
        self.images = Images(settings.build, home.root / "image-logs", folders)
        limits = settings.export.in_lab(private=private)
        self.exporter = Exporter(
            self.images, settings.toolchains, limits, artifacts.exports, home.root / "toolchains"
        )
        reference = ReferenceRunner(self.images, limits.memory_mb, limits.timeout_s)
        self.mlia = Mlia(self.images, enabled=settings.mlia)
        self.explorers = ExplorerSessions(self.images)

        pool = VirtualPool(home.root / "virtual", self.images)
        members = [*hosts.configured(home, settings, pool, private=private), *more_hosts]
        recovery = Recovery(database, settings.health, settings.power_cycle, home.root)
        self.fleet = fleet = Fleet(members, database, settings.health, rematch.set, recovery)
        self.virtual = VirtualDevices(pool, fleet, database)

        self.journal = Journal(database)
        self.cancels = cancels = Cancels(database)
        self.library = Library(database, artifacts)
        self.transitions = transitions = Transitions(
            settings.scheduling, self.journal, nightly.record_results
        )
        self.subjects = subjects = Subjects(
            database, self.blobs, self.library, self.exporter, reference, PteRunners(artifacts, self.images)
        )
        self.allowances = Allowances(database, transitions, settings.limits)
        self.submissions = Submissions(
            database,
            artifacts,
            transitions,
            subjects,
            fleet,
            self.durable,
            cancels,
            rematch,
            self.allowances,
            pool,
        )
        self.preparer = Preparer(
            database, transitions, subjects, self.virtual, self.mlia, cancels, self.durable, rematch
        )
        checker = MliaChecker(database, self.blobs, self.mlia)
        sessions = Sessions(
            artifacts, self.library, self.journal, checker, settings.phones.policy(settings.health.heat())
        )
        self.executor = Executor(database, transitions, fleet, sessions, cancels, settings.health, rematch)
        self.settler = Settler(database, transitions, sessions, settings.health, rematch)

        self.confirmations = Confirmations(database, self.submissions, settings.server.public_url)
        self.nights = Nights(database, self.submissions, settings.server.public_url)

        self.retention = Retention(database, artifacts, self.images, settings.storage)
        self.verifier = Verifier(database, artifacts)
        self.doctor = Doctor(database, artifacts, self.images, fleet)
        self.phone_doctor = PhoneDoctor(self.library, fleet, subjects.pte_runners)
