"""ssh's config and known_hosts mean to nxlab what they mean to OpenSSH. Hosts with other names are never dialled."""

import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from agent.rig import error_of
from nxlab_agent.transport.ssh import SshHost, ssh_server
from nxlab_agent.transport.ssh_files import host_keys, route
from support.needs import program
from support.ports import free_port
from support.sshd import Sshd, make_key


@pytest.fixture(autouse=True)
def config(monkeypatch, tmp_path):
    program("ssh")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/other.conf").write_text("HostName other.invalid\nPort 2200\n")
    (tmp_path / ".ssh/rack.conf").write_text("Host rack\n Port 2201\n")
    return tmp_path / ".ssh/config"


CONFIGS = [
    ("Host rack # the big one\n HostName rack.invalid # moved\n User lab", "lab@rack.invalid:22"),
    ("Include rack.conf\nUser lab\nHost rack\n HostName=%h.invalid", "lab@rack.invalid:2201"),
    ("Host other\n Include other.conf\nHost rack\n HostName rack.invalid\n User lab", "lab@rack.invalid:22"),
    ("Host rack\n HostName rack.invalid\nMatch final host rack.invalid\n User late", "late@rack.invalid:22"),
]


@pytest.mark.parametrize(("text", "reached"), CONFIGS)
def test_an_alias_leads_where_ssh_would_go(config, text, reached):
    config.write_text(text + "\n")
    assert [str(hop) for hop in route("rack", None)] == [reached]


def test_without_openssh_a_host_says_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with closing(ssh_server(SshHost("rack", "lab@rack.invalid"))) as server:
        error = error_of(server.devices)
    assert (error.code, error.needs_person) == ("ssh-config", True) and "install OpenSSH" in error.message


def test_jumps_tokens_and_paths_with_spaces(config, tmp_path):
    config.write_text(
        'Host rack\n ProxyJump a@127.0.0.1:2222,b@[::1]:23\n IdentityFile "~/my keys/%r-%h"\n'
        f' UserKnownHostsFile "{tmp_path}/my hosts" /dev/null\n'
        "Host gate\n ProxyCommand stub %h %p 100%%\n"
    )
    first, second, last = route("me@rack:2022", None)
    assert list(map(str, (first, second, last))) == ["a@127.0.0.1:2222", "b@::1:23", "me@rack:2022"]
    assert last.identities == (tmp_path / "my keys/me-rack",)
    assert (last.known_hosts[0], first.known_hosts[0]) == (
        tmp_path / "my hosts",
        tmp_path / ".ssh/known_hosts",
    )
    assert route("gate", None)[0].proxy_command == "stub gate 22 100%"


def test_a_mistake_is_told_in_sshs_words(config):
    config.write_text("Hots rack\n")
    with pytest.raises(ValueError, match="line 1: Bad configuration option"):
        route("rack", None)
    with pytest.raises(ValueError, match="ssh says"):
        route("rack", config.with_name("absent"))


def test_known_hosts_patterns_are_opensshs(tmp_path):
    one, two = (make_key(tmp_path / name).with_suffix(".pub").read_text() for name in "ab")
    file = tmp_path / "known"
    file.write_text(f"rack?.invalid,!rack9.invalid {one}rack1.invalid,old.invalid {two}@revoked old.* {two}")
    names = ("rack1", "rack2", "rack9", "old")
    assert [len(host_keys(f"{name}.invalid", [file])) for name in names] == [2, 1, 0, 0]


def test_a_host_is_reached_by_a_wildcard_among_keys_of_one_type(tmp_path):
    closed = free_port()
    with Sshd(tmp_path / "sshd", [closed]) as sshd:
        right = sshd.known_hosts.read_text().partition(" ")[2]
        old = make_key(tmp_path / "old").with_suffix(".pub").read_text()
        sshd.known_hosts.write_text(f"[127.0.0.*]:* {right}[127.0.0.1]:{sshd.port} {old}")
        locked = ["-q", "-t", "ed25519", "-N", "a passphrase", "-f", tmp_path / "locked"]
        subprocess.run([program("ssh-keygen"), *locked], check=True, timeout=60)
        sshd.ssh_config.write_text(
            f"Match final all\n IdentityFile {tmp_path}/locked\n IdentityFile {sshd.identity_file} # ours\n"
        )
        with closing(ssh_server(replace(sshd.host("rack", closed), identity_file=None))) as server:
            assert "start-server" in error_of(server.devices).message  # so SSH itself got through
