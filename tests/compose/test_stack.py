"""The stack, started once by `compose/up --demo` and used as its manual says. One test, so one worker starts it."""

import json
import stat
import sys

import pytest

from nxlab.client import Client
from support.prometheus import Queries
from support.virtual import wait_until

pytestmark = pytest.mark.docker


def test_the_stack(stack):
    url = f"http://127.0.0.1:{stack.environment['NXLAB_PORT']}"
    assert url in stack.greeting
    token = stack.inside("coordinator", "nxlab", "token", "create", "alice", "--role", "admin").strip()
    stack.environment |= {"NXLAB_URL": url, "NXLAB_TOKEN": token}
    prometheus = Queries(f"http://127.0.0.1:{stack.environment['NXLAB_PROMETHEUS_PORT']}")
    with Client(url, token) as client:
        it_is_confined(stack)
        a_job_passes_behind_ssh(stack, client)
        prometheus_has_the_demo(prometheus)
        it_outlives_its_containers(stack, client)


def nxlab(stack, *words, code=0):
    return json.loads(stack.run(sys.executable, "-m", "nxlab.cli", *words, "--json", code=code).stdout)


def states(client):
    return {device["id"]: device["state"] for device in client.devices(refresh=True)["devices"]}


def it_is_confined(stack):
    assert stat.S_IMODE((stack.folder / ".env").stat().st_mode) == 0o600
    assert stack.inside("coordinator", "sh", "-c", "id -u; find /usr/src -name .env") == "10001\n"
    refusal = nxlab(stack, "submit", "examples/sharpen", "--virtual", "1", code=2)
    assert "compose/up --demo" in refusal["error"]["message"]


def a_job_passes_behind_ssh(stack, client):
    assert "behind-ssh" not in states(client)  # its host does not know the lab's key yet
    key = stack.inside("coordinator", "cat", "/var/lib/nxlab/.ssh/id_ed25519.pub")
    stack.inside("usb-host", "sh", "-c", "cd ~lab && mkdir .ssh && cat >.ssh/authorized_keys", input=key)
    wait_until(lambda: states(client).get("behind-ssh") == "idle", 300)
    briefly = ["--launches", "1", "--repeat", "2", "--warmup", "1", "--mlia"]
    (run,) = nxlab(stack, "submit", "examples/sharpen", "--device", "id=behind-ssh", *briefly)["runs"]
    assert (run["state"], run["device"]["host"], run["outputs"]["passed"]) == ("passed", "rack", True)
    assert run["cycles"]["mlia_total"] == run["cycles"]["total"] > 0  # MLIA ran, through the Docker socket


def prometheus_has_the_demo(prometheus):
    assert prometheus.get("status/flags")["storage.tsdb.retention.time"] in ("400d", "1y35d")
    assert prometheus.get("rules")["groups"][0]["rules"]
    query = 'nxlab_result_latency_seconds{suite="demo", virtual="true"}'
    wait_until(lambda: len({labels["device_model"] for labels, _ in prometheus.now(query)}) == 2, 300)


def it_outlives_its_containers(stack, client):
    jobs = {job["id"] for job in client.jobs()["jobs"]}
    client.revoke_token("prometheus")
    stack.compose("up", "--detach", "--wait", "--force-recreate", "--no-deps", "postgres")
    stack.compose("up", "--detach", "--wait", "--force-recreate", "--no-deps", "coordinator")
    assert jobs <= {job["id"] for job in client.jobs()["jobs"]}
    wait_until(lambda: states(client) == dict.fromkeys(("behind-ssh", "demo-1", "demo-2"), "idle"), 300)
    token = stack.inside("prometheus", "cat", "/run/scrape/token")
    with Client(client.location, token) as scraper:
        assert scraper.info()["role"] == "viewer"
