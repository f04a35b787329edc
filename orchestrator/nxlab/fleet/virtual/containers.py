"""Manages one pool's containers and network, and borrows the faults and stand-ins that their image defines."""

import contextlib
import functools
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.types import LogConfig

from nxlab.errors import Fault, InputError, LabError
from nxlab.home import bundled

_POOL, _NAME, _MODEL, _SERIAL = (f"nxlab.virtual.{key}" for key in ("pool", "name", "model", "serial"))
_ADBD_PORT = 5555
_CONTROL_DEADLINE_S = 120
# Docker publishes no port of an internal network. The nearest thing is one whose packets get no answer from
# outside, and whose containers cannot reach each other.
_NO_WAY_OUT = {
    "com.docker.network.bridge.enable_icc": "false",
    "com.docker.network.bridge.enable_ip_masquerade": "false",
    "com.docker.network.bridge.host_binding_ipv4": "127.0.0.1",
}
_NETFILTER_CURE = (
    "If it cannot restrict inter-container communication, as is usual with rootless Docker,"
    " run `sudo modprobe br_netfilter` on its machine and restart it."
)
# The system server owns the app's and the shell's files, and starts and ends their processes.
CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]
IMAGE = "virtual-device"


@dataclass(frozen=True)
class VirtualDevice:
    name: str
    serial: str  # adb's, 127.0.0.1:PORT
    hardware_id: str  # ro.serialno
    model: str
    container_id: str


class Containers:
    def __init__(self, client: docker.DockerClient, pool: str) -> None:
        self._api = client.api
        self._pool = pool
        self._network = f"nxlab-virtual-{pool}"

    def _listed(self) -> list[dict[str, Any]]:
        return list(self._api.containers(all=True, filters={"label": f"{_POOL}={self._pool}"}))

    def revive(self) -> list[VirtualDevice]:
        """Lists the devices, after starting those that have stopped, as they do when the engine restarts."""
        for container in self._listed():
            if container["State"] in ("created", "exited"):
                self._api.start(container["Id"])
        devices = [
            VirtualDevice(
                name=container["Labels"][_NAME],
                serial=f"127.0.0.1:{port['PublicPort']}",
                hardware_id=container["Labels"][_SERIAL],
                model=container["Labels"][_MODEL],
                container_id=container["Id"],
            )
            for container in self._listed()
            for port in container["Ports"] or ()
            if "PublicPort" in port
        ]
        return sorted(devices, key=lambda device: (len(device.name), device.name))

    def make_network(self) -> None:
        """Refuses an engine that does not isolate it: a virtual device's adbd asks nobody for a key."""
        if not self._api.networks(filters={"label": f"{_POOL}={self._pool}"}):
            try:
                self._api.create_network(self._network, "bridge", _NO_WAY_OUT, labels={_POOL: self._pool})
            except APIError as error:
                message = (
                    f"Docker cannot make the virtual devices' network: {error.explanation}. {_NETFILTER_CURE}"
                )
                raise LabError(Fault.LAB, "docker-failed", message) from error
        # Podman makes the network without the options that it does not know, and only warns.
        kept = self._api.inspect_network(self._network).get("Options") or {}
        if dropped := [name for name, value in _NO_WAY_OUT.items() if kept.get(name) != value]:
            with contextlib.suppress(APIError):  # it may be in use
                self.remove_network()
            raise LabError(
                Fault.LAB,
                "no-isolation",
                f"This container engine ignores {dropped[0]}, as Podman does, so virtual devices would not be"
                " isolated. Use Docker Engine for them, or use `--device host`.",
            )

    def create(self, image: str, name: str, hardware_id: str, model: str, script: str) -> None:
        limits = self._api.create_host_config(
            cap_add=CAPABILITIES,
            cap_drop=["ALL"],
            dns=["127.0.0.1"],
            log_config=LogConfig(type="json-file", config={"max-size": "1m"}),
            mem_limit="8g",
            network_mode=self._network,
            pids_limit=1024,
            port_bindings={_ADBD_PORT: ("127.0.0.1", None)},
            read_only=True,
            tmpfs={"/sys/class": "size=1m,mode=755"},
        )
        environment = {"NAME": name, "SERIAL": hardware_id, "MODEL": model, "SCRIPT": script}
        container = self._api.create_container(
            image,
            name=f"nxlab-{name}-{self._pool}",
            hostname="localhost",
            environment={f"NXLAB_DEVICE_{key}": value for key, value in environment.items()},
            labels={_POOL: self._pool, _NAME: name, _MODEL: model, _SERIAL: hardware_id},
            ports=[_ADBD_PORT],
            host_config=limits,
        )
        self._api.start(container["Id"])

    def control(self, device: VirtualDevice, *words: str) -> str:
        """Runs `devicectl`."""
        command = ["timeout", "--verbose", str(_CONTROL_DEADLINE_S), "devicectl", *words]
        run = self._api.exec_create(device.container_id, command)["Id"]
        output = bytes(self._api.exec_start(run)).decode(errors="replace")
        if self._api.exec_inspect(run)["ExitCode"]:
            raise LabError(
                Fault.LAB, "virtual-failed", f"{device.name} refused `{words[0]}`: {output.strip()}"
            )
        return output

    def last_words(self, device: VirtualDevice) -> str:
        return bytes(self._api.logs(device.container_id, tail=15)).decode(errors="replace").strip()

    def ids(self) -> list[str]:
        return [container["Id"] for container in self._listed()]

    def remove(self, container_id: str) -> None:
        with contextlib.suppress(NotFound):
            self._api.remove_container(container_id, v=True, force=True)

    def remove_network(self) -> None:
        for network in self._api.networks(filters={"label": f"{_POOL}={self._pool}"}):
            self._api.remove_network(network["Id"])


@functools.cache
def _module(name: str) -> dict[str, Any]:
    return runpy.run_path(str(bundled("images") / IMAGE / "virtual_device" / f"{name}.py"))


def fault_kinds() -> list[str]:
    return list(_module("faults")["KINDS"])


def check_fault(kind: str) -> None:
    try:
        _module("faults")["parse"](kind)
    except ValueError as error:
        raise InputError(str(error), "unknown-fault") from None


def write_apk(
    path: Path, *, signer: str = "debug", variant: str = "", slowdown: float = 1.0, debuggable: bool = True
) -> Path:
    """Writes a stand-in APK, by default the one that virtual devices come with. `variant` changes only its hash."""
    return _write(path, _module("stand_ins")["apk"](signer, variant, slowdown, debuggable))


def write_layer(path: Path, *, variant: str = "") -> Path:
    return _write(path, _module("stand_ins")["layer"](variant))


def _write(path: Path, content: bytes) -> Path:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
