import pytest

from support.lab import LabFolder
from support.scripted import SETTINGS, Scripted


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
