import pytest

from support.lab import LabFolder
from support.nightly import Bench, Webhook
from support.postgres import Postgres


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def lab(tmp_path_factory, webhook):
    with LabFolder(tmp_path_factory.mktemp("lab"), f'[webhook]\nurl = "{webhook.url}"\n') as lab:
        yield lab


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", "postgresql"])
def bench(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with Bench(tmp_path / "bench", url) as bench:
        yield bench
