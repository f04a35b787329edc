"""SSH hosts in lab.toml. Each test plugs the same two devices in as it needs them."""

import contextlib
import itertools
import json
import socket
import subprocess

import pytest

from agent.rig import Relay
from nxlab.fleet.virtual.adb_process import AdbProcess, adb_binary
from support.lab import LabFolder
from support.rack import QUICK, host_section, launches_of
from support.sshd import Sshd
from support.virtual import Phone, Script, virtual_pool, wait_until
from support.webhook import Receiver

pytestmark = pytest.mark.docker
FLAGS = ["--launches", 2, "--repeat", 3, "--warmup", 1, "--no-mlia"]
LARGE = {**QUICK, "launches": 1, "repeat": 6000, "capture": False}  # for a profile of over 2 MB


class Host:
    """An adb server with nothing plugged in, reached in odd pieces."""

    def __init__(self, stack, folder):
        folder.mkdir()
        self.adb = AdbProcess(folder)
        stack.callback(self.adb.stop)
        self.port = self.adb.start(None)
        self.link = stack.enter_context(Relay(self.port, pieces=(1, 4093, 7, 30011)))
        self.sshd = stack.enter_context(Sshd(folder / "sshd", [self.link.port]))

    @contextlib.contextmanager
    def plugged(self, phone, serial=None):
        """By a cable that is pulled at the end. As `emulator-N` it has, like USB, no address to redial."""
        with Relay(int(phone.serial.rpartition(":")[2])) as cable:
            address = f"emu:{serial.partition('-')[2]},{cable.port}" if serial else f"127.0.0.1:{cable.port}"
            subprocess.run([adb_binary(), "-P", str(self.port), "connect", address], check=True, timeout=120)
            try:
                yield serial or address
            finally:
                subprocess.run(
                    [adb_binary(), "-P", str(self.port), "disconnect", serial or address], timeout=120
                )


