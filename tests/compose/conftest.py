"""The compose stack, started from a copy of the checkout as a user starts it."""

import json
import os
import secrets
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import pytest

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from support.images import built
from support.needs import missing
from support.ports import free_port
from support.sshd import make_key
from support.virtual import Script

ROOT = Path(__file__).parents[2]
FOLDERS = ["compose", "dashboards", "device_agents", "examples", "images", "orchestrator"]
FILES = [".dockerignore", "README.md", "docker-compose.yml", "pyproject.toml"]
LAB_TOML = '[hosts.rack]\nssh = "lab@usb-host"\nwireless = ["phone:5555"]\n'


class Checkout:
    def __init__(self, folder):
        if (
            not shutil.which("docker")
            or subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
        ):
            missing("Docker Compose 2 or later")
        self.folder = folder
        for name in FOLDERS:
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in FILES:
            shutil.copy(ROOT / name, folder)
        self.project = f"nxlab-test-{secrets.token_hex(4)}"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NXLAB_", "COMPOSE_"))}
        self.environment = inherited | {"COMPOSE_PROJECT_NAME": self.project}

    def run(self, *command, code=0, input=""):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            input=input,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert code in (None, done.returncode), f"{command}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
        return done

    def compose(self, *words, **more):
        return self.run("docker", "compose", "--profile", "demo", *words, **more)

    def inside(self, service, *command, **more):
        return self.compose("exec", "-T", service, *command, **more).stdout


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def override(folder, stand_ins):
    """Swaps what only a registry has, and adds a USB host with a device that only it can reach."""
    make_key(folder / "host")
    (folder / "compose/config/known_hosts").write_text(f"usb-host {(folder / 'host.pub').read_text()}")
    (folder / "compose/config/lab.toml").write_text(LAB_TOML)
    settings = BuildSettings().resolved()
    arguments = {**settings.build_arguments(), "PARENT": built("base").tag}
    scripted = {
        "environment": {"NXLAB_DEVICE_SCRIPT": json.dumps(asdict(Script()))}
    }  # quicker than emulation
    services = {
        "demo-1": scripted,
        "demo-2": scripted,
        "coordinator": {"build": {"network": settings.network, "args": arguments}},
        "postgres": {"entrypoint": ["/usr/local/share/stand-ins/postgres"]},
        "prometheus": {"entrypoint": ["prometheus"]},
        "grafana": {"profiles": ["never"]},
        "usb-host": {
            "image": stand_ins,
            "init": True,
            "entrypoint": ["/usr/local/share/stand-ins/usb-host"],
            "volumes": ["./host:/keys/host:ro"],
            "networks": ["default", "cable"],
        },
        "phone": {
            "image": built("virtual-device").tag,
            "cap_drop": ["ALL"],
            "cap_add": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"],
            "environment": {"NXLAB_DEVICE_SERIAL": "behind-ssh"},
            "networks": ["cable"],
        },
    }
    (folder / "docker-compose.override.yml").write_text(
        json.dumps({"services": services, "networks": {"cable": {"internal": True}}})
    )


@pytest.fixture
def stack(checkout):
    stack = checkout
    extra = {"test-stand-ins": Path(__file__).parent / "stand_ins"}
    stand_ins = Images(BuildSettings(), stack.folder / "logs", extra).ensure("test-stand-ins", print).tag
    built("analysis")  # the coordinator finds it on the engine
    override(stack.folder, stand_ins)
    stack.environment |= {
        "NXLAB_POSTGRES_IMAGE": stand_ins,
        "NXLAB_PROMETHEUS_IMAGE": stand_ins,
        "NXLAB_COORDINATOR_IMAGE": "nxlab/test-coordinator:latest",
        "NXLAB_PORT": str(free_port()),
        "NXLAB_PROMETHEUS_PORT": str(free_port()),
        "DOCKER_BUILDKIT": "0",  # the builder that every engine has
    }
    try:
        stack.greeting = stack.run("compose/up", "--demo").stdout
        yield stack
    finally:
        print(stack.compose("logs", "--tail", "40", code=None).stdout)
        stack.compose("down", "--volumes", "--remove-orphans", "--timeout", "2", code=None)
