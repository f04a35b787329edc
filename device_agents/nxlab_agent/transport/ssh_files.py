"""Reads OpenSSH's config and known_hosts files as ssh does, where paramiko alone would not."""

import getpass
import glob
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

_MAX_DEPTH = 8  # of jump hosts, and of included files


@dataclass(frozen=True)
class Hop:
    hostname: str
    port: int
    user: str
    options: paramiko.SSHConfigDict

    def __str__(self) -> str:
        return f"{self.user}@{self.hostname}:{self.port}"


def read_config(path: Path, depth: int = 0) -> str:
    """The file with its Include lines expanded, which paramiko does not do."""
    lines = []
    for line in path.read_text(errors="replace").splitlines():
        words = line.replace("=", " ", 1).split()
        if len(words) < 2 or words[0].lower() != "include" or depth > _MAX_DEPTH:
            lines.append(line)
            continue
        for pattern in words[1:]:
            names = glob.glob(str(Path.home() / ".ssh" / Path(pattern.strip('"')).expanduser()))
            lines += [read_config(Path(name), depth + 1) for name in sorted(names)]
        # An included file's Host blocks end with it.
        blocks = [
            each for each in lines if each.lower().split()[:1] in (["host"], ["match"]) and "\n" not in each
        ]
        lines.append(blocks[-1] if blocks else "Host *")
    return "\n".join(lines) + "\n"


def route(target: str, config: str, depth: int = 0) -> list[Hop]:
    """The jump hosts in order, then the target."""
    address = urlsplit("ssh://" + target.removeprefix("ssh://"))
    if not address.hostname or depth > _MAX_DEPTH:
        raise ValueError(f"{target!r} is not user@host:port, or its ProxyJump loops")
    # urlsplit lowers the host, but aliases keep their case.
    start = address.netloc.lower().rindex(address.hostname.lower())
    # ssh_config takes the first value, and %p and %r expand to it.
    given = "".join(f"{k} {v}\n" for k, v in (("Port", address.port), ("User", address.username)) if v)
    options = paramiko.SSHConfig.from_text(given + config).lookup(
        address.netloc[start:][: len(address.hostname)]
    )
    hop = Hop(
        options["hostname"], int(options.get("port", 22)), options.get("user") or getpass.getuser(), options
    )
    if (jumps := options.get("proxyjump", "none")).lower() == "none":
        return [hop]
    first, *others = (each.strip() for each in jumps.split(","))
    return [*route(first, config, depth + 1), *(route(each, config, depth + 1)[-1] for each in others), hop]


def load_host_keys(keys: paramiko.HostKeys, files: list[Path]) -> None:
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
