"""Debian's sshd on loopback, with keys of its own. It forwards to the ports named, and gives no shell."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from nxlab_agent.transport.ssh import SshHost
from support.needs import program
from support.ports import free_port


def make_key(path):
    subprocess.run(
        [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True, timeout=60
    )
    return Path(path)


class Sshd:
    """`with Sshd(folder, [adb_port]) as sshd: ssh_server(sshd.host("rack", adb_port))`."""

    def __init__(self, folder, forward_ports):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.address = f"{getpass.getuser()}@127.0.0.1:{self.port}"
        self.identity_file = make_key(self.folder / "client")
        self.known_hosts = self.folder / "known_hosts"
        host_key = make_key(self.folder / "host")
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {Path(f'{host_key}.pub').read_text()}")
        self.ssh_config = self.folder / "ssh_config"
        self.ssh_config.write_text("")
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\n"
            f"HostKey {host_key}\n"
            f"AuthorizedKeysFile {self.identity_file}.pub\n"
            f"PermitOpen {' '.join(f'127.0.0.1:{port}' for port in forward_ports) or 'none'}\n"
            "AllowTcpForwarding local\nForceCommand /bin/false\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nUsePAM no\nStrictModes no\nPidFile none\n"
        )
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def host(self, name, adb_port):
        return SshHost(name, self.address, adb_port, self.identity_file, self.known_hosts, self.ssh_config)

    def start(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # systemd would make it
        log = self.folder / "log"
        self._process = subprocess.Popen(
            [program("sshd"), "-D", "-E", log, "-f", self.folder / "sshd_config"]
        )
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 30) as link:
                if link.recv(4) == b"SSH-":
                    return
            time.sleep(0.05)
        raise RuntimeError(f"sshd did not start: {log.read_text()}")

    def kill(self):
        """As a power cut would: open sessions die too."""
        if self._process:
            self.freeze()
            self._signal(signal.SIGKILL)
            self._process.wait(60)
            self._process = None

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        """Each session is a process group of its own, so follow the tree down from our sshd."""
        children = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                parent = int(stat.read_text().rpartition(")")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
        pids = [self._process.pid]
        for pid in pids:
            pids += children.get(pid, [])
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
