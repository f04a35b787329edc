"""A PostgreSQL server of the test's own, on loopback, with a password.

with Postgres() as postgres:
    lab = LabFolder(tmp_path / "lab", environment={"NXLAB_DATABASE_URL": postgres.new_database()})
"""

import getpass
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.needs import program
from support.ports import free_port
from support.virtual import wait_until


def postgres_program(name):
    """Debian keeps the server's programs off PATH."""
    return program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._password = secrets.token_hex(12)
        self._account = {"user": "nobody", "group": "nogroup"} if os.getuid() == 0 else {}  # it refuses root
        self._process = None

    def __enter__(self):
        initdb = postgres_program("initdb")
        # Not under pytest's folders, which only their owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="nxlab-postgres-"))
        try:
            shutil.chown(self._folder, self._account.get("user", getpass.getuser()))
            (self._folder / "password").write_text(self._password)
            (self._folder / "password").chmod(0o644)
            options = ["--no-sync", "--locale=C", "-EUTF8", "-Unxlab", "-Apassword", "--pwfile=password"]
            subprocess.run(
                [initdb, *options, "data"],
                cwd=self._folder,
                check=True,
                capture_output=True,
                timeout=300,
                **self._account,
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def url(self, database="postgres"):
        return f"postgresql://nxlab:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"lab_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        # Without fsync, a commit still outlives the server, if not the machine.
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "max_connections=200",
        ]
        command = [postgres_program("postgres"), "-D", "data", "-p", str(self.port)]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*command, *(f"--{setting}" for setting in settings)],
                cwd=self._folder,
                stdout=log,
                stderr=log,
                **self._account,
            )
        wait_until(self._answers)

    def stop(self):
        """As a crash would: no checkpoint, so the next start replays the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(120)
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            psycopg.connect(self.url(), connect_timeout=10).close()
        except psycopg.OperationalError:
            return False
        return True
