"""Reaches a remote host's adb server through SSH channels. Nothing listens on our side."""

import logging
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from nxlab_agent.errors import Fault, LabError
from nxlab_agent.transport.adb import SERVER_TIMEOUT_S, AdbServer
from nxlab_agent.transport.adb_wire import Socket
from nxlab_agent.transport.ssh_files import Hop, host_keys, route

_KEEPALIVE_S = 30  # keeps NAT entries open; it does not detect a dead host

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


class _UnknownKeyError(Exception):
    """`args[0]` is the unknown host key."""


class _Trust(paramiko.MissingHostKeyPolicy):
    """paramiko's own store holds one key of each type for a host, and a host may have several. So it stays empty."""

    def __init__(self, keys: list[paramiko.PKey]) -> None:
        self.keys = keys

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key not in self.keys:
            raise _UnknownKeyError(key)

    def transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """Makes a transport that asks first for the types of key that are known."""
        transport = paramiko.Transport(*arguments, **options)
        known, security = {key.get_name() for key in self.keys}, transport.get_security_options()
        security.key_types = sorted(
            security.key_types, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in known
        )
        return transport


class _Carrier:
    """An SSH transport runs over this, which is a TCP socket, a jump host's channel or a proxy command."""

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
            # paramiko keeps one refusal for all threads; the others get this message, with no type or code.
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

    def _hops(self) -> list[Hop]:
        config = Path(self._host.ssh_config).expanduser() if self._host.ssh_config else None
        try:
            return route(self._host.ssh, config)
        except (OSError, ValueError) as error:
            cure = f"Correct lab.toml or {config or '~/.ssh/config'}."
            message = f"the SSH settings for {self._host.ssh} cannot be used ({error}). {cure}"
            raise self._error("ssh-config", message, person=True) from error

    def _log_in(self, hop: Hop, through: paramiko.Transport | None) -> paramiko.Transport:
        client = paramiko.SSHClient()
        self._clients.append(client)
        known = [Path(self._host.known_hosts).expanduser()] if self._host.known_hosts else [*hop.known_hosts]
        identities, timeout_s = self._identities(hop), self._timeout_s
        readable = [str(path) for path in identities if _is_readable_key(path)]
        try:
            trust = _Trust(host_keys(hop.key_name, known))
            client.set_missing_host_key_policy(trust)
            client.connect(
                hop.hostname,
                hop.port,
                hop.user,
                sock=cast(socket.socket, _Carrier(self._dial(hop, through), timeout_s)),
                key_filename=readable,
                look_for_keys=False,
                # A key that has a passphrase can only come from the agent.
                allow_agent=not (hop.identities_only and readable and len(readable) == len(identities)),
                timeout=timeout_s,
                banner_timeout=timeout_s,
                auth_timeout=timeout_s,
                transport_factory=trust.transport,
            )
        except _UnknownKeyError as error:
            message = _untrusted(hop, error.args[0], trust.keys, known[0] if known else Path("known_hosts"))
            raise self._error("host-key", message, person=True) from error
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            transport = client.get_transport()
            greeted = transport and transport.is_active() and transport.initial_kex_done
            # paramiko raises the same exception for a refused key and a timeout; only the text differs.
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

    def _dial(self, hop: Hop, through: paramiko.Transport | None) -> object:
        address = (hop.hostname, hop.port)
        if through:
            return through.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=self._timeout_s)
        if command := hop.proxy_command:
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

    def _identities(self, hop: Hop) -> list[Path]:
        paths = list(hop.identities)
        if self._host.identity_file:
            paths.insert(0, Path(self._host.identity_file).expanduser())
            if not paths[0].is_file():
                raise self._error("ssh-config", f"its identity_file {paths[0]} does not exist.", person=True)
        return [path for path in paths if path.is_file()]

    def _no_server(self) -> LabError:
        port = self._host.adb_port
        return self._error(
            "host-down", f"no adb server listens there. Run `adb -P {port} start-server` on it."
        )

    def _error(self, code: str, message: str, *, person: bool = False) -> LabError:
        return LabError(Fault.HOST, code, f"Host {self._host.name}: {message}", needs_person=person)


def _is_readable_key(path: Path) -> bool:
    """A key cannot be read if it has a passphrase, or is of a type that paramiko lacks."""
    try:
        paramiko.PKey.from_path(path)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType):
        return False
    return True


def _untrusted(hop: Hop, key: paramiko.PKey, trusted: list[paramiko.PKey], file: Path) -> str:
    if trusted:
        return (
            f"the host key of {hop} has changed to {key.fingerprint}. If you expected that, "
            f"remove the old one with `ssh-keygen -R '{hop.key_name}' -f {file}` and add the new one."
        )
    return (
        f"the host key of {hop} ({key.fingerprint}) is not in {file}. Check that "
        f"fingerprint, then add it: `ssh-keyscan -p {hop.port} {hop.hostname} >> {file}`."
    )
