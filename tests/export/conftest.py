"""Importing PyTorch costs seconds per container, so the tests share one cache and few models."""

import pytest

from support.exports import EXAMPLES, export, exporter


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """An exporter whose cache all of pytest's workers use."""
    top = tmp_path_factory.getbasetemp()
    return exporter((top if worker_id == "master" else top.parent) / "exports")


@pytest.fixture(scope="session")
def conv(shared):
    return export(shared, EXAMPLES / "conv_int8.py", validate=True)


@pytest.fixture(scope="session")
def tosa(conv):
    """A model that exports in a second or two."""
    return conv.folder / "model.tosa"
