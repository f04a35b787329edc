"""A missing service skips a test on a developer's machine and fails it in CI."""

import functools
import os
import shutil

import pytest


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
    import docker

    try:
        return docker.from_env().ping()
    except docker.errors.DockerException:
        return False
