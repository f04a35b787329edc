"""A sandbox that is started before its work is known, so that its imports are done by then. Each is used once."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import docker

from nxlab.containers import engine, sandbox
from nxlab.errors import LabError

WAIT_S = 900  # the command must end by itself if no work has come by then
_USABLE_S = WAIT_S - 60

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """It holds nothing of any user's."""

    image: str
    command: Sequence[str]
    inputs: sandbox.Inputs
    limits: sandbox.Limits
    environment: Mapping[str, str]


@dataclass(frozen=True)
class _Waiting:
    client: docker.DockerClient
    recipe: Recipe
    container: str
    since: float


class Spare:
    """At most one waits at a time, as it holds half a gigabyte."""

    def __init__(self) -> None:
        self._waiting: _Waiting | None = None
        self._closed = False
        self._lock = threading.Lock()

    def take(self, recipe: Recipe) -> str | None:
        """A running container, which is now the caller's to use and remove."""
        with self._lock:
            waiting = self._waiting
            if waiting is None or waiting.recipe != recipe or time.monotonic() - waiting.since > _USABLE_S:
                return None
            with engine.engine_errors("looking at the spare container"):
                if not waiting.client.api.containers(quiet=True, filters={"id": waiting.container}):
                    return None
            self._waiting = None
            return waiting.container

    def start(self, client: docker.DockerClient, recipe: Recipe) -> None:
        """In the background, in place of any that waits."""
        threading.Thread(target=self._start, args=(client, recipe), daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._discard()

    def _start(self, client: docker.DockerClient, recipe: Recipe) -> None:
        limits = replace(recipe.limits, timeout_s=recipe.limits.timeout_s + WAIT_S)
        with self._lock:
            self._discard()
            if self._closed:
                return
            try:
                with (
                    engine.engine_errors("starting a spare container"),
                    sandbox.packed(recipe.inputs) as archive,
                ):
                    command = sandbox.bounded(recipe.command, limits)
                    container = sandbox.create(client, recipe.image, command, limits, recipe.environment)
                    self._waiting = _Waiting(client, recipe, container, time.monotonic())
                    client.api.put_archive(container, "/work", archive)
                    client.api.start(container)
            except LabError as error:
                self._discard()
                _log.warning("The next export starts its own container: %s", error.message)

    def _discard(self) -> None:
        if self._waiting is not None:
            sandbox.remove(self._waiting.client, self._waiting.container)
            self._waiting = None
