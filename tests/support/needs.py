"""A missing service skips a test on a developer's machine and fails it in CI."""

import functools
import os
import shutil

import pytest

quick = False  # `pytest --quick` sets it


def server():
    """Whatever starts a lab, a server or a container calls this first, so that `make quick` leaves its test out."""
    if quick:
        pytest.skip("needs a server")


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def program(name, *more_folders):
    path = shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, more_folders)])
    )
    return path or missing(f"the program {name}")


@functools.cache
def has_docker():
    server()
    import docker

    try:
        return docker.from_env().ping()
    except docker.errors.DockerException:
        return False
