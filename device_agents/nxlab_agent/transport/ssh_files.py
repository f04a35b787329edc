"""Asks OpenSSH what its settings and known hosts say, so that they mean to nxlab what they mean to `ssh`."""

import getpass
import os
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

_MAX_DEPTH = 8  # of jump hosts
_DEADLINE_S = 30
_ADDRESS = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?P<host>\[[^\]]+\]|[^:@\s/]+)(?::(?P<port>\d{1,5}))?/?")
_USER_FILES = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
_SYSTEM_FILES = "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"

Options = dict[str, list[str]]  # by lower-case keyword


@dataclass(frozen=True)
class Hop:
    hostname: str
    port: int
    user: str
    key_name: str  # in known_hosts
    known_hosts: tuple[Path, ...]
    identities: tuple[Path, ...]
    identities_only: bool
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.user}@{self.hostname}:{self.port}"


def route(target: str, config: Path | None, depth: int = 0) -> list[Hop]:
    """Lists the jump hosts in order, then the target. `config` is in place of the user's and the system's.

    Raises ValueError or OSError.
    """
    address = _ADDRESS.fullmatch(target)
    if not address or depth > _MAX_DEPTH:
        raise ValueError(f"{target!r} is not user@host:port, or its ProxyJump loops")
    alias = address["host"].strip("[]")
    given = {key: address[key] for key in ("user", "port") if address[key]}
    options = _ask_ssh(alias, given, config)
    hop = _hop(alias, options)
    if (jumps := options.get("proxyjump", ["none"])[0]).lower() == "none":
        return [hop]
    first, *others = (each.strip() for each in jumps.split(","))
    return [*route(first, config, depth + 1), *(route(each, config, depth + 1)[-1] for each in others), hop]


def _hop(alias: str, options: Options) -> Hop:
    def first(key: str, default: str = "") -> str:
        return options.get(key, [default])[0]

    hostname, port, user = first("hostname"), int(first("port", "22")), first("user") or getpass.getuser()
    key_alias = first("hostkeyalias")
    # `ssh -G` leaves these tokens as they are written.
    tokens = {"%": "%", "h": hostname, "p": str(port), "r": user, "n": alias, "k": key_alias or alias}
    tokens |= {
        "d": str(Path.home()),
        "u": getpass.getuser(),
        "i": str(os.getuid()),
        "l": socket.gethostname(),
    }
    tokens["L"] = tokens["l"].partition(".")[0]

    def expanded(text: str) -> str:
        return re.sub(r"%(.)", lambda found: tokens.get(found[1], found[0]), text)

    def paths(names: list[str]) -> tuple[Path, ...]:
        return tuple(Path(os.path.expanduser(os.path.expandvars(expanded(name)))) for name in names)

    files = f"{first('userknownhostsfile', _USER_FILES)} {first('globalknownhostsfile', _SYSTEM_FILES)}"
    command = first("proxycommand", "none")
    return Hop(
        hostname,
        port,
        user,
        key_name=key_alias or (hostname if port == 22 else f"[{hostname}]:{port}"),
        known_hosts=paths([name for name in re.split(r" (?=[/~]|none\b)", files) if name != "none"]),
        identities=paths(
            options.get("identityfile", [f"~/.ssh/id_{k}" for k in ("rsa", "ecdsa", "ed25519")])
        ),
        identities_only=first("identitiesonly").lower() == "yes",
        proxy_command=None if command.lower() == "none" else expanded(command),
    )


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            timeout=_DEADLINE_S,
        )
    except FileNotFoundError:
        raise ValueError(f"`{command[0]}` is missing: install OpenSSH's client") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"{command[0]} did not answer in {_DEADLINE_S} s") from None


def _ask_ssh(alias: str, given: dict[str, str], config: Path | None) -> Options:
    # ssh takes the home folder from the password file. nxlab goes by $HOME, which a service may have moved.
    own, usual = Path.home() / ".ssh", Path(os.path.expanduser(f"~{getpass.getuser()}/.ssh"))
    if config is None and own != usual:
        config = own / "config" if (own / "config").is_file() else Path(os.devnull)
    flags = {"-F": config, "-l": given.get("user"), "-p": given.get("port")}
    done = _run(
        "ssh",
        "-G",
        "-T",
        *(word for pair in flags.items() if pair[1] for word in map(str, pair)),
        "--",
        alias,
    )
    if done.returncode:
        raise ValueError("ssh says: " + " ".join(done.stderr.split())[:400])
    options: Options = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    if options.get("userknownhostsfile") == [_USER_FILES.replace("~/.ssh", str(usual))]:
        del options["userknownhostsfile"]
    return options


def host_keys(name: str, files: list[Path]) -> list[paramiko.PKey]:
    """Lists the keys that are trusted for a name, and not revoked."""
    trusted, revoked = [], []
    for file in filter(Path.is_file, files):
        text = _run("ssh-keygen", "-F", name, "-f", file).stdout
        for line in map(str.strip, text.splitlines()):
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                entry = (
                    None
                    if line.startswith("#")
                    else HostKeyEntry.from_line(line.removeprefix("@revoked").strip())
                )
                if not (entry and entry.key):
                    continue
                if line.startswith("@revoked"):
                    revoked.append(entry.key)
                elif not line.startswith("@"):
                    trusted.append(entry.key)
    return [key for key in trusted if key not in revoked]
