import pytest

from support.lab import LabFolder
from support.webhook import Receiver


@pytest.fixture(scope="module")
def webhook():
    with Receiver() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def lab(tmp_path_factory, webhook):
    with LabFolder(tmp_path_factory.mktemp("lab"), webhook.section()) as lab:
        yield lab
