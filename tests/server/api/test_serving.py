"""`nxlab serve` as an operator runs it: deadlines, logs, readiness and the systemd unit."""

import configparser
import hashlib
import re
import shlex
import socket
import time

import httpx
import pytest

from nxlab.admin.doctor import require_ready
from nxlab.cli.lab import serve
from nxlab.home import bundled
from nxlab.limits import MIB
from support.lab import LabFolder
from support.played import write_workload
from support.postgres import Postgres
from support.seeded import SeededLab
from support.team import refused
from support.virtual import wait_until

LIMIT_S = 2


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with LabFolder(tmp_path_factory.mktemp("lab"), f"[server]\nidle_connection_s = {LIMIT_S}\n") as lab:
        lab.serve()
        lab.token = lab.client.create_token("ann", "admin")["token"]
        yield lab


def send(lab, head):
    link = socket.create_connection(("127.0.0.1", int(lab.url.rpartition(":")[2])), timeout=60)
    link.sendall(head.encode())
    return link


def upload_head(lab, content, token=None):
    path, token = f"/api/v1/blobs/{hashlib.sha256(content).hexdigest()}", token or lab.token
    headers = f"Host: lab\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(content)}"
    return f"PUT {path} HTTP/1.1\r\n{headers}\r\n\r\n"


def test_silent_dripping_and_stalled_connections_are_closed(lab):
    silent, stalled = send(lab, ""), send(lab, upload_head(lab, bytes(MIB)) + "begun")
    for head in ("GET / HTTP/1.1\r\nX: ", upload_head(lab, bytes(MIB), "nx_made-up")):
        with send(lab, head) as dripping, pytest.raises(ConnectionError):
            for _ in range(300):
                dripping.sendall(b"x")
                time.sleep(0.2)
    for link in (silent, stalled):
        with link:
            assert link.recv(1) == b""
    wait_until(lambda: not any((lab.home / "artifacts/scratch").iterdir()))
    assert "Traceback" not in lab.log()


def test_a_slow_upload_and_a_slow_answer_are_not_cut(lab, tmp_path):
    content = b"slowly" * 2
    with send(lab, upload_head(lab, content)) as link:
        for byte in content:
            time.sleep(LIMIT_S / 6)
            link.sendall(bytes([byte]))
        assert link.recv(12) == b"HTTP/1.1 200"
    lab.client.devices(refresh=True)
    with SeededLab(lab.home, settings=(lab.home / "lab.toml").read_text()) as seeded:
        seeded.devices(["phone"], host="virtual", drained="so that the job waits")
    job = lab.client.submit(write_workload(tmp_path, 10))["id"]
    assert (
        get(lab, f"/api/v1/jobs/{job}/events?after=999999&wait_s={2 * LIMIT_S}", lab.token).status_code == 200
    )


def get(lab, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.get(lab.url + path, headers=headers, trust_env=False, timeout=60)


def test_the_access_log_names_callers_and_holds_no_token(lab):
    get(lab, f"/api/v1/runners?token={lab.token}", lab.token)
    get(lab, "/api/v1/jobs/%1B%0Aforged")
    log = lab.home / "access.log"
    wait_until(lambda: "forged" in log.read_text())
    assert re.search(r"^\S+Z 127\.0\.0\.1 ann GET /api/v1/runners 200 \d+$", log.read_text(), re.MULTILINE)
    assert " - GET /api/v1/jobs/%1B%0Aforged 401 " in log.read_text() and lab.token not in log.read_text()


def test_an_escape_in_a_name_reaches_neither_the_terminal_nor_the_log(lab, tmp_path):
    name, suite = "a\x1b]0;title\x07\x1b[2J\nb", tmp_path / "escape.toml"
    workload = write_workload(tmp_path / "w", 10)
    escaped = name.encode("unicode_escape").decode().replace("\\x", "\\u00")
    suite.write_text(f'devices = "model=none"\n[[workloads]]\nname = "{escaped}"\npath = "{workload}"\n')
    lab.client.add_suite(suite)
    said = [lab.run("suite", "run", "escape", code=3), lab.run("audit"), lab.run("jobs", name, code=2)]
    wait_until(lambda: "night-partial" in lab.log())
    for text in (lab.log(), *(done.stdout + done.stderr for done in said)):
        assert not re.search("[\x1b\x07]", text), text
    assert "\\x1b[2J\n  b" in lab.log()


def test_readiness_tests_the_disk(lab):
    assert get(lab, "/api/v1/health?ready=true").status_code == 200
    artifacts = lab.home / "artifacts"
    artifacts.rename(away := lab.home / "unmounted")
    try:
        answer = get(lab, "/api/v1/health?ready=true")
        assert get(lab, "/api/v1/health").status_code == 200
    finally:
        away.rename(artifacts)
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "not-ready")
    assert str(lab.home) not in answer.text


def test_readiness_tests_the_database_and_the_free_space(tmp_path):
    with Postgres() as postgres:
        seeded = SeededLab(tmp_path, postgres.new_database(), "[storage]\nmin_free_mb = 1_000_000_000\n")
        with refused("not-ready", "disk is full"):
            require_ready(seeded.lab.database, seeded.lab.artifacts)
    with seeded, refused("not-ready", "database"):
        require_ready(seeded.lab.database, seeded.lab.artifacts)


def test_the_unit_starts_a_command_that_exists():
    unit = configparser.ConfigParser()
    unit.read_string((bundled("examples") / "nxlab.service").read_text())
    program, command, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert (program.rpartition("/")[2], command) == ("nxlab", serve.name)
    assert serve.make_context(command, arguments).params == {
        "host": "127.0.0.1",
        "port": 8470,
        "plain_http": False,
    }
    assert unit["Service"]["Environment"] == f"NXLAB_HOME=/var/lib/{unit['Service']['StateDirectory']}"
