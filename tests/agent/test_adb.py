"""The adb transport: whose fault a failure is, and that no call outlives its deadline."""

import hashlib
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from agent.rig import Relay, error_of, verdict
from nxlab.fleet.hosts import AdbHost, driver_of
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.transport.adb import AdbServer, Listing, cure_for, parse_listing, start_local_server
from support.ports import free_port
from support.virtual import wait_until

LISTING = (
    "R5CT1234               device usb:1-1 product:x model:Pixel_9 device:tokay transport_id:3\n"
    "0A1B2C                 unauthorized usb:1-2 transport_id:4\n"
    "(no serial number)     no permissions (user in plugdev group; are your udev rules wrong?); "
    "see [http://developer.android.com/tools/device.html] usb:1-3 transport_id:5\n"
    "adb-R5CT (2)._adb-tls-connect._tcp offline\n"
)


def framed(text):
    return b"%04x%s" % (len(text), text.encode())


@contextmanager
def scripted_server(answer):
    """For what a real server cannot be made to say without USB. `answer` maps a request to its reply."""

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as link:
                    while request := link.recv(70_000):
                        link.sendall(reply := answer(request[4:].decode()))
                        if reply != b"OKAY" or b"transport" not in request:
                            break

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield AdbServer.local("rack", listener.getsockname()[1], timeout_s=60)
        listener.shutdown(socket.SHUT_RDWR)


def test_every_state_is_listed_and_those_that_need_a_person_have_a_cure():
    listings = parse_listing(LISTING)
    assert listings == [
        Listing("R5CT1234", "device", 3),
        Listing("0A1B2C", "unauthorized", 4),
        Listing("(no serial number)", "no permissions", 5),
        Listing("adb-R5CT (2)._adb-tls-connect._tcp", "offline", None),
    ]
    assert [bool(cure_for(each.state)) for each in listings] == [False, True, True, False]


def test_an_unauthorised_phone_needs_a_person():
    def answer(request):
        return b"OKAY" + framed(LISTING) if "devices" in request else b"FAIL" + framed("device unauthorized.")

    with scripted_server(answer) as server:
        error = error_of(AndroidDriver(server, "0A1B2C", APP).probe)
    assert (*verdict(error), error.needs_person) == ("device", "unauthorized", True)
    assert "Allow USB debugging" in error.message


@pytest.mark.parametrize("state", ["device", "offline", "unauthorized", None])
def test_a_lost_connection_names_the_device_and_not_its_address(state):
    def answer(request):
        if "devices" in request:
            return b"OKAY" + framed(f"127.0.0.1:32786 {state}\n" if state else "")
        return b"OKAY" if state == "device" else b"FAIL" + framed("device '127.0.0.1:32786' not found")

    with scripted_server(answer) as server:
        driver = driver_of(AdbHost("rack", server), "127.0.0.1:32786", "R5CT1234")
        for call in (driver.probe, driver.snapshot, lambda: driver.command("true")):
            message = error_of(call).message
            assert "R5CT1234 on host rack" in message and "32786" not in message


def test_a_serial_that_is_listed_twice_is_named_as_a_clash():
    def answer(request):
        twice = LISTING + "R5CT1234 device usb:1-4 transport_id:9\n"
        return b"OKAY" + framed(twice) if "devices" in request else b"FAIL" + framed("more than one device")

    with scripted_server(answer) as server:
        assert [one.state for one in server.devices() if one.serial == "R5CT1234"] == ["duplicate"]
        error = error_of(AndroidDriver(server, "R5CT1234", APP).probe)
    assert (*verdict(error), error.needs_person) == ("device", "duplicate", True)
    assert "more than one device with this serial" in error.message


def test_output_without_an_exit_packet_is_never_a_success():
    def answer(request):
        if "devices" in request:
            return b"OKAY" + framed(LISTING)
        return b"OKAY" + (struct.pack("<BI", 1, 4) + b"half" if request.startswith("shell") else b"")

    with scripted_server(answer) as server:
        assert verdict(error_of(server.run, "R5CT1234", "cat x", timeout_s=60)) == ("device", "device-lost")


