"""A client waits for a coordinator that is upgrading, and for no other. The clock is the test's own."""

import io
from types import SimpleNamespace

import pytest

from nxlab.client import private
from nxlab.errors import LabError
from nxlab.home import Home
from nxlab.store import schema
from nxlab.store.database import Database


@pytest.mark.parametrize(
    ("upgraded_at", "ends_at", "gives_up_at"), [(900, 9999, None), (0, 9999, 180), (900, 400, 400)]
)
def test_a_client_waits_while_its_coordinator_lives_and_upgrades(
    tmp_path, monkeypatch, upgraded_at, ends_at, gives_up_at
):
    home, now, said = Home(tmp_path), SimpleNamespace(s=0), []

    def sleep(_):
        now.s += 1
        if now.s < upgraded_at:
            home.upgrading.touch()
        else:
            home.upgrading.unlink(missing_ok=True)

    process = SimpleNamespace(stdout=io.BytesIO(), poll=lambda: 1 if now.s >= ends_at else None)
    monkeypatch.setattr(private.subprocess, "Popen", lambda *_, **__: process)
    monkeypatch.setattr(private, "time", SimpleNamespace(monotonic=lambda: now.s, sleep=sleep))
    monkeypatch.setattr(private, "is_running", lambda _: now.s >= 1000)
    if gives_up_at:
        with pytest.raises(LabError, match="did not start"):
            private.start(home, said.append)
    else:
        private.start(home, said.append)
    assert now.s == (gives_up_at or 1000)
    assert ["upgrading" in one for one in said] == [True] * bool(upgraded_at)


def test_the_marker_lasts_as_long_as_the_migrations(tmp_path, monkeypatch):
    home, seen, migrate = Home(tmp_path), [], schema.command.upgrade

    def watched(*arguments):
        migrate(*arguments)
        seen.append(home.upgrading.exists())

    monkeypatch.setattr(schema.command, "upgrade", watched)
    schema.upgrade(database := Database(None, home.database), marker=home.upgrading)
    database.close()
    assert (seen, home.upgrading.exists()) == ([True], False)
