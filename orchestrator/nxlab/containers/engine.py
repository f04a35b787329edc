"""Connects to the Docker engine, and turns its failures into the lab's errors."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import docker
import requests
import urllib3
from docker.errors import DockerException

from nxlab.errors import Fault, LabError
from nxlab_agent.errors import caused_by

CONNECT_TIMEOUT_S = 20
CALL_TIMEOUT_S = 300
# What a call can raise when the engine refuses, stalls or goes away.
ENGINE_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)
# In place of the user's registry logins. Every build would run all their credential helpers, and fail with any one.
# It has an entry because docker-py goes back to the user's file if there is none.
_NO_LOGINS = Path(__file__).with_name("no-logins.json")


def connect() -> docker.DockerClient:
    try:
        client = docker.from_env(timeout=CONNECT_TIMEOUT_S, max_pool_size=32)
        client.ping()
    except (*ENGINE_ERRORS, OSError) as error:
        cure = (
            "Add this user to the `docker` group and log in again."
            if caused_by(error, PermissionError)
            else "Install and start Docker, or choose a running engine by DOCKER_HOST or `docker context use`."
        )
        raise LabError(Fault.LAB, "no-docker", f"No Docker engine answers ({error}). {cure}") from error
    client.api.reload_config(str(_NO_LOGINS))
    client.api.timeout = CALL_TIMEOUT_S
    return client


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Turns the engine's failures into the lab's."""
    try:
        yield
    except ENGINE_ERRORS as error:
        reason = getattr(error, "explanation", None) or error
        raise LabError(Fault.LAB, "docker-failed", f"Docker failed while {doing}: {reason}") from error
