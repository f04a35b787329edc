"""A bench behind the real API on loopback, with a client for each of several people."""

import contextlib
import os
import subprocess
import threading

import pytest
import uvicorn

from nxlab.client import Client
from nxlab.errors import LabError
from nxlab.server.api import app, sockets
from nxlab.settings import LimitSettings
from nxlab.store import tokens
from support.lab import NXLAB
from support.played import write_workload
from support.virtual import wait_until

ROLES = {"ann": "submitter", "bob": "submitter", "boss": "admin", "guest": "viewer"}


class Team:
    """`ann` and `bob` submit, `boss` is an admin and `guest` a viewer. Work is done by `bench.drain`."""

    def __init__(self, bench):
        self.bench, self.lab, self.folder = bench, bench.lab, bench.lab.home.root.parent
        self.app = app.create(self.lab, print)
        listener = sockets.tcp_socket("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(uvicorn.Config(self.app, lifespan="off", ws="none", log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        with self.lab.database.write() as connection:
            self.tokens = {name: tokens.create(connection, name, role)[0] for name, role in ROLES.items()}
        self._clients = [Client(self.url, self.tokens[name]) for name in ROLES]
        self.ann, self.bob, self.boss, self.guest = self._clients
        for phone in bench.phones.values():
            phone.snapshot, phone.restore = dict, lambda _: None

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self._server.should_exit = True
        self._thread.join()

    def limit(self, **limits):
        """As lab.toml's [limits] would."""
        vars(self.lab.settings.limits).update(vars(LimitSettings(**limits)))

    def workload(self, cost_ms=10):
        return write_workload(self.folder / f"costs-{cost_ms}", cost_ms)

    def finish(self, client, source=None, **options):
        job = client.submit(source or self.workload(), **options)
        self.bench.drain()
        return client.job(job["id"])

    def add_suite(self, client, source=None, more="", name="nightly"):
        path = self.folder / f"{name}.toml"
        path.write_text(f'[[workloads]]\nname = "net"\npath = "{source or self.workload()}"\n{more}')
        return client.add_suite(path)

    def night(self, client, name="nightly"):
        night = client.run_suite(name)
        self.bench.drain()
        return client.night(night["id"])

    def run(self, user, *arguments, code=0):
        environment = {**os.environ, "NXLAB_URL": self.url, "NXLAB_TOKEN": self.tokens[user]}
        done = subprocess.run([*NXLAB, *map(str, arguments)], env=environment, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def events(self):
        return [notice.event for notice in self.bench.alerts()]


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(LabError) as caught:
        yield
    assert caught.value.code == code and all(word in caught.value.message for word in words), (
        caught.value.message
    )
