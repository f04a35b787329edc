"""`nxlab runner build` and `nxlab inspect`, as a user types them."""

import contextlib
import hashlib
import json
import signal
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest

from nxlab.client import Client
from nxlab.containers.sandbox import LABEL
from nxlab.errors import LabError
from support import browser
from support.graph_colours import coloured_rows
from support.images import built, lab_images, remove_build_cache
from support.lab import LabFolder
from support.virtual import wait_until, write_apk
from support.workloads import DATA

pytestmark = pytest.mark.docker
BUILD = ["runner", "build", "--image", "runner-native"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with LabFolder(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve()
        yield lab
    for keystore in lab.home.rglob("debug.keystore"):
        remove_build_cache(keystore.parent)


@contextlib.contextmanager
def inspecting(lab, *arguments, **environment):
    with lab.start("inspect", *arguments, "--json", **environment) as process:
        try:
            lines = []
            while (line := process.stdout.readline()) not in ("}\n", ""):
                lines.append(line)
            document = json.loads("".join([*lines, line]))
            assert "url" in document, document
            yield document
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate()[1]
    assert process.returncode == 0, errors


def test_a_build_is_registered_with_its_hash_revision_and_image(lab, tmp_path):
    source = tmp_path / "checkout"
    source.mkdir()
    write_apk(source / "template.zip")
    (source / "build.sh").write_text('#!/bin/sh -e\necho "building $1"\ncp template.zip app.apk\n')
    (source / "build.sh").chmod(0o755)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    options = [*BUILD, "--source", source, "--artifact", "*.apk", "--name", "own"]

    done = lab.run(*options, "--out", tmp_path / "out", "--json", "--", "./build.sh", "--help")
    product = (source / "template.zip").read_bytes()
    runner = json.loads(done.stdout)["runner"]
    assert "building --help" in done.stderr
    assert (runner["sha256"], runner["revision"]) == (hashlib.sha256(product).hexdigest(), commit)
    assert (runner["image"], runner["default"]) == (lab_images().tag("runner-native"), True)
    assert (tmp_path / "out/app.apk").read_bytes() == product

    write_apk(source / "template.zip", variant="changed")
    assert "was registered as runner-" in lab.run(*options, "--", "./build.sh", code=2).stderr
    assert [one["revision"] for one in lab.client.runners()["runners"]] == [commit, f"{commit}-dirty"]
    assert "exited with code 1" in lab.run(*options, "--", "false", code=1).stderr
    assert "not a folder" in lab.run(*options, "--source", tmp_path / "absent", "--", "true", code=2).stderr


def test_an_interrupted_build_stops(lab, tmp_path):
    def running():
        found = lab_images().client.api.containers(filters={"label": f"{LABEL}={built('runner-native').tag}"})
        return [one for one in found if str(tmp_path) in one["Command"]]

    command = ["sh", "-c", "echo started; sleep 600", tmp_path]
    with lab.start(*BUILD, "--source", tmp_path, "--artifact", "x", "--", *command) as process:
        assert "started\n" in iter(process.stderr.readline, "")
        assert running()
        process.send_signal(signal.SIGINT)
        wait_until(lambda: not running(), 120)  # long before it would end by itself


@pytest.mark.long
def test_a_screenshot_shows_a_jobs_vgf_coloured_by_cycles(lab, tmp_path):
    """From a client that has only a URL and a token."""
    job = lab.json("submit", DATA / "tiny", "--virtual", 1, "--launches", 1, "--repeat", 2, "--no-mlia")
    layers = job["runs"][0]["cycles"]["layers"]
    token = lab.json("token", "create", "engineer", "--role", "submitter")["token"]
    remote = {"NXLAB_URL": lab.url, "NXLAB_TOKEN": token, "DOCKER_HOST": f"unix://{tmp_path}/none"}
    with inspecting(lab, job["id"], **remote) as opened, browser.page() as page:
        assert opened["notes"] == [f"Cycles are synthetic, from {job['runs'][0]['device']['id']}."]
        page.goto(opened["url"])
        page.get_by_text("Synthetic NX cycles of chain").first.wait_for()
        for layer in layers:
            page.get_by_text(f"{layer['cycles']:.0f}", exact=True).first.wait_for()
        cold, hot = coloured_rows(page, tmp_path / "explorer.png")
    costliest_is_first = layers[0]["operators"][0]["spirv_id"] < layers[-1]["operators"][0]["spirv_id"]
    assert hot.max() < cold.min() if costliest_is_first else cold.max() < hot.min()
    assert "has no cycles from 'other'" in lab.run("inspect", job["id"], "--device", "other", code=2).stderr


def test_an_inspection_is_only_its_owners_and_ends_with_the_command(lab):
    token = lab.json("token", "create", "colleague", "--role", "submitter")["token"]
    with inspecting(lab, DATA / "tiny/model.vgf") as opened, Client(lab.url, token) as colleague:
        with httpx.Client(
            base_url=f"http://{urlsplit(opened['url']).netloc}", trust_env=False, timeout=120
        ) as web:
            assert web.get("/").status_code == web.get("/open/guess").status_code == 403
            assert "Model Explorer" in web.get(opened["url"], follow_redirects=True).text
            assert web.get("/check_health").status_code == 200
        with pytest.raises(LabError, match="has been closed"):
            colleague.ask_inspection(opened["id"], "GET", "/")
        with pytest.raises(LabError, match="admin role"):
            colleague.build_runner(DATA / "tiny", "runner-native", "x", ["true"])
    with pytest.raises(LabError, match="has been closed"):
        lab.client.ask_inspection(opened["id"], "GET", "/")


def test_what_cannot_be_inspected_is_explained(lab):
    for subject, message in [
        ("nosuchjob", "There is no job"),
        ("absent.vgf", "absent.vgf is missing"),
        (DATA / "tiny/input.npy", "cannot open input.npy"),
    ]:
        assert message in lab.run("inspect", subject, code=2).stderr
