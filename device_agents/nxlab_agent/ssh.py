"""Reaches a remote host's adb server through SSH channels. Nothing listens on our side."""

import getpass
import glob
import logging
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from nxlab_agent.adb import SERVER_TIMEOUT_S, AdbServer
from nxlab_agent.adb_wire import Socket
from nxlab_agent.errors import Fault, LabError

_KEEPALIVE_S = 30  # keeps NAT entries; it proves nothing about the far end
_MAX_DEPTH = 8  # of jump hosts, and of included files

# Every failure becomes a LabError; paramiko would also print its traceback.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class SshHost:
    name: str
    ssh: str  # "user@host:port", each part but the host optional, or an alias from the ssh config
    adb_port: int = 5037
    identity_file: Path | str | None = None
    known_hosts: Path | str | None = None
    ssh_config: Path | str | None = None  # in place of ~/.ssh/config


def ssh_server(host: SshHost, *, timeout_s: float = SERVER_TIMEOUT_S) -> AdbServer:
    """Connects on first use, and again whenever the link has dropped."""
    return AdbServer(host.name, _Tunnel(host, timeout_s), timeout_s=timeout_s)


@dataclass(frozen=True)
class _Hop:
    hostname: str
    port: int
    user: str
    options: paramiko.SSHConfigDict

    def __str__(self) -> str:
        return f"{self.user}@{self.hostname}:{self.port}"


def _read_config(path: Path, depth: int = 0) -> str:
    """The file with its Include lines expanded, which paramiko does not do."""
    lines = []
    for line in path.read_text(errors="replace").splitlines():
        words = line.replace("=", " ", 1).split()
        if len(words) < 2 or words[0].lower() != "include" or depth > _MAX_DEPTH:
            lines.append(line)
            continue
        for pattern in words[1:]:
            names = glob.glob(str(Path.home() / ".ssh" / Path(pattern.strip('"')).expanduser()))
            lines += [_read_config(Path(name), depth + 1) for name in sorted(names)]
        # An included file's Host blocks end with it.
        blocks = [
            each for each in lines if each.lower().split()[:1] in (["host"], ["match"]) and "\n" not in each
        ]
        lines.append(blocks[-1] if blocks else "Host *")
    return "\n".join(lines) + "\n"


def _route(target: str, config: str, depth: int = 0) -> list[_Hop]:
    """The jump hosts in order, then the target."""
    address = urlsplit("ssh://" + target.removeprefix("ssh://"))
    if not address.hostname or depth > _MAX_DEPTH:
        raise ValueError(f"{target!r} is not user@host:port, or its ProxyJump loops")
    # urlsplit lowers the host, but aliases keep their case.
    start = address.netloc.lower().rindex(address.hostname.lower())
    # The first value wins, and is then also what %p and %r stand for.
    given = "".join(f"{k} {v}\n" for k, v in (("Port", address.port), ("User", address.username)) if v)
    options = paramiko.SSHConfig.from_text(given + config).lookup(
        address.netloc[start:][: len(address.hostname)]
    )
    hop = _Hop(
        options["hostname"], int(options.get("port", 22)), options.get("user") or getpass.getuser(), options
    )
    if (jumps := options.get("proxyjump", "none")).lower() == "none":
        return [hop]
    first, *others = (each.strip() for each in jumps.split(","))
    return [*_route(first, config, depth + 1), *(_route(each, config, depth + 1)[-1] for each in others), hop]


def _load_host_keys(keys: paramiko.HostKeys, files: list[Path]) -> None:
    """Skips the lines that paramiko's own loader fails on, and honours @revoked."""
    trusted, revoked = [], []
    for file in filter(Path.is_file, files):
        for line in map(str.strip, file.read_text(errors="replace").splitlines()):
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                if line.startswith("@revoked"):
                    revoked.append(HostKeyEntry.from_line(line.removeprefix("@revoked").strip()))
                elif not line.startswith(("#", "@")):
                    trusted.append(HostKeyEntry.from_line(line))
    refused = [entry.key for entry in revoked if entry]
    for entry in trusted:
        if entry and entry.key and entry.key not in refused:
            for name in entry.hostnames:
                keys.add(name, entry.key.get_name(), entry.key)


