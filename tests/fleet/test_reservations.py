"""A reserved phone gets its settings back, whatever becomes of its reservation. The phone is a stand-in."""

import contextlib

import pytest

from nxlab.errors import LabError
from nxlab.fleet import control, records, views
from nxlab.home import Home
from nxlab.server.coordinator import worker
from nxlab.server.coordinator.lab import Lab
from nxlab.store import devices
from nxlab_agent.contract import Health, Identity, Probe
from nxlab_agent.transport.adb import Listing
from support.lab import NO_PHONES

OWNERS = {"global/enable_gpu_debug_layers": None}
BY_HAND = {"global/enable_gpu_debug_layers": "1"}


class Shelf:
    """A host with one phone, and that phone's driver."""

    name, kind, expected = "shelf", "android", True

    def __init__(self, hardware_id):
        self.hardware_id, self.state, self.settings = hardware_id, "device", OWNERS
        self.during_snapshot = lambda: None

    def listings(self, *, wanted):
        return [Listing("usb1", self.state, 0)] if self.state else []

    def reconnect(self, lost, listed):
        pass

    def driver(self, serial):
        return self

    def probe(self):
        return Probe(Identity(self.hardware_id, "Phone", None, None, None, emulated=False), Health())

    def snapshot(self):
        self.during_snapshot()
        return self.settings

    def restore(self, snapshot):
        self.settings = snapshot


@pytest.fixture(params=["ABC123", None], ids=["with a serial number", "without"])
def shelf(request):
    return Shelf(request.param)


@pytest.fixture
def lab(tmp_path, shelf):
    (tmp_path / "lab.toml").write_text(NO_PHONES)
    lab = Lab(Home(tmp_path), None, private=False, more_hosts=[shelf])
    with contextlib.closing(lab.database):
        lab.fleet.refresh()
        yield lab


def rows(lab):
    with lab.database.read() as connection:
        return devices.everything(connection)


def reserve(lab):
    return control.reserve(lab.database, lab.fleet, "model=Phone", 600, "ann", print)


def test_a_phone_that_is_removed_while_reserved_is_restored_when_it_is_found_again(lab, shelf):
    def listed_as(state):
        shelf.state = state
        lab.fleet.refresh()

    device = reserve(lab)
    shelf.settings = BY_HAND
    listed_as(None)
    with lab.database.write() as connection:
        control.retire(connection, views.named(connection, device))
    assert rows(lab) == []
    worker.deliver_notices(lab.database, None)
    lab.retention.collect(0, dry_run=False)

    listed_as("unauthorized")
    listed_as("device")
    assert shelf.settings == OWNERS
    assert [(row.id, *views.state_and_reason(row)) for row in rows(lab)] == [(device, "idle", None)]

    shelf.settings = BY_HAND  # by its owner this time, so they stay
    listed_as(None)
    with lab.database.write() as connection:
        control.retire(connection, views.named(connection, device))
    listed_as("device")
    assert shelf.settings == BY_HAND


def test_a_monitor_that_saw_a_reservation_before_it_began_does_not_end_it(lab, shelf):
    seen = []
    shelf.during_snapshot = lambda: seen.append(rows(lab)[0].reservation)
    device = reserve(lab)
    with lab.database.write() as connection:
        records.end_reservation(connection, device, *seen)
    assert rows(lab)[0].reservation.snapshot == OWNERS


def test_a_reservation_that_is_released_before_it_begins_stays_released(lab, shelf):
    def release():
        with lab.database.write() as connection:
            control.release(connection, rows(lab)[0].reservation.id, "ann", admin=False)

    shelf.during_snapshot = release
    with pytest.raises(LabError, match="released"):
        reserve(lab)
    lab.fleet.refresh()
    assert views.state_and_reason(rows(lab)[0]) == ("idle", None)
