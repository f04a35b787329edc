"""The package installs and runs wherever the client is wanted."""

import ast
import importlib.metadata
import select
import socket
import socketserver
import sys
import threading
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nxlab.client import Client
from nxlab.errors import InputError

ROOT = Path(__file__).parents[2]
REQUIRED = {
    canonicalize_name(wanted.name): wanted
    for wanted in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
}


def test_all_that_is_imported_is_declared():
    imported = set()
    for path in [*(ROOT / "orchestrator").rglob("*.py"), *(ROOT / "device_agents").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    # Python 3.11 does not list a module that is only a shared library.
    owners = {"OpenEXR": ["openexr"], **importlib.metadata.packages_distributions()}
    # The host device installs rattler when it needs it.
    outside = imported - sys.stdlib_module_names - {"nxlab", "nxlab_agent", "rattler"}
    assert len(outside) > 20
    assert [
        name for name in outside if REQUIRED.keys().isdisjoint(map(canonicalize_name, owners[name]))
    ] == []


@pytest.mark.parametrize(
    ("python", "system", "machine", "version", "has_wheel"),
    [
        ("3.14", "linux", "aarch64", "#1 SMP", True),
        ("3.15", "linux", "x86_64", "#1 SMP", False),
        ("3.12", "win32", "AMD64", "10.0.26100", True),
        ("3.12", "win32", "ARM64", "10.0.26100", False),
        ("3.12", "darwin", "arm64", "Darwin Kernel Version 24.6.0: ...", True),
        ("3.12", "darwin", "arm64", "Darwin Kernel Version 23.6.0: ...", False),
        ("3.12", "darwin", "x86_64", "Darwin Kernel Version 24.6.0: ...", False),
    ],
)
def test_the_vgf_library_is_asked_for_only_where_it_has_a_wheel(python, system, machine, version, has_wheel):
    keys = ("python_version", "sys_platform", "platform_machine", "platform_version")
    environment = dict(zip(keys, (python, system, machine, version), strict=True))
    assert REQUIRED["ai-ml-sdk-vgf-library"].marker.evaluate(environment) == has_wheel


def test_the_client_goes_through_a_socks_proxy(served, monkeypatch):
    port = int(served.url.rpartition(":")[2])

    class Socks(socketserver.BaseRequestHandler):
        """Leads to the lab, whatever it is asked for."""

        def handle(self):
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                self.request.recv(512)
                self.request.sendall(reply)
            with socket.create_connection(("127.0.0.1", port)) as lab:
                other = {lab: self.request, self.request: lab}
                while (ready := select.select(other, [], [], 30)[0]) and (data := ready[0].recv(65536)):
                    other[ready[0]].sendall(data)

    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        client = Client("http://lab.invalid", served.tokens["viewer"], plain_http=True)
        assert client.jobs(1)["jobs"] == []
        client.close()
        proxy.shutdown()
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:1")
    with pytest.raises(InputError, match="socks5://"):
        Client("http://lab.invalid", served.tokens["viewer"], plain_http=True)
