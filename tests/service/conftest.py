import pytest

from support.lab import LabFolder
from support.postgres import Postgres
from support.rack import rack
from support.virtual import wait_until


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def north(tmp_path_factory):
    """An SSH host with one device, for any lab that names it."""
    with rack(tmp_path_factory.mktemp("north"), "north", 1) as host:
        yield host


@pytest.fixture
def phone(north):
    """The device on `north`, which the test must leave as it found it."""
    (phone,) = north.phones
    before = phone.snapshot()["settings"]
    yield phone
    north.slow_down(0)
    phone.fault("clear")
    # A lab may have stopped with a batch in flight, which then ends and restores by itself.
    wait_until(lambda: phone.snapshot()["settings"] == before)


@pytest.fixture(scope="session")
def tiny(data):
    return data / "tiny"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`nxlab serve` with no device, and in `tokens` one for each role."""
    with LabFolder(tmp_path_factory.mktemp("served")) as lab:
        lab.serve()
        roles = ("viewer", "submitter", "admin")
        lab.tokens = {role: lab.client.create_token(f"the-{role}", role)["token"] for role in roles}
        yield lab
