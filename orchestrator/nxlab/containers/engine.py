"""The connection to the Docker engine."""

import contextlib
from collections.abc import Iterator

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


def connect() -> docker.DockerClient:
    try:
        client = docker.from_env(timeout=CONNECT_TIMEOUT_S, max_pool_size=32)
        client.ping()
    except (*ENGINE_ERRORS, OSError) as error:
        cure = (
            "Add this user to the `docker` group and log in again."
            if caused_by(error, PermissionError)
            else "Install and start Docker, or set DOCKER_HOST to an engine that is running."
        )
        raise LabError(Fault.LAB, "no-docker", f"No Docker engine answers ({error}). {cure}") from error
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
