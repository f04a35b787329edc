"""Labs, devices and servers that tests in several folders share."""

import contextlib
import uuid

import pytest

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from support.bench import Bench
from support.images import built
from support.lab import LabFolder
from support.postgres import Postgres
from support.rack import rack
from support.scripted import SETTINGS, Scripted
from support.team import Team
from support.virtual import wait_until
from support.workloads import DATA


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with LabFolder(tmp_path_factory.mktemp("lab"), SETTINGS) as lab:
        yield lab


@pytest.fixture(scope="module")
def _scripted(lab):
    return Scripted(lab, 2)


@pytest.fixture
def pool(_scripted):
    """Two healthy devices with scripted timings, which the test must leave as it found them."""
    _scripted.reset()
    before = _scripted.owned_state()
    yield _scripted
    _scripted.reset()
    assert _scripted.owned_state() == before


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
def tiny():
    return DATA / "tiny"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`nxlab serve` with no device, and in `tokens` one for each role."""
    with LabFolder(tmp_path_factory.mktemp("served")) as lab:
        lab.serve()
        roles = ("viewer", "submitter", "admin")
        lab.tokens = {role: lab.client.create_token(f"the-{role}", role)["token"] for role in roles}
        yield lab


@pytest.fixture(params=["sqlite", "postgresql"])
def bench(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with Bench(tmp_path / "bench", url) as bench:
        yield bench


@pytest.fixture
def team(tmp_path):
    with Bench(tmp_path / "bench") as bench, Team(bench) as team:
        yield team


@pytest.fixture
def own_image(tmp_path):
    """Makes an image folder on the base, never built before, and removes the image afterwards."""
    made = []

    def make(steps, **settings):
        built("base")
        name = f"test-{uuid.uuid4().hex[:12]}"
        (tmp_path / name).mkdir()
        (tmp_path / name / "Dockerfile").write_text(f"ARG PARENT\nFROM ${{PARENT}}\n{steps} # {name}\n")
        made.append((Images(BuildSettings(**settings), tmp_path / "logs", {name: tmp_path / name}), name))
        return made[-1]

    yield make
    for images, name in made:
        for image in images.client.images.list(f"nxlab/{name}"):
            with contextlib.closing(images.client):
                image.remove()