class _UnknownKeyError(Exception):
    """Its argument is the key."""


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise _UnknownKeyError(key)


class _Carrier:
    """What an SSH transport runs over: a TCP socket, a jump host's channel or a proxy command."""

    def __init__(self, inner: Any, stall_s: float) -> None:
        self._inner = inner
        self._stall_s = stall_s
        self._quick_ack = getattr(socket, "TCP_QUICKACK", None) if isinstance(inner, socket.socket) else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def recv(self, size: int) -> bytes:
        data: bytes = self._inner.recv(size)
        if self._quick_ack:  # or sshd's small writes wait 40 ms for our delayed ACK, on every call
            with suppress(OSError):
                self._inner.setsockopt(socket.IPPROTO_TCP, self._quick_ack, 1)
        return data

    def send(self, data: bytes) -> int:
        # paramiko retries a timed-out write for ever, holding a lock that every channel needs.
        deadline = time.monotonic() + self._stall_s
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                return int(self._inner.send(data))
        self._inner.close()
        raise ConnectionError("the SSH link stalled")


class _Tunnel:
    def __init__(self, host: SshHost, timeout_s: float) -> None:
        self._host = host
        self._timeout_s = timeout_s
        self._clients: list[paramiko.SSHClient] = []  # the jump hosts, then the host
        self._proxies: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()

    def open(self, timeout_s: float) -> Socket:
        transport, is_new = self._transport(timeout_s)
        port = self._host.adb_port
        try:
            return transport.open_channel(
                "direct-tcpip", ("127.0.0.1", port), ("127.0.0.1", 0), timeout=timeout_s
            )
        except paramiko.ChannelException as error:
            if error.code == paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                cure = f"Allow it in sshd_config: `AllowTcpForwarding local`, `PermitOpen 127.0.0.1:{port}`."
                raise self._error(
                    "ssh-forwarding", f"sshd refuses to forward. {cure}", person=True
                ) from error
            raise self._no_server() from error
        except (paramiko.SSHException, OSError, EOFError) as error:
            # paramiko keeps one refusal for all threads; the others get this bare message.
            if transport.is_active() and "Unable to open channel" in str(error):
                raise self._no_server() from error
            silent = transport.is_active()
            transport.close()
            if not silent and not is_new:
                return self.open(timeout_s)
            code, what = ("host-silent", "stopped answering") if silent else ("host-down", "closed")
            raise self._error(code, f"the SSH link {what}. Check that the host is up.") from error

    def close(self) -> None:
        clients, self._clients = self._clients, []
        for client in reversed(clients):
            with suppress(OSError, EOFError):
                client.close()
        proxies, self._proxies = self._proxies, []
        for proxy in proxies:
            proxy.kill()
            proxy.wait()

    def _transport(self, timeout_s: float) -> tuple[paramiko.Transport, bool]:
        if not self._lock.acquire(timeout=timeout_s):
            raise self._error("host-silent", "SSH is still connecting. Check that the host is up.")
        try:
            transport = self._clients[-1].get_transport() if self._clients else None
            if transport and transport.is_active():
                return transport, False
            self.close()
            transport = None
            try:
                for hop in self._hops():
                    transport = self._log_in(hop, transport)
            except LabError:
                self.close()
                raise
            assert transport
            return transport, True
        finally:
            self._lock.release()

    def _hops(self) -> list[_Hop]:
        path = Path(self._host.ssh_config or "~/.ssh/config").expanduser()
        try:
            text = _read_config(path) if self._host.ssh_config or path.is_file() else ""
            return _route(self._host.ssh, text)
        except (OSError, ValueError, paramiko.SSHException) as error:
            message = f"its SSH settings cannot be used ({error}). Correct lab.toml or {path}."
            raise self._error("ssh-config", message, person=True) from error

    def _log_in(self, hop: _Hop, through: paramiko.Transport | None) -> paramiko.Transport:
        client = paramiko.SSHClient()
        self._clients.append(client)
        client.set_missing_host_key_policy(_RefuseUnknown())
        known, identities, timeout_s = self._known_hosts(hop), self._identities(hop), self._timeout_s
        alias = hop.options.get("hostkeyalias")
        try:
            _load_host_keys(client.get_host_keys(), known)
            client.connect(
                alias or hop.hostname,
                22 if alias else hop.port,
                hop.user,
                sock=cast(socket.socket, _Carrier(self._dial(hop, through), timeout_s)),
                key_filename=identities,  # type: ignore[arg-type]  # it takes a list too
                look_for_keys=not identities,
                allow_agent=not (identities and hop.options.get("identitiesonly", "").lower() == "yes"),
                timeout=timeout_s,
                banner_timeout=timeout_s,
                auth_timeout=timeout_s,
            )
        except _UnknownKeyError as error:
            raise self._error(
                "host-key",
                f"the host key of {hop} ({error.args[0].fingerprint}) is not in {known[0]}. Check that "
                f"fingerprint, then add it: `ssh-keyscan -p {hop.port} {hop.hostname} >> {known[0]}`.",
                person=True,
            ) from error
        except paramiko.BadHostKeyException as error:
            name = alias or (hop.hostname if hop.port == 22 else f"[{hop.hostname}]:{hop.port}")
            raise self._error(
                "host-key",
                f"the host key of {hop} has changed to {error.key.fingerprint}. If you expected that, "
                f"remove the old one with `ssh-keygen -R '{name}' -f {known[0]}` and add the new one.",
                person=True,
            ) from error
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            transport = client.get_transport()
            greeted = transport and transport.is_active() and transport.initial_kex_done
            if greeted and "timeout" not in str(error).lower():
                raise self._error(
                    "ssh-auth",
                    f"{hop} accepted none of our keys. Add the public key to its authorized_keys, and set "
                    "identity_file; load a key that has a passphrase into ssh-agent.",
                    person=True,
                ) from error
            why = str(error).replace("No existing session", "it did not answer") or type(error).__name__
            raise self._error(
                "host-down", f"SSH to {hop} failed ({why}). Check that sshd is up there."
            ) from error
        transport = client.get_transport()
        assert transport
        transport.set_keepalive(_KEEPALIVE_S)
        return transport

    def _dial(self, hop: _Hop, through: paramiko.Transport | None) -> object:
        address = (hop.hostname, hop.port)
        if through:
            return through.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=self._timeout_s)
        if command := hop.options.get("proxycommand"):
            # paramiko's own ProxyCommand spins once the command has ended, and loses short reads.
            ours, theirs = socket.socketpair()
            with theirs:
                self._proxies.append(
                    subprocess.Popen(
                        f"exec {command}", shell=True, stdin=theirs.fileno(), stdout=theirs.fileno()
                    )
                )
            return ours
        link = socket.create_connection(address, timeout=self._timeout_s)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def _known_hosts(self, hop: _Hop) -> list[Path]:
        if self._host.known_hosts:
            return [Path(self._host.known_hosts).expanduser()]
        names = hop.options.get("userknownhostsfile", "~/.ssh/known_hosts").split()
        return [*(Path(name).expanduser() for name in names), Path("/etc/ssh/ssh_known_hosts")]

    def _identities(self, hop: _Hop) -> list[str]:
        paths = [Path(name).expanduser() for name in hop.options.get("identityfile", [])]
        if self._host.identity_file:
            paths.insert(0, Path(self._host.identity_file).expanduser())
            if not paths[0].is_file():
                raise self._error("ssh-config", f"its identity_file {paths[0]} does not exist.", person=True)
        return [str(path) for path in paths if path.is_file()]

    def _no_server(self) -> LabError:
        port = self._host.adb_port
        return self._error(
            "host-down", f"no adb server listens there. Run `adb -P {port} start-server` on it."
        )

    def _error(self, code: str, message: str, *, person: bool = False) -> LabError:
        return LabError(Fault.HOST, code, f"Host {self._host.name}: {message}", needs_person=person)
