import pytest

from support.lab import LabFolder
from support.nightly import Webhook


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def lab(tmp_path_factory, webhook):
    with LabFolder(tmp_path_factory.mktemp("lab"), f'[webhook]\nurl = "{webhook.url}"\n') as lab:
        yield lab
