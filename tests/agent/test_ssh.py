"""A remote adb server, through Debian's sshd on loopback."""

import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from agent.rig import PATIENT, WARM, Relay, error_of, payload_of, verdict
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.transport.ssh import SshHost, ssh_server
from support.needs import program
from support.ports import free_port
from support.sshd import Sshd, make_key
from support.virtual import wait_until

LARGE = 2500  # iterations, for a profile of 2 MB and more


@pytest.fixture(autouse=True)
def stranger(monkeypatch, tmp_path):
    """Keeps the developer's own keys and agent out of it."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture
def sshd(bench, tmp_path):
    with Sshd(tmp_path / "sshd", [bench[0]]) as sshd:
        yield sshd


def connect(host, timeout_s=60):
    return closing(ssh_server(host, timeout_s=timeout_s))


def refusal(host, timeout_s=60):
    with connect(host, timeout_s) as server:
        error = error_of(server.devices)
    assert error.kind == "host" and host.name in error.message
    return error


def test_a_transfer_in_odd_pieces_is_whole_and_an_endless_one_is_the_hosts_fault(rig, owner, tmp_path):
    launch = rig.launch(iterations=LARGE)
    with (
        Relay(rig.port, pieces=(1, 4093, 7, 30011)) as relay,
        Sshd(tmp_path / "sshd", [relay.port]) as sshd,
        connect(sshd.host("rack", relay.port)) as server,
        ThreadPoolExecutor() as threads,
    ):
        driver = AndroidDriver(server, rig.serial, APP, PATIENT)
        assert rig.run(rig.batch(launch), driver).launches[0].error is None
        profile = rig.folder / "t1" / PROFILING
        assert profile.stat().st_size > 2_000_000
        assert json.loads(profile.read_text())["Timestamps"][-1]["Iteration"] == LARGE
        shutil.rmtree(rig.folder)

        relay.stall_after, cancel = 1_000_000, threading.Event()
        running = threads.submit(driver.run, rig.batch(launch), rig.folder, cancel, print)
        assert relay.stalled.wait(120)
        cancel.set()
        assert error_of(running.result).code == "cancelled"
        assert set(os.listdir(rig.folder)) <= {"evidence"}  # nothing half received
        rig.assert_state(owner)

        hasty = AndroidDriver(server, rig.serial, APP, replace(PATIENT, transfer_s=1, max_resumes=0))
        assert verdict(error_of(rig.run, rig.batch(launch), hasty)) == ("host", "stalled-transfer")
        assert set(os.listdir(rig.folder)) <= {"evidence"}  # nothing half received
    rig.assert_state(owner)


def test_a_batch_survives_a_restart_of_sshd(rig, owner, sshd, tmp_path):
    def restart(line):
        if line == "launch 1 of 2":
            sshd.restart()

    (tmp_path / "weights").write_bytes(os.urandom(5_000_000))  # more than a channel's window
    launch = rig.launch(payload=payload_of(rig.example, weights=tmp_path / "weights"))
    with connect(sshd.host("rack", rig.port)) as server:
        driver = AndroidDriver(server, rig.serial, APP, PATIENT)
        result = rig.run(rig.batch(launch, rig.launch("c1", capture=WARM)), driver, restart)
        assert [each.error for each in result.launches] == [None, None]
        sshd.kill()
        assert verdict(error_of(driver.probe)) == ("host", "host-down")
    rig.assert_state(owner)


def test_a_frozen_host_has_a_deadline_and_is_reconnected(bench, sshd):
    def answers():
        return not ThreadPoolExecutor().submit(server.devices).exception()

    with connect(sshd.host("rack", bench[0]), timeout_s=1) as server:
        wait_until(answers)
        sshd.freeze()
        assert [error_of(server.devices).kind for _ in range(2)] == ["host"] * 2  # on the link, then anew
        sshd.thaw()
        wait_until(answers)


def test_an_alias_reaches_a_host_through_a_jump_host_with_a_key_from_the_agent(
    bench, sshd, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")  # relative, as a socket's path is short
    monkeypatch.chdir(tmp_path)
    agent = subprocess.Popen([program("ssh-agent"), "-D", "-a", "agent"], stdout=subprocess.DEVNULL)
    try:
        wait_until((tmp_path / "agent").exists)
        subprocess.run([program("ssh-add"), "-q", sshd.identity_file], check=True, timeout=60)
        with Sshd(tmp_path / "gate", [sshd.port]) as gate:
            (tmp_path / ".ssh").mkdir()
            (tmp_path / ".ssh" / "gate.conf").write_text(
                f"Host gate\n HostName 127.0.0.1\n Port {gate.port}\n IdentityFile {gate.identity_file}\n"
            )
            (tmp_path / ".ssh" / "config").write_text(
                f"Include *.conf\nHost Rack-1\n HostName 127.0.0.1\n Port {sshd.port}\n ProxyJump gate\n"
            )
            known = tmp_path / ".ssh" / "known_hosts"
            known.write_text(gate.known_hosts.read_text() + sshd.known_hosts.read_text())
            subprocess.run([program("ssh-keygen"), "-q", "-H", "-f", known], check=True, timeout=60)
            known.write_text("@cert-authority *.example ssh-ed25519 AAAA\nnonsense\n" + known.read_text())
            with connect(SshHost("rack", "Rack-1", bench[0])) as server:
                assert server.run(bench[1], "echo hello", timeout_s=60).stdout == b"hello\n"
                gate.kill()
                assert error_of(server.devices).kind == "host"
    finally:
        agent.kill()
        agent.wait()


def test_a_proxy_command_and_a_host_key_alias_are_honoured(bench, sshd, tmp_path):
    with Sshd(tmp_path / "gate", [sshd.port]) as gate:
        options = f"-o BatchMode=yes -o UserKnownHostsFile={gate.known_hosts}"
        through = f"-F none {options} -i {gate.identity_file} -p {gate.port}"
        sshd.known_hosts.write_text(f"shelf {sshd.known_hosts.read_text().partition(' ')[2]}")
        sshd.ssh_config.write_text(
            f"HostKeyAlias shelf\nUserKnownHostsFile {sshd.known_hosts}\n"
            f"ProxyCommand {program('ssh')} {through} -W %h:%p 127.0.0.1\n"
        )
        with connect(replace(sshd.host("rack", bench[0]), known_hosts=None)) as server:
            assert bench[1] in [each.serial for each in server.devices()]
            gate.kill()
            assert error_of(server.devices).kind == "host"


def test_host_keys_are_strict(bench, sshd, tmp_path):
    host, right = sshd.host("rack", bench[0]), sshd.known_hosts.read_text()
    other = make_key(tmp_path / "other").with_suffix(".pub").read_text()
    for known, cure in [
        ("", "ssh-keyscan"),
        (f"{right}@revoked {right}", "ssh-keyscan"),
        (f"{right.split()[0]} {other}", "ssh-keygen -R"),
    ]:
        sshd.known_hosts.write_text(known)
        error = refusal(host)
        assert (error.code, error.needs_person) == ("host-key", True) and cure in error.message
        assert sshd.known_hosts.read_text() == known


def test_each_way_to_miss_the_server_has_its_own_cure(tmp_path):
    closed = free_port()
    with Sshd(tmp_path / "sshd", [closed]) as sshd:
        host = sshd.host("rack", closed)
        assert "start-server" in refusal(host).message
        assert "PermitOpen" in refusal(replace(host, adb_port=free_port())).message
        assert refusal(replace(host, identity_file=make_key(tmp_path / "other"))).code == "ssh-auth"
        assert refusal(replace(host, identity_file=tmp_path / "none")).code == "ssh-config"
        assert refusal(replace(host, ssh="me@127.0.0.1:port")).code == "ssh-config"
    assert "sshd is up" in refusal(host).message