def test_a_server_that_accepts_and_never_answers_is_the_hosts_fault():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        server = AdbServer.local("rack-7", port, timeout_s=0.3)
        for call in (
            server.devices,
            AndroidDriver(server, "x", APP).probe,
            lambda: server.watch(print, threading.Event()),
        ):
            error = error_of(call)
            assert verdict(error) == ("host", "host-silent") and "rack-7" in error.message
        assert start_local_server(port)  # and leaves it alone


def test_a_missing_server_is_never_started_by_a_call():
    server = AdbServer.local("rack", free_port())
    assert [verdict(error_of(server.devices)) for _ in range(2)] == [("host", "host-down")] * 2


def test_a_local_server_is_started_when_asked_and_its_death_ends_a_watch(monkeypatch, tmp_path):
    for name in ("ADB_MDNS", "ADB_EMU", "ADB_USB", "ADB_LOCAL_TRANSPORT_MAX_PORT"):
        monkeypatch.setenv(name, "0")  # it looks for no device
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    port, changed = free_port(), threading.Event()
    server = AdbServer.local("own", port, timeout_s=60)
    assert start_local_server(port)
    with ThreadPoolExecutor() as threads:
        try:
            watching = threads.submit(server.watch, changed.set, threading.Event())
            assert changed.wait(60)
            assert verdict(error_of(server.connect, f"127.0.0.1:{free_port()}")) == ("device", "device-lost")
        finally:
            with socket.create_connection(("127.0.0.1", port), 60) as link:
                link.sendall(framed("host:kill"))
                link.recv(4)
        assert verdict(error_of(watching.result, 60)) == ("host", "host-down")


def test_a_watch_hears_of_an_unplug_and_stops_when_told(rig, faults):
    states, stop = [], threading.Event()
    with ThreadPoolExecutor() as threads:
        watching = threads.submit(rig.server.watch, lambda: states.append(rig.server.devices()), stop)
        try:
            wait_until(lambda: states)
            faults.fault("unplug")
            wait_until(lambda: any(all(each.state != "device" for each in seen) for seen in states))
        finally:
            stop.set()
        assert watching.result(60) is None


def test_streams_are_binary_safe_in_odd_pieces_and_keep_their_exit_code(rig):
    data = os.urandom(300_000)
    with Relay(rig.port, pieces=(1, 3, 4093, 7, 1500)) as relay:
        server = AdbServer.local("relay", relay.port)
        command = f"head -c {len(data)} | sha256sum; echo oops >&2; exit 3"
        with server.shell(rig.serial, command, silence_s=120) as shell:
            shell.write(data)
            assert shell.read(64).decode() == hashlib.sha256(data).hexdigest()
            assert (shell.finish(), shell.stderr) == (3, b"oops\n")


def test_a_far_device_is_reached_before_it_is_needed_and_a_lost_connection_is_not_used(rig, faults):
    def reached():
        return sum(b"host:transport" in request for request in relay.requests)

    def answers():
        return server.run(rig.serial, "echo here", timeout_s=60).stdout == b"here\n"

    with Relay(rig.port) as relay:
        relay.delay_s, server = 0.03, AdbServer.local("far", relay.port)
        assert all(answers() for _ in range(3))
        wait_until(lambda: reached() == 4)  # one for each call, and one that waits

        relay.drop()
        assert answers()

        faults.fault("unplug")
        wait_until(lambda: all(each.state != "device" for each in rig.server.devices()))
        faults.fault("clear")
        wait_until(lambda: any(each.state == "device" for each in rig.server.devices()))
        assert answers()
        server.close()


@pytest.mark.parametrize("command", ["sleep 20", "for i in $(seq 200); do echo $i; sleep 0.1; done"])
def test_a_deadline_holds_however_much_a_command_says(rig, command):
    assert verdict(error_of(rig.server.run, rig.serial, command, timeout_s=0.5)) == ("device", "device-lost")
