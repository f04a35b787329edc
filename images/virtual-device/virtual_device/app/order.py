"""What the system server tells the app at each start, and how the app answers."""

import json
import math
import socket
import threading
from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    """Seeded timings. `nxlab.fleet.virtual.pool.Script` explains the fields."""

    seed: int = 0
    latency_ms: float | None = None
    ms_per_megacycle: float = 2.0
    launch_noise: float = 0.01
    iteration_noise: float = 0.005
    wall_s: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Script":
        try:
            script = cls(**json.loads(text))
            amounts = (script.ms_per_megacycle, script.launch_noise, script.iteration_noise, script.wall_s)
            if not all(0 <= amount < math.inf for amount in (*amounts, script.latency_ms or 0)):
                raise ValueError("its numbers must not be negative")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{text!r} is not a script of timings: {error}.") from None
        return script


@dataclass(frozen=True)
class Order:
    number: int  # of the launch, over the container's life
    arguments: list[str]
    device: str
    gpu: str
    debuggable: bool
    layers: str  # that the GPU debug settings choose for this app
    properties: dict[str, str]
    faults: list[str]
    slowdown: float
    script: str  # JSON; empty for the real runner's own times
    program: str = ""  # the shell's own copy of the runner; empty for the app


class Channel:
    def __init__(self, connection: socket.socket, program: str = "") -> None:
        self.program = program
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, *message: object) -> None:
        with self._lock:
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def log(self, priority: str, tag: str, text: str, buffer: str = "main") -> None:
        self.send("log", threading.get_native_id(), buffer, priority, tag, text)


class RunError(Exception):
    """The runner gives up with this message, if there is one that it has not logged."""
