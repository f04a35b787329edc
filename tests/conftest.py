import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import needs
from support.needs import has_docker, missing

pytest_plugins = ["support.fixtures"]

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    needs.quick = config.getoption("--quick")
    # In a background job Ctrl-C is ignored, and the programs that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--phone", metavar="SERIAL", help="run the driver's tests on this real phone")
    parser.addoption("--phone-apk", metavar="FILE", help="the runner for --phone, if it is not installed")
    parser.addoption("--phone-layer", metavar="FILE", help="the capture layer (.so) for --phone")
    parser.addoption("--phone-executable", metavar="FILE", help="the plain executable for --phone")
    parser.addoption("--long", action="store_true", help="also run the tests that are too long for CI")
    parser.addoption("--quick", action="store_true", help="skip the tests that need Docker or a server")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not has_docker():
        missing("a Docker engine")


@pytest.fixture(scope="session")
def data():
    """The folder of third-party test data."""
    folder = os.environ.get("NXLAB_TEST_DATA")
    return (
        Path(folder).resolve() if folder else missing("NXLAB_TEST_DATA, the folder of third-party test data")
    )
