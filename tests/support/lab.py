"""A lab in a folder of its own, driven as a user drives it. It never looks at this machine's adb server."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from nxlab.client import Client, private
from nxlab.home import Home
from support import needs
from support.ports import free_port
from support.virtual import wait_until

NXLAB = [sys.executable, "-m", "nxlab.cli"]
NO_PHONES = "[local]\nenabled = false\n"


class LabFolder:
    """`settings` is lab.toml. Use it as a context manager, which removes its virtual devices and stops it."""

    def __init__(self, home, settings="", environment=None):
        needs.server()
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.configure(settings)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("NXLAB_")}
        self.environment = {**inherited, "NXLAB_HOME": str(self.home), **(environment or {})}
        self.client = Client(
            home=self.home
        )  # `environment` reaches only a coordinator started by `run` or `serve`
        self.server = None
        self.url = None

    def configure(self, settings):
        (self.home / "lab.toml").write_text(settings + ("" if "[local]" in settings else "\n" + NO_PHONES))

    def start(self, *arguments, **environment):
        command = [*NXLAB, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.environment | environment, text=True, **pipes)

    def run(self, *arguments, code=0, **environment):
        with self.start(*arguments, **environment) as process:
            out, err = process.communicate()
        assert "Traceback" not in err, err
        assert code in (None, process.returncode), (
            f"exit {process.returncode}\n{out}\n{err}\n{self.log()[-3000:]}"
        )
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, code=0, **environment):
        return json.loads(self.run(*arguments, "--json", code=code, **environment).stdout)

    def finish(self, source, **options):
        """Submits through the Python client, and waits."""
        return self.client.wait(self.client.submit(source, **options)["id"])

    def serve(self, port=None, scheme="http"):
        """Starts `nxlab serve` on loopback, and returns its URL."""
        port = port or free_port()
        with (self.home / "coordinator.log").open("a") as log:
            command = [*NXLAB, "serve", "--port", str(port)]
            self.server = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.url = f"{scheme}://127.0.0.1:{port}"

        def answers():
            assert self.server.poll() is None, self.log()[-3000:]
            with contextlib.suppress(httpx.HTTPError):
                return httpx.get(f"{self.url}/api/v1/health", verify=False, trust_env=False).is_success

        wait_until(answers, 180)
        return self.url

    def kill(self):
        """kill -9 of the coordinator."""
        os.kill(self.server.pid if self.server else self.client.info()["pid"], signal.SIGKILL)
        if self.server:
            self.server.wait()
            self.server = None
        private.wait_until_stopped(Home(self.home))

    def device(self, device_id):
        return next(device for device in self.client.devices()["devices"] if device["id"] == device_id)

    def log(self):
        path = self.home / "coordinator.log"
        return path.read_text() if path.exists() else ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            pool = self.home / "virtual" / "pool.json"
            if pool.exists() and json.loads(pool.read_text())["devices"]:
                self.run("virtual", "down")
        finally:
            if self.server:
                self.server.terminate()
                self.server.wait()
            self.client.stop()
            self.client.close()
