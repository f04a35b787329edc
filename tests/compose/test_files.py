"""What docker-compose.yml promises, as Compose itself reads it."""

import json
import os
import platform
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.http import serving
from support.needs import program
from support.ports import free_port

ROOT = Path(__file__).parents[2]
SECRETS = {"NXLAB_DATABASE_PASSWORD": "one", "NXLAB_GRAFANA_PASSWORD": "two", "DOCKER_GID": "999"}


@pytest.fixture
def config(checkout):
    checkout.environment |= SECRETS
    return json.loads(checkout.compose("config", "--format", "json").stdout)


@pytest.mark.parametrize("name", SECRETS)
def test_there_is_no_default_secret(checkout, name):
    checkout.environment |= SECRETS | {name: ""}
    refusal = checkout.compose("config", code=1).stderr
    assert name in refusal
    assert "compose/up" in refusal


def test_services_are_pinned_checked_and_confined(config):
    for name, service in config["services"].items():
        assert service.get("pull_policy") == "never" or re.search(r":v?\d+\.\d+", service["image"]), name
        assert ("healthcheck" in service) == (name != "demo-suite")
        assert service["cap_drop"] == ["ALL"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        sockets = [one for one in service.get("volumes", []) if one["target"].endswith("docker.sock")]
        assert bool(sockets) == (name == "coordinator")
    for name in ("postgres", "demo-1", "demo-2"):
        assert "ports" not in config["services"][name]
        assert all(
            config["networks"][network]["internal"] for network in config["services"][name]["networks"]
        )


def test_grafana_is_given_its_files_where_they_say(config):
    grafana = config["services"]["grafana"]
    mounts = {one["target"]: Path(one["source"]) for one in grafana["volumes"]}
    sources, providers = (
        yaml.safe_load(next(mounts[f"/etc/grafana/provisioning/{kind}"].glob("*.yml")).read_text())
        for kind in ("datasources", "dashboards")
    )
    assert sources["apiVersion"] == providers["apiVersion"] == 1
    assert (
        sources["datasources"][0]["url"]
        == f"http://prometheus:{config['services']['prometheus']['ports'][0]['target']}"
    )
    assert len(list(mounts[providers["providers"][0]["options"]["path"]].glob("*.json"))) == 4
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (mounts[str(home.parent)] / home.name).is_file()


def test_grafana_is_pinned_and_healthy_behind_a_proxy(config):
    grafana = config["services"]["grafana"]
    assert grafana["environment"]["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"
    assert "prometheus" in grafana["environment"]["NO_PROXY"].split(",")
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "127.0.0.1"}
    with serving(lambda request: (200, b"{}")) as address:
        check = [word.replace("127.0.0.1:3000", address) for word in grafana["healthcheck"]["test"][1:]]
        subprocess.run([program("busybox"), *check], env=proxy, check=True, timeout=60)


_DOCKER = """#!/bin/sh
case "$*" in
"context inspect"*) echo unix:///run/user/1000/docker.sock ;;
"info --format"*) echo "$ENGINE_MACHINE" ;;
"compose run"*) echo 4242 ;;
esac
"""


@pytest.mark.parametrize(
    ("machine", "socket"),
    [(platform.node(), "/run/user/1000/docker.sock"), ("a-vm", "/var/run/docker.sock")],
    ids=["here", "vm"],
)
def test_up_mounts_the_socket_of_the_current_context(checkout, machine, socket):
    (stub := checkout.folder / "docker").write_text(_DOCKER)
    stub.chmod(0o755)
    checkout.environment |= {"PATH": f"{checkout.folder}:{os.environ['PATH']}", "ENGINE_MACHINE": machine}
    checkout.environment.pop("DOCKER_SOCKET", None)
    checkout.run("compose/up")
    assert {f"DOCKER_SOCKET={socket}", "DOCKER_GID=4242"} < set(
        (checkout.folder / ".env").read_text().split()
    )


def test_the_images_lock_meets_the_projects_requirements():
    pins = dict(
        re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "compose/requirements.txt").read_text(), re.MULTILINE)
    )
    for text in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        wanted = Requirement(text)
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and pin in wanted.specifier, f"{text} is not met: run compose/lock"


def test_an_unknown_option_changes_nothing(checkout):
    assert "usage" in checkout.run("compose/up", "--dmeo", code=2).stderr
    assert not (checkout.folder / ".env").exists()
