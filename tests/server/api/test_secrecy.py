"""What the lab keeps from the network, from this machine's other users and from each role."""

import contextlib
import itertools
import os
import re
import stat
import threading
import zipfile

import httpx
import numpy as np
import pytest
from PIL import Image

from nxlab.client import Client
from support.http import serving
from support.lab import LabFolder
from support.routes import every_route
from support.scripted import QUICK, SHARPEN, Scripted
from support.team import refused
from support.workloads import DATA

SECRET, SOURCE, OTHER_APP = "planted-secret", "planted-source", "planted-by-another-app"
MODEL = f"""
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 4, 3)

    def forward(self, x):
        return self.conv(x)  # {SOURCE}

def build():
    return Net(), (torch.rand(1, 4, 8, 8),)
"""


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_serve_refuses_plain_http_off_loopback_before_it_listens(tmp_path, host):
    with LabFolder(tmp_path) as lab:
        said = lab.run("serve", "--host", host, "--port", 0, code=2).stderr
    assert "in the clear" in said and "--plain-http" in said and not (tmp_path / "lab.db").exists()


def test_a_token_crosses_the_network_in_the_clear_only_when_told_to(served, monkeypatch):
    """A proxy on loopback stands for the network, and gets all that would leave."""
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return 200, b'{"jobs": []}'

    with serving(answer) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        for host in ("lab.invalid", "localhost.invalid", "127.0.0.1.invalid", "127.0.0.1:1@lab.invalid"):
            with refused("plain-http", "NXLAB_PLAIN_HTTP=1"):
                Client(f"http://{host}", "nx_token")
        for url in (served.url, served.url.replace("127.0.0.1", "localhost")):
            with Client(url, served.tokens["viewer"]) as client:
                assert client.info()["role"] == "viewer"
        assert seen == []

        with Client("http://lab.invalid", "nx_one", plain_http=True) as client:
            client.jobs()
        monkeypatch.setenv("NXLAB_PLAIN_HTTP", "1")
        with Client("http://lab.invalid", "nx_two") as client:
            client.jobs()
    assert seen == ["Bearer nx_one", "Bearer nx_two"]


def open_to_others(folder):
    """The files with content that a user of the group, or any other, can reach from `folder` and read."""
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and mode & 0o011:
            yield from open_to_others(path)
        elif stat.S_ISREG(mode) and mode & 0o044 and path.stat().st_size:
            yield path


def test_a_home_that_exists_gets_private_contents_and_an_open_one_is_mended(tmp_path):
    home, shared = tmp_path / "home", tmp_path / "shared"
    mask = os.umask(0o022)
    try:
        shared.mkdir()
        with LabFolder(home, f'[storage]\nartifacts = "{shared}"\n') as lab:
            (mine := home / "notes.txt").write_text("mine")
            lab.client.subject(DATA / "tiny")
            assert [*open_to_others(home), *open_to_others(shared)] == [mine]

            lab.client.stop()
            for path in (*home.rglob("*"), *shared.rglob("*")):
                if "run" not in path.relative_to(tmp_path).parts:
                    path.chmod(0o755 if path.is_dir() else 0o644)
            assert home / "lab.db" in open_to_others(home) and any(shared.glob("blobs/*/*"))
            lab.client.jobs()
            assert {*open_to_others(home), *open_to_others(shared)} - {shared / "epoch"} == {mine}
    finally:
        os.umask(mask)


@pytest.fixture(scope="module")
def phone(served):
    return Scripted(served, 1)


@contextlib.contextmanager
def another_app_logging(phone):
    def log():
        while not done.wait(0.1):
            phone.shell(f"log -t Messenger {OTHER_APP}")

    done, thread = threading.Event(), threading.Thread(target=log)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def read_everything(lab, role):
    """Every route that reads, with every id that an admin knows of."""
    client = lab.client
    jobs = [client.job(job["id"]) for job in client.jobs(100)["jobs"]]
    suites = client.suites()["suites"]
    values = {
        "job": [job["id"] for job in jobs],
        "sweep": {job["labels"]["sweep"] for job in jobs if "sweep" in job["labels"]},
        "name": [one["name"] for one in (*suites, *client.runners()["runners"])],
        "night": [suite["last_night"]["id"] for suite in suites],
        "model": ["net", "sharpen"],
        "series": [one["id"] for one in client.series()["series"]],
        "reference": [f"{one['name']}@{one['tag']}" for one in client.published()["published"]],
        "regression": [one["id"] for one in client.regressions()["regressions"]],
        "incident": [one["id"] for one in client.incidents()["incidents"]],
    }
    with httpx.Client(base_url=lab.url, trust_env=False, timeout=120) as web:

        def get(path, role):
            answer = web.get(path, headers={"Authorization": f"Bearer {lab.tokens[role]}"})
            assert answer.status_code in (200, 403, 404) or "not-bundled" in answer.text, (path, answer.text)
            return answer

        paths = [
            f"/api/v1/jobs/{job}/files/{file['path']}"
            for job in values["job"]
            for file in get(f"/api/v1/jobs/{job}/files", "admin").json()["files"]
        ]
        for path in (route.removeprefix("GET ") for route in every_route() if route.startswith("GET ")):
            if not path.endswith(("{path:path}", ".png")):  # test_access.py keeps viewers from frames
                keys = re.findall(r"\{(.*?)\}", path)
                each = itertools.product(*(values[key] for key in keys))
                paths += [path.format(**dict(zip(keys, one, strict=True))) for one in each]
        return {path: get(path, role).content for path in paths}


