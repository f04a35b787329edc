"""A phone under test, real or virtual, and a relay that can spoil the way to its adb server."""

import contextlib
import itertools
import json
import shlex
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab_agent.android.driver import AndroidDriver, Deadlines
from nxlab_agent.android.script import ROOT
from nxlab_agent.contract import Batch, CaptureRequest, Fence, File, Launch, Payload, Policy, Runner
from nxlab_agent.errors import LabError
from nxlab_agent.transport.adb import AdbServer
from support.virtual import PACKAGE, wait_until

PATIENT = Deadlines(*[120] * 5)  # the machine may be loaded
EMPTY = Payload({}, ())
WARM = CaptureRequest(mode=1, first=1, last=2)
LAYER_ON = (
    f"settings put global enable_gpu_debug_layers 1; settings put global gpu_debug_app {PACKAGE}; "
    f"settings put global gpu_debug_layer_app {PACKAGE}; "
    "settings put global gpu_debug_layers VK_LAYER_LGL_neural_statistics"
)


def payload_of(folder, **extra):
    scenario = json.loads((folder / "scenario.json").read_text())
    resources = [fields for resource in scenario["resources"] for fields in resource.values()]
    names = ["scenario.json", *(fields["src"] for fields in resources if "src" in fields)]
    files = {name: folder / name for name in names} | extra
    outputs = tuple(fields["dst"] for fields in resources if "dst" in fields)
    return Payload({name: File.of(path) for name, path in files.items()}, outputs)


def launch_of(name, payload, iterations, timeout_s, **options):
    return Launch(name, payload, SCENARIO_RUNNER.command(payload, iterations), timeout_s, **options)


def batch_of(*launches):
    return Batch("a", 0, Fence("e", 1), Runner(SCENARIO_RUNNER), launches)


def error_of(call, *arguments, **options):
    with pytest.raises(LabError) as caught:
        call(*arguments, **options)
    return caught.value


def verdict(error):
    return error.kind, error.code


class Rig:
    """`virtual` is None on a real phone. Each rig is a new lab, with an epoch of its own."""

    def __init__(self, port, serial, virtual, runner, example, folder):
        self.port, self.serial, self.virtual, self.runner, self.folder = port, serial, virtual, runner, folder
        self.server = AdbServer.local("bench", port, timeout_s=120)
        self.driver = AndroidDriver(self.server, serial, APP, PATIENT)
        self.example, self.payload = example, payload_of(example)
        self.epoch = uuid.uuid4().hex
        self.lines = []
        self._numbers = itertools.count(1)
        self._threads = ThreadPoolExecutor()
        self._cancels = []

    def close(self):
        for cancel in self._cancels:
            cancel.set()
        self._threads.shutdown()

    def shell(self, command):
        done = self.server.run(self.serial, command, timeout_s=120)
        assert done.exit_code == 0, (command, done)
        return done.stdout.decode().strip()

    def as_app(self, command):
        return self.shell(f"run-as {PACKAGE} sh -c {shlex.quote(command)}")

    def launch(self, name="t1", payload=None, iterations=3, timeout_s=300, **options):
        return launch_of(name, payload or self.payload, iterations, timeout_s, **options)

    def endless(self, timeout_s=600, **options):
        if self.virtual:
            self.virtual.fault("hang")
        return self.launch("endless", None, 3 if self.virtual else 100_000_000, timeout_s, **options)

    def fence(self):
        return Fence(self.epoch, next(self._numbers))

    def batch(self, *launches, runner=None, fence=None, **policy):
        fence, launches = fence or self.fence(), launches or (self.launch(),)
        return Batch(f"a{fence.number}", 0, fence, runner or self.runner, launches, Policy(**policy))

    def run(self, batch=None, driver=None, progress=None):
        batch = batch or self.batch()
        return (driver or self.driver).run(
            batch, self.folder, threading.Event(), progress or self.lines.append
        )

    def start(self, batch, driver=None, until=None):
        """Runs a batch in the background until its first launch. Gives its future and its cancel."""
        cancel, lines = threading.Event(), []
        self._cancels.append(cancel)
        future = self._threads.submit((driver or self.driver).run, batch, self.folder, cancel, lines.append)
        wait_until(lambda: future.done() or any(line.startswith("launch") for line in lines))
        assert not future.done(), future.result()
        wait_until(until or self.runner_is_up)
        return future, cancel

    def runner_is_up(self):
        return self.shell(f"pidof {PACKAGE} || true") != ""

    def state(self):
        """All that nxlab could change but must not, read without the driver's help."""
        kept = "-path ./files/nxlab/cache -prune -o -path ./files/nxlab/fences -prune"
        lines = self.shell(
            "(settings list global; settings list system; getprop) | grep -E 'gpu_debug|stay_on|screen_off|vulkan'; "
            f"ls -d {ROOT} 2>/dev/null; pidof {PACKAGE}; ps -A -o args | grep '^logcat.*Scenario'; "
            f"run-as {PACKAGE} find . {kept} -o -path './files/nxlab/*' -print"
        ).splitlines()
        state = [line for line in lines if not line.endswith(": []")]  # an empty property is an unset one
        return state + ["fixed performance"] * bool(
            self.virtual and self.virtual.snapshot()["fixed_performance"]
        )

    def assert_state(self, expected):
        with contextlib.suppress(AssertionError):  # a killed process takes a moment to go
            wait_until(lambda: self.state() == expected, 10)
            return
        assert (state := self.state()) == expected, (state, expected)


class Relay:
    """Passes bytes between a client and the adb server, in pieces of odd sizes if asked."""

    def __init__(self, port, pieces=(65536,)):
        self._port, self._pieces = port, pieces
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.stall_after = None  # bytes towards the client, on one connection
        self.flip_at = None  # spoils one such byte, once
        self.delay_s = 0  # before each answer
        self.stalled = threading.Event()
        self.requests = []  # what the clients sent
        self._links = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._links.append(self._listener)
        self.drop()

    def drop(self):
        links, self._links = self._links, []
        for link in links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
            link.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self._port))
                except ConnectionError:  # the server may be back later
                    client.close()
                    continue
                self._links += [client, server]
                for ends in ((client, server, False), (server, client, True)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink, towards_client):
        passed, sizes = 0, itertools.cycle(self._pieces)
        with contextlib.suppress(OSError):
            while data := bytearray(source.recv(next(sizes))):
                passed += len(data)
                if not towards_client:
                    self.requests.append(bytes(data))
                if towards_client and self.stall_after and passed > self.stall_after:
                    self.stalled.set()
                    return
                if towards_client and self.flip_at and passed > self.flip_at:
                    data[self.flip_at - passed] ^= 1
                    self.flip_at = None
                time.sleep(self.delay_s * towards_client)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