@pytest.fixture(scope="module")
def phones(tmp_path_factory):
    with virtual_pool(tmp_path_factory.mktemp("phones"), 2, script=Script()) as pool:
        yield [Phone(pool, device) for device in pool.list()]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Besides two good hosts it has `mute`, whose adb server accepts connections and never answers."""
    folder = tmp_path_factory.mktemp("hosts")
    with contextlib.ExitStack() as stack:
        hosts = {name: Host(stack, folder / name) for name in ("east", "west")}
        mute = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024)).getsockname()[1]
        webhook = stack.enter_context(Receiver(refusals=1))
        sections = [host_section(name, host.sshd, host.link.port) for name, host in hosts.items()]
        sections.append(host_section("mute", stack.enter_context(Sshd(folder / "mute", [mute])), mute))
        settings = "[health]\nprobe_interval_s = 2\n" + webhook.section() + "".join(sections)
        lab = stack.enter_context(LabFolder(folder / "lab", settings))
        lab.east, lab.west, lab.notices = hosts["east"], hosts["west"], webhook.bodies
        lab.serve()
        yield lab


def until(lab, device, **wanted):
    """Without asking for a refresh: the lab must notice by itself."""

    def found():
        listed = lab.client.devices(f"id={device}")["devices"]
        return listed and wanted.items() <= listed[0].items() and listed[0]

    return wait_until(found)


def told(lab, event, **about):
    return [one for one in lab.notices if one["event"] == event and about.items() <= one.items()]


def test_a_silent_adb_server_is_named_once_and_holds_up_no_other_host(lab, phones, tiny):
    with lab.east.plugged(phones[0], "emulator-5554"):
        until(lab, phones[0].device.hardware_id, state="idle")
        job = lab.json("submit", tiny, "--device", "kind=virtual", *FLAGS)
    assert job["state"] == "passed" and job["runs"][0]["device"]["host"] == "east"
    wait_until(lambda: told(lab, "host-down", host="mute"))  # its first delivery was refused
    hosts = {host["name"]: host for host in lab.json("hosts")["hosts"]}
    assert [hosts[name]["state"] for name in ("east", "west", "mute")] == ["up", "up", "down"]
    assert "host mute did not answer in time" in hosts["mute"]["reason"]
    assert len(told(lab, "host-down")) == 1
    assert "secret-path" not in lab.log()


def test_a_phone_keeps_its_identity_across_ports_and_hosts(lab, phones, tiny):
    device = phones[0].device.hardware_id
    with lab.east.plugged(phones[0], "emulator-5556"):
        until(lab, device, state="idle", serial="emulator-5556")
        lab.client.tag(device, ["golden"])
    until(lab, device, state="offline")
    with lab.west.plugged(phones[0]) as address:
        assert until(lab, device, state="idle", host="west", serial=address)["tags"] == ["golden"]
        job = lab.finish(tiny, **{**QUICK, "device": "kind=virtual,tag=golden"})
    assert (job["state"], job["runs"][0]["device"]["id"]) == ("passed", device)


def test_a_phone_listed_twice_is_one_device_with_one_lease(lab, phones, tiny):
    phone, device = phones[0], phones[0].device.hardware_id
    with lab.east.plugged(phone, "emulator-5558"), lab.east.plugged(phone), lab.west.plugged(phone):
        until(lab, device, state="idle")
        lab.client.devices(refresh=True)
        jobs = [lab.client.submit(tiny, **QUICK) for _ in range(3)]
        jobs = [lab.client.wait(job["id"]) for job in jobs]
        online = [
            one["id"]
            for one in lab.json("devices")["devices"]
            if one["virtual"] and one["state"] != "offline"
        ]
    assert online == [device]
    attempts = sorted(
        (one for job in jobs for one in job["runs"][0]["attempts"]), key=lambda one: one["started_at"]
    )
    assert [attempt["state"] for attempt in attempts] == ["passed"] * 3
    assert all(a["released_at"] <= b["started_at"] for a, b in itertools.pairwise(attempts))
    assert not any(launch["overlapped"] for launch in phone.launches())


def test_a_wireless_phone_is_redialled_after_its_adb_server_restarts(lab, phones):
    device = phones[1].device.hardware_id
    with lab.west.plugged(phones[1]) as address:
        until(lab, device, state="idle", serial=address)
        lab.west.adb.stop()
        until(lab, device, state="offline")
        assert lab.west.adb.start(lab.west.port) == lab.west.port
        until(lab, device, state="idle", serial=address)
    wait_until(lambda: told(lab, "host-down", host="west"))


def test_a_phone_that_needs_a_person_is_told_of_once_each_time(lab, phones):
    device = phones[1].device.hardware_id
    with lab.west.plugged(phones[1], "emulator-5560"):
        for count in (1, 2):
            phones[1].fault("locked")
            wait_until(lambda count=count: len(told(lab, "device-needs-attention", device=device)) >= count)
            lab.client.resume(device)  # which has it probed again, and found the same
            assert until(lab, device, state="needs-attention")
            phones[1].fault("clear")
            until(lab, device, state="idle")
    notices = told(lab, "device-needs-attention", device=device)
    assert len(notices) == 2 and "unlock it once" in notices[0]["text"]


@contextlib.contextmanager
def stalled_job(lab, phone, tiny):
    with lab.east.plugged(phone, "emulator-5562"):
        until(lab, phone.device.hardware_id, state="idle", serial="emulator-5562")
        lab.east.link.stalled.clear()
        lab.east.link.stall_after = 1_000_000
        try:
            job = lab.client.submit(tiny, **LARGE)
            assert lab.east.link.stalled.wait(240)
            yield job
        finally:
            lab.east.link.stall_after = None
            lab.client.wait(lab.client.cancel(job["id"])["id"])


def assert_no_half_file(lab, job):
    artifacts = lab.home / "artifacts"
    stored = [path for path in artifacts.glob(f"jobs/{job['id']}/**/*") if path.is_file()]
    evidence = {"exit-reason.txt", "logcat.txt", "report.txt"}  # these arrive first, each of them whole
    assert {path.name for path in stored} <= evidence and list(artifacts.glob("scratch/*")) == []


def test_a_large_transfer_arrives_whole_and_an_endless_one_can_be_cancelled(lab, phones, tiny, tmp_path):
    with lab.east.plugged(phones[0], "emulator-5564"):
        until(lab, phones[0].device.hardware_id, state="idle", serial="emulator-5564")
        job = lab.finish(tiny, **LARGE)
    assert job["state"] == "passed", job["error"]
    fetched = {path.name: path.read_bytes() for path in lab.client.fetch(job["id"], tmp_path)}
    assert len(fetched["profiling.json"]) > 2_000_000
    assert len(json.loads(fetched["profiling.json"])["Timestamps"]) == LARGE["repeat"] + LARGE["warmup"]
    assert fetched["output.npy"].endswith((tiny / "expected/output.npy").read_bytes()[128:])

    with stalled_job(lab, phones[0], tiny) as job:
        lab.run("cancel", job["id"])
        assert lab.client.wait(job["id"])["state"] == "cancelled"
    assert_no_half_file(lab, job)


@pytest.mark.long
def test_an_endless_transfer_times_out_and_is_not_the_phones_fault(lab, phones, tiny):
    with stalled_job(lab, phones[0], tiny) as job:
        error = wait_until(lambda: lab.client.job(job["id"])["runs"][0]["attempts"][0]["error"], 600)
    assert (error["kind"], error["code"]) == ("host", "stalled-transfer")
    assert_no_half_file(lab, job)


def test_two_hosts_emulators_of_one_name_are_two_devices(lab, phones, tiny):
    with contextlib.ExitStack() as stack:
        for phone, host in zip(phones, (lab.east, lab.west), strict=True):
            stack.callback(phone.set_serial, phone.device.hardware_id)
            phone.set_serial("EMULATOR35X1X4X0")  # as every emulator of one version has
            stack.enter_context(host.plugged(phone, "emulator-5570"))
        ids = [f"{host}-emulator-5570" for host in ("east", "west")]
        for device in ids:
            until(lab, device, state="idle")
        jobs = [lab.json("submit", tiny, "--device", f"id={device}", *FLAGS) for device in ids]
    assert [job["runs"][0]["device"]["id"] for job in jobs] == ids
    assert [[len(launches_of(phone, job)) for phone in phones] for job in jobs] == [[3, 0], [0, 3]]


def test_two_phones_with_one_serial_number_are_not_taken_for_one(lab, phones):
    first, twin = phones
    with contextlib.ExitStack() as stack:
        stack.enter_context(lab.east.plugged(first, "emulator-5580"))
        until(lab, first.device.hardware_id, state="idle")
        stack.callback(twin.set_serial, twin.device.hardware_id)
        twin.set_serial(first.device.hardware_id)
        stack.enter_context(lab.west.plugged(twin, "emulator-5582"))
        until(lab, "west-emulator-5582", state="needs-attention")
        assert (
            f"same serial number (ro.serialno) as another phone, {first.device.hardware_id}"
            in (lab.device("west-emulator-5582")["reason"])
        )
        assert lab.device(first.device.hardware_id)["host"] == "east"