def where(answers, planted):
    """The last parts of the paths whose answers hold it, with any id as *."""
    planted = planted if isinstance(planted, bytes) else planted.encode()
    found = (path for path, content in answers.items() if planted in content)
    return {re.sub(r"^(sweep-)?[0-9a-f]+$", "*", path.rpartition("/")[2]) for path in found}


@pytest.mark.docker
def test_what_is_planted_reaches_only_those_who_may_have_it(served, phone, tmp_path):
    client, (device,) = served.client, phone.ids
    options = {"device": f"id={device}", "capture": False, **QUICK}
    (model := tmp_path / "broken" / "model.py").parent.mkdir()
    model.write_text(f"def build(:  # {SECRET}\n")
    client.wait_sweep(client.sweep(model, {"param.width": [8]}, **options)["id"])
    (suite := tmp_path / "nightly.toml").write_text(f'[[workloads]]\nname = "net"\npath = "{model}"\n')
    client.add_suite(suite)
    client.wait_night(client.run_suite("nightly")["id"])

    passed = served.finish(SHARPEN, name="sharpen", publish="main", **options)
    (photos := tmp_path / "photos").mkdir()
    picture = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    for name in ("input_0", "target_1"):
        (photos / name).mkdir()
        Image.fromarray(picture).save(photos / name / "0.png")
    served.finish(client.subject(SHARPEN, dataset=photos), **options)
    with another_app_logging(phone.phones[device]):
        phone.fault(device, "crash")
        crashed = served.finish(SHARPEN, **options)
        phone.reset()
        client.check_phone(device, tmp_path / "checkup.zip")
    with zipfile.ZipFile(tmp_path / "checkup.zip") as bundle:
        assert any(OTHER_APP.encode() in bundle.read(name) for name in bundle.namelist())
    log_line = crashed["error"]["message"].rpartition("exit line. ")[2][:20]

    planted = {
        SECRET: {"*", "jobs", "report", "export.log", "failure.json"},
        (SHARPEN / "sharpen.vgf").read_bytes()[-2000:]: {"sharpen.vgf"},
        "data:image/png;base64": {"*", "report"},
        log_line: {"*", "events", "jobs", "report", "logcat.txt"},
    }
    read = {role: read_everything(served, role) for role in served.tokens}
    for text, places in planted.items():
        assert where(read["viewer"], text) == set(), text
        assert where(read["submitter"], text) >= places and where(read["admin"], text) >= places, text
    for text in (OTHER_APP, *served.tokens.values()):
        assert not any(where(answers, text) for answers in read.values()), text

    with Client(served.url, served.tokens["viewer"]) as viewer:
        assert viewer.wait(passed["id"])["runs"] == client.job(passed["id"])["runs"]
        assert viewer.job(crashed["id"])["error"]["code"] == "crash"
        with refused("forbidden", "submitter"):
            viewer.fetch(passed["id"], tmp_path / "out")


@pytest.mark.docker
@pytest.mark.long
def test_a_models_lines_are_on_its_page_only_for_a_submitter(served, phone, tmp_path):
    (model := tmp_path / "model.py").write_text(MODEL)
    served.finish(served.client.subject(model, precision="int8"), device=f"id={phone.ids[0]}", **QUICK)
    assert where(read_everything(served, "submitter"), SOURCE) >= {"*", "report"}
    assert where(read_everything(served, "viewer"), SOURCE) == set()


@pytest.mark.docker
def test_a_submitter_cannot_change_the_timings_of_running_devices(served, phone):
    def latency_ms():
        job = served.finish(SHARPEN, device=f"id={phone.ids[0]}", capture=False, **QUICK)
        return job["runs"][0]["latency_ms"]["median"]

    with Client(served.url, served.tokens["submitter"]) as submitter:
        for count in (1, 2):
            with refused("forbidden", "--model"):
                submitter.virtual_up(count, script={"latency_ms": 50})
        assert len(submitter.virtual_up(1, script={"latency_ms": 2})["devices"]) == 1
        assert len(submitter.virtual_up(1, "Own", {"latency_ms": 50})["devices"]) == 2
    assert latency_ms() == pytest.approx(2, rel=0.1)
